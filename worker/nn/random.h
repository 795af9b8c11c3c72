/* A net's random numbers. Each is a pure function of the seed, the layer and its own position. */
#ifndef PSD_NN_RANDOM_H
#define PSD_NN_RANDOM_H

#include <stddef.h>
#include <stdint.h>

/* Fills x uniformly from [-bound, bound). */
void random_uniform(float *x, size_t count, float bound, uint64_t seed, size_t layer);

/* Zeroes each x and its slope with probability `rate`, and scales the others to keep the mean. */
void random_dropout(float *x, float *slope, size_t count, double rate, uint64_t seed, size_t layer);

#endif
