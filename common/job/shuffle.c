/* A Feistel network over the next even number of bits, walked until it lands inside the range. */
#include "common/job/shuffle.h"

#include <Random123/philox.h>
#include <assert.h>

void shuffle_init(struct shuffle *shuffle, int64_t size, int64_t seed, int64_t stream, int part)
{
    shuffle->size = size;
    shuffle->half_bits = 2; /* Halves of one bit would mix too little. */
    while (INT64_C(1) << (2 * shuffle->half_bits) < size)
        shuffle->half_bits++;

    philox4x32_key_t key = {{(uint32_t)seed, (uint32_t)((uint64_t)seed >> 32)}};
    for (uint32_t block = 0; block < SHUFFLE_ROUNDS / 4; block++) {
        philox4x32_ctr_t counter = {
            {(uint32_t)stream, (uint32_t)((uint64_t)stream >> 32), (uint32_t)part, block}};
        philox4x32_ctr_t bits = philox4x32(counter, key);
        for (int i = 0; i < 4; i++)
            shuffle->keys[block * 4 + i] = bits.v[i];
    }
}

static uint32_t scramble(uint32_t half, uint32_t key)
{
    uint32_t bits = (half ^ key) * 0x9e3779b1u;
    bits = (bits ^ bits >> 15) * 0x85ebca77u;
    return bits ^ bits >> 16;
}

int64_t shuffle_at(const struct shuffle *shuffle, int64_t position)
{
    assert(position >= 0 && position < shuffle->size); /* Or the walk may never land. */
    uint32_t mask = (UINT32_C(1) << shuffle->half_bits) - 1;
    do {
        uint32_t left = (uint32_t)(position >> shuffle->half_bits);
        uint32_t right = (uint32_t)position & mask;
        for (int round = 0; round < SHUFFLE_ROUNDS; round++) {
            uint32_t mixed = (left + scramble(right, shuffle->keys[round])) & mask;
            left = right;
            right = mixed;
        }
        position = (int64_t)left << shuffle->half_bits | right;
    } while (position >= shuffle->size);
    return position;
}
