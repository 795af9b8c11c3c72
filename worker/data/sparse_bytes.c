#include "worker/data/sparse_bytes.h"

#include <stdlib.h>
#include <string.h>
#ifdef __x86_64__
#include <immintrin.h>
#endif

#include "common/base/util.h"

#define WORD sizeof(uint32_t)
#define MASK_BITS 32
#define ROWS_SAMPLED 256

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
    if (width % WORD ||
        !is_worth_it(bytes, rows, width, masks_a_row * sizeof(uint32_t) + sizeof(size_t)))
        return false;
    *sparse = (struct sparse_bytes){bytes,
                                    calloc(rows * masks_a_row + 1, sizeof(uint32_t)),
                                    calloc(rows + 1, sizeof(size_t)),
                                    width,
                                    masks_a_row,
                                    0};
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
        sparse->size = sparse->starts[row + 1] = kept * WORD;
    }
    return true;
}

void sparse_bytes_fini(struct sparse_bytes *sparse)
{
    free(sparse->masks);
    free(sparse->starts);
    *sparse = (struct sparse_bytes){0};
}

static void expand(const unsigned char *restrict from, const uint32_t *masks, size_t words,
                   float divisor, float *restrict to)
{
    memset(to, 0, words * WORD * sizeof *to);
    for (size_t first = 0; first < words; first += MASK_BITS) {
        for (uint32_t mask = *masks++; mask; mask &= mask - 1, from += WORD) {
            float *word = to + (first + (size_t)__builtin_ctz(mask)) * WORD;
            for (size_t i = 0; i < WORD; i++)
                word[i] = (float)from[i] / divisor;
        }
    }
}

#ifdef __x86_64__
/* For each mask of four words, the shuffle that moves the kept ones to their places. */
enum { W0 = 0x03020100, W1 = 0x07060504, W2 = 0x0b0a0908, W3 = 0x0f0e0d0c };
static const int32_t shuffles[16][4] = {
    {-1, -1, -1, -1}, {W0, -1, -1, -1}, {-1, W0, -1, -1}, {W0, W1, -1, -1},
    {-1, -1, W0, -1}, {W0, -1, W1, -1}, {-1, W0, W1, -1}, {W0, W1, W2, -1},
    {-1, -1, -1, W0}, {W0, -1, -1, W1}, {-1, W0, -1, W1}, {W0, W1, -1, W2},
    {-1, -1, W0, W1}, {W0, -1, W1, W2}, {-1, W0, W1, W2}, {W0, W1, W2, W3},
};

/* The same without a branch on the zeros. Reads up to 16 bytes past the row's end. */
__attribute__((target("avx2"))) static void expand_fast(const unsigned char *from,
                                                        const uint32_t *masks, size_t words,
                                                        float divisor, float *to)
{
    size_t word = 0;
    for (; word + 4 <= words; word += 4) {
        unsigned mask = masks[word / MASK_BITS] >> word % MASK_BITS & 15;
        __m128i bytes = _mm_shuffle_epi8(_mm_loadu_si128((const void *)from),
                                         _mm_loadu_si128((const void *)shuffles[mask]));
        __m256i low = _mm256_cvtepu8_epi32(bytes),
                high = _mm256_cvtepu8_epi32(_mm_srli_si128(bytes, 8));
        _mm256_storeu_ps(to + word * WORD, _mm256_cvtepi32_ps(low) / divisor);
        _mm256_storeu_ps(to + word * WORD + 8, _mm256_cvtepi32_ps(high) / divisor);
        from += WORD * (size_t)__builtin_popcount(mask);
    }
    uint32_t rest = word < words ? masks[word / MASK_BITS] >> word % MASK_BITS : 0;
    expand(from, &rest, words - word, divisor, to + word * WORD);
}
#endif

void sparse_bytes_read(const struct sparse_bytes *sparse, size_t row, float divisor, float *to)
{
    const unsigned char *from = sparse->words + sparse->starts[row];
    const uint32_t *masks = sparse->masks + row * sparse->masks_a_row;
#ifdef __x86_64__
    if (__builtin_cpu_supports("avx2") && sparse->starts[row + 1] + 16 <= sparse->size) {
        expand_fast(from, masks, sparse->width / WORD, divisor, to);
        return;
    }
#endif
    expand(from, masks, sparse->width / WORD, divisor, to);
}

void sparse_bytes_locate(const struct sparse_bytes *sparse, size_t row)
{
    __builtin_prefetch(sparse->words + sparse->starts[row]);
    __builtin_prefetch(sparse->masks + row * sparse->masks_a_row);
    __builtin_prefetch(sparse->masks + (row + 1) * sparse->masks_a_row - 1);
}

void sparse_bytes_prefetch(const struct sparse_bytes *sparse, size_t row)
{
    for (size_t at = sparse->starts[row]; at < sparse->starts[row + 1]; at += CACHE_LINE_BYTES)
        __builtin_prefetch(sparse->words + at);
}
