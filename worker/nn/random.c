#include "worker/nn/random.h"

#include <Random123/philox.h>

#include "common/base/util.h"

#define TILE 256 /* Numbers drawn at a time. */
#define TILE_BLOCKS (TILE / 4)

/* Keeps these streams apart from each other, and from the shuffle's, under one seed. */
enum purpose { PURPOSE_FIRST_VALUES = 0x696e6974, PURPOSE_DROPOUT = 0x64726f70 };

/* Philox's four words go to four planes, which lets the compiler run many blocks side by side. */
VECTORISED static void draw_tile(uint32_t bits[restrict TILE], uint64_t seed, enum purpose purpose,
                                 size_t layer, size_t tile)
{
    philox4x32_key_t key = {{(uint32_t)seed, (uint32_t)(seed >> 32)}};
    for (uint32_t block = 0; block < TILE_BLOCKS; block++) {
        philox4x32_ctr_t counter = {{block, (uint32_t)tile, (uint32_t)layer, purpose}};
        philox4x32_ctr_t words = philox4x32(counter, key);
        for (int word = 0; word < 4; word++)
            bits[word * TILE_BLOCKS + block] = words.v[word];
    }
}

void random_uniform(float *x, size_t count, float bound, uint64_t seed, size_t layer)
{
    uint32_t bits[TILE];
    for (size_t at = 0; at < count; at += TILE) {
        draw_tile(bits, seed, PURPOSE_FIRST_VALUES, layer, at / TILE);
        for (size_t i = 0; i < MIN_OF(count - at, TILE); i++)
            x[at + i] = ((float)(bits[i] >> 8) * 0x1p-23f - 1) * bound;
    }
}

/* Multiplies rather than selects, so that a dropped NaN is still seen. */
VECTORISED static void drop_tile(float *restrict x, float *restrict slope, const uint32_t *bits,
                                 size_t count, uint32_t threshold, float scale)
{
    for (size_t i = 0; i < count; i++) {
        float factor = bits[i] < threshold ? 0 : scale;
        x[i] *= factor;
        slope[i] *= factor;
    }
}

void random_dropout(float *x, float *slope, size_t count, double rate, uint64_t seed, size_t layer)
{
    uint32_t threshold = (uint32_t)(rate * UINT32_MAX);
    float scale = (float)(1 / (1 - rate));
    uint32_t bits[TILE];
    for (size_t at = 0; at < count; at += TILE) {
        draw_tile(bits, seed, PURPOSE_DROPOUT, layer, at / TILE);
        drop_tile(x + at, slope + at, bits, MIN_OF(count - at, TILE), threshold, scale);
    }
}
