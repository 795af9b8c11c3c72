#include "worker/nn/thin.h"

#include "common/base/util.h"

#define INLINED static inline __attribute__((always_inline))
#define LANES 8
#define SUMS_MAX 8     /* That are kept in registers. */
#define DEPTH_BLOCK 16 /* Rows of `b`, which then stay in the first-level cache. */

typedef float lanes
    __attribute__((vector_size(LANES * sizeof(float)), aligned(sizeof(float)), may_alias));

/* Here and below `count` is a constant wherever this is inlined. */
INLINED void add_dots(const float *weights, const float *row, size_t width, size_t count,
                      float *outputs, size_t rows)
{
    lanes sums[SUMS_MAX] = {0};
    size_t whole = width - width % LANES;
    for (size_t at = 0; at < whole; at += LANES)
        for (size_t i = 0; i < count; i++)
            sums[i] += *(const lanes *)(weights + i * width + at) * *(const lanes *)(row + at);
    for (size_t i = 0; i < count; i++) {
        float sum = ((sums[i][0] + sums[i][4]) + (sums[i][1] + sums[i][5])) +
                    ((sums[i][2] + sums[i][6]) + (sums[i][3] + sums[i][7]));
        for (size_t at = whole; at < width; at++)
            sum += weights[i * width + at] * row[at];
        outputs[i * rows] += sum;
    }
}

VECTORISED static void forward(const float *weights, const float *features, size_t units,
                               size_t width, size_t rows, float *outputs)
{
    for (size_t row = 0; row < rows; row++, features += width, outputs++) {
        size_t unit = 0;
        for (; unit + 4 <= units; unit += 4)
            add_dots(weights + unit * width, features, width, 4, outputs + unit * rows, rows);
        for (; unit < units; unit++)
            add_dots(weights + unit * width, features, width, 1, outputs + unit * rows, rows);
    }
}

void thin_forward(const float *weights, const float *features, size_t units, size_t width,
                  size_t rows, float *outputs)
{
    forward(weights, features, units, width, rows, outputs);
}

/* A row of the product is a sum of rows of `b`. Those with a factor of zero, as ReLU gives many,
 * are left out. */
struct terms {
    float factors[DEPTH_BLOCK];
    const float *rows[DEPTH_BLOCK];
    size_t count;
};

INLINED void add_terms(const struct terms *terms, size_t at, size_t count, bool adds,
                       float *product)
{
    lanes sums[SUMS_MAX], *to = (lanes *)(product + at);
    for (size_t i = 0; i < count; i++)
        sums[i] = adds ? to[i] : (lanes){0};
    for (size_t term = 0; term < terms->count; term++)
        for (size_t i = 0; i < count; i++)
            sums[i] += terms->factors[term] * ((const lanes *)(terms->rows[term] + at))[i];
    for (size_t i = 0; i < count; i++)
        to[i] = sums[i];
}

VECTORISED static void combine(const struct terms *terms, size_t width, bool adds, float *product)
{
    size_t at = 0;
    for (; at + SUMS_MAX * (size_t)LANES <= width; at += SUMS_MAX * (size_t)LANES)
        add_terms(terms, at, SUMS_MAX, adds, product);
    for (; at + LANES <= width; at += LANES)
        add_terms(terms, at, 1, adds, product);
    for (; at < width; at++) {
        float sum = adds ? product[at] : 0;
        for (size_t term = 0; term < terms->count; term++)
            sum += terms->factors[term] * terms->rows[term][at];
        product[at] = sum;
    }
}

void thin_multiply(struct factors factors, bool adds, float *product)
{
    struct operand a = factors.a, b = factors.b;
    size_t depth = factors.depth, width = factors.width;
    for (size_t first = 0; first < depth; first += DEPTH_BLOCK) {
        for (size_t i = 0; i < factors.height; i++) {
            struct terms terms;
            terms.count = 0;
            for (size_t k = first; k < MIN_OF(first + DEPTH_BLOCK, depth); k++) {
                float factor = *operand_from(a, i, k).values;
                terms.factors[terms.count] = factor;
                terms.rows[terms.count] = b.values + k * b.stride;
                terms.count += factor != 0 ? 1 : 0;
            }
            combine(&terms, width, adds || first > 0, product + i * width);
        }
    }
}
