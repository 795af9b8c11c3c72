#include "worker/nn/loss.h"

#include <math.h>
#include <string.h>

#include "common/base/util.h"
#include "worker/nn/activation.h"
#include "worker/nn/elementary.h"

#define HUBER_DELTA 1.0f
#define TILE_ELEMENTS                                                                        \
    4096               /* Logits that go through several passes while they are in the cache. \
                        */
#define CLASS_SPAN 256 /* Rows whose classes are sought together. */

static float weight_of(const struct answers *answers, size_t row)
{
    return answers->weights ? answers->weights[row] : 1;
}

/* One error's cost, and in *slope its derivative. An error that is NaN makes both so. */
static double penalty(enum loss loss, float error, float *slope)
{
    double size = fabsf(error);
    if (loss == LOSS_MSE) {
        *slope = 2 * error;
        return size * size;
    }
    if (loss == LOSS_MAE) {
        *slope = error > 0 ? 1 : error < 0 ? -1 : error;
        return size;
    }
    *slope = size > HUBER_DELTA ? copysignf(HUBER_DELTA, error) : error;
    return size > HUBER_DELTA ? HUBER_DELTA * (size - HUBER_DELTA / 2) : size * size / 2;
}

static double regression(enum loss loss, const struct outputs *outputs,
                         const struct answers *answers, float *delta)
{
    size_t units = outputs->units, rows = outputs->rows;
    float share = 1 / (float)(units * rows);
    double total = 0;
    for (size_t unit = 0; unit < units; unit++) {
        for (size_t row = 0; row < rows; row++) {
            float error = outputs_at(outputs, row, unit) - answers->targets[row * units + unit];
            float slope;
            total += weight_of(answers, row) * penalty(loss, error, &slope);
            if (delta)
                delta[unit * rows + row] = slope * share;
        }
    }
    return total / (double)(units * rows);
}

VECTORISED static void find_greatest(const float *restrict logits, size_t units, size_t rows,
                                     float *restrict greatest)
{
    memcpy(greatest, logits, rows * sizeof *greatest);
    for (size_t unit = 1; unit < units; unit++)
        for (size_t row = 0; row < rows; row++)
            greatest[row] = MAX_OF(greatest[row], logits[unit * rows + row]);
}

/* Stores the exponentials of the logits less their row's greatest, so that none overflows, and
 * adds them to the rows' sums. */
VECTORISED static void add_exponentials(const float *restrict logits, size_t units, size_t rows,
                                        const float *restrict greatest,
                                        float *restrict exponentials, float *restrict sums)
{
    for (size_t unit = 0; unit < units; unit++)
        for (size_t row = 0; row < rows; row++)
            exponentials[unit * rows + row] = logits[unit * rows + row] - greatest[row];
    elementary_exp(exponentials, units * rows);
    for (size_t unit = 0; unit < units; unit++)
        for (size_t row = 0; row < rows; row++)
            sums[row] += exponentials[unit * rows + row];
}

/* Scales each row from its sum to `total`. */
VECTORISED static void normalise_rows(float *restrict x, size_t units, size_t rows,
                                      const float *restrict sums, float total)
{
    for (size_t unit = 0; unit < units; unit++)
        for (size_t row = 0; row < rows; row++)
            x[unit * rows + row] = x[unit * rows + row] / sums[row] * total;
}

size_t loss_scratch_floats(size_t rows)
{
    return 2 * rows + MAX_OF(rows, TILE_ELEMENTS);
}

static double cross_entropy(const struct outputs *outputs, const struct answers *answers,
                            float *delta, float *scratch)
{
    size_t units = outputs->units, rows = outputs->rows;
    size_t tile_units = MAX_OF(TILE_ELEMENTS / rows, 1);
    float share = 1 / (float)rows;
    float *greatest = scratch, *sums = scratch + rows, *tile = scratch + 2 * rows;
    find_greatest(outputs->values, units, rows, greatest);
    memset(sums, 0, rows * sizeof *sums);
    for (size_t unit = 0; unit < units; unit += tile_units)
        add_exponentials(outputs->values + unit * rows, MIN_OF(tile_units, units - unit), rows,
                         greatest, delta ? delta + unit * rows : tile, sums);
    if (delta)
        normalise_rows(delta, units, rows, sums, share);

    for (size_t row = 0; row < rows; row++)
        sums[row] -= 1; /* Exact: the greatest logit contributed 1. */
    elementary_log1p(sums, rows);
    double total = 0;
    for (size_t row = 0; row < rows; row++) {
        size_t right = (size_t)answers->targets[row] * rows + row;
        if (delta)
            delta[right] -= share;
        total +=
            weight_of(answers, row) * ((double)greatest[row] - outputs->values[right] + sums[row]);
    }
    return total / (double)rows;
}

/* max(x, 0) - x * target + log(1 + exp(-|x|)), which overflows for no logit x. */
static double binary_cross_entropy(const struct outputs *outputs, const struct answers *answers,
                                   float *delta, float *scratch)
{
    size_t units = outputs->units, rows = outputs->rows;
    float share = 1 / (float)(units * rows);
    float *exponentials = scratch, *logarithms = scratch + rows;
    double total = 0;
    for (size_t unit = 0; unit < units; unit++) {
        const float *logits = outputs->values + unit * rows;
        for (size_t row = 0; row < rows; row++)
            exponentials[row] = -fabsf(logits[row]);
        elementary_exp(exponentials, rows);
        memcpy(logarithms, exponentials, rows * sizeof *logarithms);
        elementary_log1p(logarithms, rows);
        for (size_t row = 0; row < rows; row++) {
            float logit = logits[row], target = answers->targets[row * units + unit];
            float probability = (logit > 0 ? 1 : exponentials[row]) / (1 + exponentials[row]);
            if (delta)
                delta[unit * rows + row] = (probability - target) * share;
            total += weight_of(answers, row) *
                     ((logit > 0 ? logit : 0) - (double)logit * target + logarithms[row]);
        }
    }
    return total / (double)(units * rows);
}

VECTORISED static void weigh_rows(float *restrict delta, size_t units, size_t rows,
                                  const float *restrict weights)
{
    for (size_t unit = 0; unit < units; unit++)
        for (size_t row = 0; row < rows; row++)
            delta[unit * rows + row] *= weights[row];
}

double loss_compute(enum loss loss, const struct outputs *outputs, const struct answers *answers,
                    float *delta, float *scratch)
{
    double mean = loss == LOSS_CROSS_ENTROPY ? cross_entropy(outputs, answers, delta, scratch)
                  : loss == LOSS_BINARY_CROSS_ENTROPY
                      ? binary_cross_entropy(outputs, answers, delta, scratch)
                      : regression(loss, outputs, answers, delta);
    if (delta && answers->weights)
        weigh_rows(delta, outputs->units, outputs->rows, answers->weights);
    return mean;
}

double outputs_squared_error(const struct outputs *outputs, const float *targets)
{
    return regression(LOSS_MSE, outputs, &(struct answers){.targets = targets}, NULL);
}

/* Runs along the rows, as reading one row's units would miss the cache at each of them. */
VECTORISED static void find_greatest_units(const struct outputs *outputs, size_t first,
                                           size_t count, uint32_t *restrict best)
{
    const float *restrict logits = outputs->values + first;
    float greatest[CLASS_SPAN];
    memcpy(greatest, logits, count * sizeof *greatest);
    memset(best, 0, count * sizeof *best);
    for (uint32_t unit = 1; unit < outputs->units; unit++) {
        logits += outputs->rows;
        for (size_t row = 0; row < count; row++) {
            best[row] = logits[row] > greatest[row] ? unit : best[row];
            greatest[row] = MAX_OF(logits[row], greatest[row]);
        }
    }
}

static void find_classes(enum loss loss, const struct outputs *outputs, size_t first, size_t count,
                         uint32_t *classes)
{
    if (loss == LOSS_CROSS_ENTROPY)
        find_greatest_units(outputs, first, count, classes);
    else
        for (size_t row = 0; row < count; row++)
            classes[row] = outputs_at(outputs, first + row, 0) > 0;
}

size_t outputs_class(enum loss loss, const struct outputs *outputs, size_t row)
{
    uint32_t best;
    find_classes(loss, outputs, row, 1, &best);
    return best;
}

void outputs_classes(enum loss loss, const struct outputs *outputs, uint32_t *classes)
{
    for (size_t first = 0; first < outputs->rows; first += CLASS_SPAN)
        find_classes(loss, outputs, first, MIN_OF(outputs->rows - first, CLASS_SPAN),
                     classes + first);
}

float outputs_log_odds(const struct outputs *outputs, size_t row)
{
    float first = outputs_at(outputs, row, 0);
    return outputs->units == 1 ? first : outputs_at(outputs, row, 1) - first;
}

void outputs_probabilities(enum loss loss, const struct outputs *outputs, size_t row,
                           float *probabilities)
{
    size_t units = outputs->units;
    float greatest = -INFINITY;
    for (size_t unit = 0; unit < units; unit++) {
        probabilities[unit] = outputs_at(outputs, row, unit);
        greatest = MAX_OF(greatest, probabilities[unit]);
    }
    if (loss == LOSS_BINARY_CROSS_ENTROPY) {
        activation_apply(ACTIVATION_SIGMOID, probabilities, NULL, units);
        return;
    }
    for (size_t unit = 0; unit < units; unit++)
        probabilities[unit] -= greatest;
    elementary_exp(probabilities, units);
    float sum = 0;
    for (size_t unit = 0; unit < units; unit++)
        sum += probabilities[unit];
    for (size_t unit = 0; unit < units; unit++)
        probabilities[unit] /= sum;
}
