#include "worker/data/squeezed.h"

#include <stdlib.h>
#include <string.h>

#include "common/base/util.h"

#define WORD sizeof(uint32_t)
#define MASK_BITS 32
#define ROWS_SAMPLED 256
#define CACHE_LINE_BYTES 64

static uint32_t word_at(const unsigned char *bytes, size_t index)
{
    uint32_t word;
    memcpy(&word, bytes + index * WORD, WORD);
    return word;
}

static bool is_worth_it(const unsigned char *bytes, size_t rows, size_t width, size_t overhead)
{
    size_t freed = 0, sampled = 0;
    for (size_t row = 0; row < rows; row += rows / ROWS_SAMPLED + 1, sampled++)
        for (size_t i = 0; i < width / WORD; i++)
            freed += word_at(bytes + row * width, i) ? 0 : WORD;
    return freed > sampled * (overhead + width / 4);
}

bool squeezed_init(struct squeezed *squeezed, unsigned char *bytes, size_t rows, size_t width)
{
    size_t words = width / WORD, masks_a_row = (words + MASK_BITS - 1) / MASK_BITS;
    if (width % WORD || width > SQUEEZED_WIDTH_MAX ||
        !is_worth_it(bytes, rows, width, masks_a_row * sizeof(uint32_t) + sizeof(size_t)))
        return false;
    *squeezed = (struct squeezed){bytes, calloc(rows * masks_a_row + 1, sizeof(uint32_t)),
                                  calloc(rows + 1, sizeof(size_t)), width, masks_a_row};
    if (!squeezed->masks || !squeezed->starts) {
        squeezed_fini(squeezed);
        return false;
    }
    size_t kept = 0;
    uint32_t *masks = squeezed->masks;
    for (size_t row = 0; row < rows; row++) {
        for (size_t first = 0; first < words; first += MASK_BITS) {
            uint32_t mask = 0;
            for (size_t i = 0; i < MIN_OF(words - first, MASK_BITS); i++) {
                uint32_t word = word_at(bytes, row * words + first + i);
                memcpy(bytes + kept * WORD, &word, WORD); /* Never ahead of what is read. */
                kept += word != 0;
                mask |= (uint32_t)(word != 0) << i;
            }
            *masks++ = mask;
        }
        squeezed->starts[row + 1] = kept * WORD;
    }
    return true;
}

void squeezed_fini(struct squeezed *squeezed)
{
    free(squeezed->masks);
    free(squeezed->starts);
    *squeezed = (struct squeezed){0};
}

void squeezed_read(const struct squeezed *squeezed, size_t row, unsigned char *to)
{
    const unsigned char *from = squeezed->words + squeezed->starts[row];
    const uint32_t *masks = squeezed->masks + row * squeezed->masks_a_row;
    memset(to, 0, squeezed->width);
    for (size_t i = 0, count = squeezed->masks_a_row; i < count; i++, to += MASK_BITS * WORD)
        for (uint32_t mask = masks[i]; mask; mask &= mask - 1, from += WORD)
            memcpy(to + (size_t)__builtin_ctz(mask) * WORD, from, WORD);
}

void squeezed_prefetch_index(const struct squeezed *squeezed, size_t row)
{
    __builtin_prefetch(squeezed->starts + row);
    __builtin_prefetch(squeezed->masks + row * squeezed->masks_a_row);
    __builtin_prefetch(squeezed->masks + (row + 1) * squeezed->masks_a_row - 1);
}

void squeezed_prefetch(const struct squeezed *squeezed, size_t row)
{
    for (size_t at = squeezed->starts[row]; at < squeezed->starts[row + 1]; at += CACHE_LINE_BYTES)
        __builtin_prefetch(squeezed->words + at);
}
