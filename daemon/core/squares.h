/* A sum of squares whose bits do not depend on how its terms are shared out. Each aligned block of
 * LAYOUT_ALIGN terms is added up in a fixed order, and the blocks' sums are then added exactly. */
#ifndef PSD_CORE_SQUARES_H
#define PSD_CORE_SQUARES_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define SQUARES_BINS 256
#define SQUARES_BATCH_MAX 2048

/* Starts as zeros. Bin e is the sum of the significands of the blocks' sums with float32 exponent
 * field e, which for the largest model stays below 2^53. */
struct squares {
    uint64_t bins[SQUARES_BINS];
};

/* Adds up to SQUARES_BATCH_MAX terms, the first of which begins a block. It pads them with zeros.
 */
void squares_add(struct squares *sum, float terms[SQUARES_BATCH_MAX], size_t count);
/* Several threads may merge into one sum at once. */
void squares_merge(struct squares *sum, const struct squares *part);

bool squares_are_finite(const struct squares *sum);
double squares_root(const struct squares *sum);

#endif
