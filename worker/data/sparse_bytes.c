#include "worker/data/sparse_bytes.h"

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

bool sparse_bytes_init(struct sparse_bytes *sparse, unsigned char *bytes, size_t rows, size_t width)
{
    size_t words = width / WORD, masks_a_row = (words + MASK_BITS - 1) / MASK_BITS;
    if (width % WORD || width > SPARSE_BYTES_WIDTH_MAX ||
        !is_worth_it(bytes, rows, width, masks_a_row * sizeof(uint32_t) + sizeof(size_t)))
        return false;
    *sparse = (struct sparse_bytes){bytes, calloc(rows * masks_a_row + 1, sizeof(uint32_t)),
                                    calloc(rows + 1, sizeof(size_t)), width, masks_a_row};
    if (!sparse->masks || !sparse->starts) {
        sparse_bytes_fini(sparse);
        return false;
    }
    size_t kept = 0;
    uint32_t *masks = sparse->masks;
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
        sparse->starts[row + 1] = kept * WORD;
    }
    return true;
}

void sparse_bytes_fini(struct sparse_bytes *sparse)
{
    free(sparse->masks);
    free(sparse->starts);
    *sparse = (struct sparse_bytes){0};
}

void sparse_bytes_read(const struct sparse_bytes *sparse, size_t row, unsigned char *to)
{
    const unsigned char *from = sparse->words + sparse->starts[row];
    const uint32_t *masks = sparse->masks + row * sparse->masks_a_row;
    memset(to, 0, sparse->width);
    for (size_t i = 0, count = sparse->masks_a_row; i < count; i++, to += MASK_BITS * WORD)
        for (uint32_t mask = masks[i]; mask; mask &= mask - 1, from += WORD)
            memcpy(to + (size_t)__builtin_ctz(mask) * WORD, from, WORD);
}

void sparse_bytes_prefetch_index(const struct sparse_bytes *sparse, size_t row)
{
    __builtin_prefetch(sparse->starts + row);
    __builtin_prefetch(sparse->masks + row * sparse->masks_a_row);
    __builtin_prefetch(sparse->masks + (row + 1) * sparse->masks_a_row - 1);
}

void sparse_bytes_prefetch(const struct sparse_bytes *sparse, size_t row)
{
    for (size_t at = sparse->starts[row]; at < sparse->starts[row + 1]; at += CACHE_LINE_BYTES)
        __builtin_prefetch(sparse->words + at);
}
