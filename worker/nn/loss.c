#include "worker/nn/loss.h"

#include <math.h>
#include <string.h>

#include "common/base/util.h"
#include "worker/nn/activation.h"
#include "worker/nn/elementary.h"

static double squared_error(const struct outputs *outputs, const float *targets, float *delta)
{
    size_t units = outputs->units, rows = outputs->rows;
    float scale = 2 / (float)(units * rows);
    double total = 0;
    for (size_t unit = 0; unit < units; unit++) {
        for (size_t row = 0; row < rows; row++) {
            float error = outputs_at(outputs, row, unit) - targets[row * units + unit];
            delta[unit * rows + row] = error * scale;
            total += (double)error * error;
        }
    }
    return total / (double)(units * rows);
}

/* Subtracts each row's greatest logit, so that no exponential overflows. */
VECTORISED static void shift_logits(const float *restrict logits, size_t units, size_t rows,
                                    float *restrict greatest, float *restrict shifted)
{
    memcpy(greatest, logits, rows * sizeof *greatest);
    for (size_t unit = 1; unit < units; unit++)
        for (size_t row = 0; row < rows; row++)
            greatest[row] = MAX_OF(greatest[row], logits[unit * rows + row]);
    for (size_t unit = 0; unit < units; unit++)
        for (size_t row = 0; row < rows; row++)
            shifted[unit * rows + row] = logits[unit * rows + row] - greatest[row];
}

/* Scales each row to add up to `total`, and stores what it added up to before. */
VECTORISED static void normalise_rows(float *restrict x, size_t units, size_t rows, float total,
                                      float *restrict sums)
{
    memcpy(sums, x, rows * sizeof *sums);
    for (size_t unit = 1; unit < units; unit++)
        for (size_t row = 0; row < rows; row++)
            sums[row] += x[unit * rows + row];
    for (size_t unit = 0; unit < units; unit++)
        for (size_t row = 0; row < rows; row++)
            x[unit * rows + row] = x[unit * rows + row] / sums[row] * total;
}

static double cross_entropy(const struct outputs *outputs, const float *targets, float *delta,
                            float *scratch)
{
    size_t units = outputs->units, rows = outputs->rows;
    float share = 1 / (float)rows;
    float *greatest = scratch, *sums = scratch + rows;
    shift_logits(outputs->values, units, rows, greatest, delta);
    elementary_exp(delta, units * rows);
    normalise_rows(delta, units, rows, share, sums);

    for (size_t row = 0; row < rows; row++)
        sums[row] -= 1; /* Exact: the greatest logit contributed 1. */
    elementary_log1p(sums, rows);
    double total = 0;
    for (size_t row = 0; row < rows; row++) {
        size_t right = (size_t)targets[row] * rows + row;
        delta[right] -= share;
        total += (double)greatest[row] - outputs->values[right] + sums[row];
    }
    return total / (double)rows;
}

/* max(x, 0) - x * target + log(1 + exp(-|x|)), which overflows for no logit x. */
static double binary_cross_entropy(const struct outputs *outputs, const float *targets,
                                   float *delta, float *scratch)
{
    size_t units = outputs->units, rows = outputs->rows;
    float share = 1 / (float)(units * rows);
    double total = 0;
    for (size_t unit = 0; unit < units; unit++, delta += rows) {
        const float *logits = outputs->values + unit * rows;
        for (size_t row = 0; row < rows; row++)
            delta[row] = -fabsf(logits[row]);
        elementary_exp(delta, rows);
        memcpy(scratch, delta, rows * sizeof *scratch);
        elementary_log1p(scratch, rows);
        for (size_t row = 0; row < rows; row++) {
            float logit = logits[row], target = targets[row * units + unit];
            float probability = (logit > 0 ? 1 : delta[row]) / (1 + delta[row]);
            delta[row] = (probability - target) * share;
            total += (logit > 0 ? logit : 0) - (double)logit * target + scratch[row];
        }
    }
    return total / (double)(units * rows);
}

double loss_compute(enum loss loss, const struct outputs *outputs, const float *targets,
                    float *delta, float *scratch)
{
    switch (loss) {
    case LOSS_CROSS_ENTROPY:
        return cross_entropy(outputs, targets, delta, scratch);
    case LOSS_BINARY_CROSS_ENTROPY:
        return binary_cross_entropy(outputs, targets, delta, scratch);
    case LOSS_MSE:
        break;
    }
    return squared_error(outputs, targets, delta);
}

size_t outputs_class(enum loss loss, const struct outputs *outputs, size_t row)
{
    if (loss == LOSS_BINARY_CROSS_ENTROPY)
        return outputs_at(outputs, row, 0) > 0;
    size_t best = 0;
    for (size_t unit = 1; unit < outputs->units; unit++)
        if (outputs_at(outputs, row, unit) > outputs_at(outputs, row, best))
            best = unit;
    return best;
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
    float sum;
    normalise_rows(probabilities, units, 1, 1, &sum);
}
