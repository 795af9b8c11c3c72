/* Losses as PyTorch defines them, and what a net's outputs mean under each. */
#ifndef PSD_NN_LOSS_H
#define PSD_NN_LOSS_H

#include <stddef.h>
#include <stdint.h>

#include "common/config/config.h"

/* A net's last layer for a batch, unit by unit. */
struct outputs {
    const float *values;
    size_t units, rows;
};

static inline float outputs_at(const struct outputs *outputs, size_t row, size_t unit)
{
    return outputs->values[unit * outputs->rows + row];
}

struct answers {
    /* A class number a row for cross_entropy, else `units` numbers a row, row by row. */
    const float *targets;
    const float *weights; /* Each multiplies its row's loss. NULL for all 1. */
};

/* Returns the mean loss over the rows, whatever they weigh. Unless `delta` is NULL, it gets the
 * derivative, laid out like the outputs. */
double loss_compute(enum loss loss, const struct outputs *outputs, const struct answers *answers,
                    float *delta, float *scratch);
size_t loss_scratch_floats(size_t rows);

/* The mean over rows and units. */
double outputs_squared_error(const struct outputs *outputs, const float *targets);

/* The likeliest class: the first greatest unit or, for one binary logit, whether it is positive. */
size_t outputs_class(enum loss loss, const struct outputs *outputs, size_t row);

/* The same for every row, and much faster. */
void outputs_classes(enum loss loss, const struct outputs *outputs, uint32_t *classes);

/* Of the second of two classes. Unlike its probability, this never saturates. */
float outputs_log_odds(const struct outputs *outputs, size_t row);

/* Stores one row's probabilities: a softmax, or a sigmoid of each unit for binary_cross_entropy. */
void outputs_probabilities(enum loss loss, const struct outputs *outputs, size_t row,
                           float *probabilities);

#endif
