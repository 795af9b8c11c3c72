/* A factorisation machine's term: the sum of the dot products of all pairs of a row's vectors. It
 * takes time in proportion to the vectors, and every row is rounded alike. */
#ifndef PSD_NN_PAIRS_H
#define PSD_NN_PAIRS_H

#include <stddef.h>

/* Each of `rows` rows has `count` vectors of `dim` side by side, `stride` after the last row's. */
struct vectors {
    const float *values;
    size_t rows, stride, count, dim;
};

/* Adds each row's term to outputs[rows], and leaves the sum of its vectors in sums[rows][dim]. */
void pairs_add(struct vectors vectors, float *sums, float *outputs);

/* Sets gradient[rows][count][dim] from those sums and the outputs' deltas[rows]. */
void pairs_gradient(struct vectors vectors, const float *sums, const float *deltas,
                    float *gradient);

#endif
