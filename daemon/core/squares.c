#include "daemon/core/squares.h"

#include <float.h>
#include <math.h>
#include <string.h>

#include "common/base/util.h"
#include "common/job/layout.h"

#define FRACTION_BITS (FLT_MANT_DIG - 1)
#define EXPONENT_BIAS (FLT_MAX_EXP - 1)

_Static_assert(LAYOUT_ALIGN == 16, "sum_blocks adds up 16 terms");

static inline float sum_four(const float *terms)
{
    return (terms[0] + terms[1]) + (terms[2] + terms[3]);
}

VECTORISED static void sum_blocks(float *restrict sums, const float *restrict terms, size_t blocks)
{
    for (size_t i = 0; i < blocks; i++, terms += LAYOUT_ALIGN)
        sums[i] =
            (sum_four(terms) + sum_four(terms + 4)) + (sum_four(terms + 8) + sum_four(terms + 12));
}

void squares_add(struct squares *sum, float terms[SQUARES_BATCH_MAX], size_t count)
{
    float sums[SQUARES_BATCH_MAX / LAYOUT_ALIGN];
    size_t blocks = (count + LAYOUT_ALIGN - 1) / LAYOUT_ALIGN;
    memset(terms + count, 0, (blocks * LAYOUT_ALIGN - count) * sizeof *terms);
    sum_blocks(sums, terms, blocks);
    for (size_t i = 0; i < blocks; i++) {
        uint32_t bits, leading_one = UINT32_C(1) << FRACTION_BITS;
        memcpy(&bits, &sums[i], sizeof bits);
        sum->bins[(bits >> FRACTION_BITS) % SQUARES_BINS] += leading_one | bits % leading_one;
    }
}

void squares_merge(struct squares *sum, const struct squares *part)
{
    for (size_t bin = 0; bin < SQUARES_BINS; bin++)
        if (part->bins[bin])
            __atomic_fetch_add(&sum->bins[bin], part->bins[bin], __ATOMIC_RELAXED);
}

bool squares_are_finite(const struct squares *sum)
{
    return sum->bins[SQUARES_BINS - 1] == 0;
}

/* Bin 0 has the zeros and the denormals, which count for nothing. */
double squares_root(const struct squares *sum)
{
    double total = 0;
    for (int bin = 1; bin < SQUARES_BINS; bin++)
        if (sum->bins[bin])
            total += ldexp((double)sum->bins[bin], bin - EXPONENT_BIAS - FRACTION_BITS);
    return sqrt(total);
}
