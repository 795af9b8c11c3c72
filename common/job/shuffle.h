/* A seeded permutation of 0..size-1 that can be read at any position in constant time and space, so
 * that a slot's rows never depend on what its worker did before. */
#ifndef PSD_JOB_SHUFFLE_H
#define PSD_JOB_SHUFFLE_H

#include <stdint.h>

#define SHUFFLE_ROUNDS 8

struct shuffle {
    int64_t size;
    int half_bits;
    uint32_t keys[SHUFFLE_ROUNDS];
};

/* An epoch's order has `stream` = the epoch and `part` = 0, or the owner's index for split data.
 * Negative streams are free for other uses. */
void shuffle_init(struct shuffle *shuffle, int64_t size, int64_t seed, int64_t stream, int part);
int64_t shuffle_at(const struct shuffle *shuffle, int64_t position);

#endif
