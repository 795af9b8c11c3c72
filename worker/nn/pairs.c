#include "worker/nn/pairs.h"

#include <string.h>

#include "common/base/util.h"
#include "common/config/config.h"

/* Each vector meets the sum of those before it. The usual square of the sum less the sum of the
 * squares would cancel where one vector is much the longest. */
VECTORISED static void add_terms(struct vectors vectors, float *restrict sums,
                                 float *restrict outputs)
{
    size_t dim = vectors.dim;
    float products[TABLE_WIDTH_MAX];
    for (size_t row = 0; row < vectors.rows; row++, sums += dim) {
        const float *restrict vector = vectors.values + row * vectors.stride;
        memset(sums, 0, dim * sizeof *sums);
        memset(products, 0, dim * sizeof *products);
        for (size_t left = vectors.count; left > 0; left--, vector += dim) {
            for (size_t i = 0; i < dim; i++) {
                products[i] += vector[i] * sums[i];
                sums[i] += vector[i];
            }
        }
        float term = 0;
        for (size_t i = 0; i < dim; i++)
            term += products[i];
        outputs[row] += term;
    }
}

VECTORISED static void set_gradient(struct vectors vectors, const float *restrict sums,
                                    const float *restrict deltas, float *restrict gradient)
{
    size_t dim = vectors.dim;
    for (size_t row = 0; row < vectors.rows; row++, sums += dim) {
        const float *restrict vector = vectors.values + row * vectors.stride;
        for (size_t left = vectors.count; left > 0; left--, vector += dim, gradient += dim)
            for (size_t i = 0; i < dim; i++)
                gradient[i] = deltas[row] * (sums[i] - vector[i]);
    }
}

/* Clang cannot export a function that has clones. */
void pairs_add(struct vectors vectors, float *sums, float *outputs)
{
    add_terms(vectors, sums, outputs);
}

void pairs_gradient(struct vectors vectors, const float *sums, const float *deltas, float *gradient)
{
    set_gradient(vectors, sums, deltas, gradient);
}
