/* Losses as PyTorch defines them, and what a net's outputs mean under each. */
#ifndef PSD_NN_LOSS_H
#define PSD_NN_LOSS_H

#include <stddef.h>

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

/* Returns the mean loss and stores its derivative in `delta`, laid out like the outputs.
 * `targets` holds a class number a row for cross_entropy, else `units` numbers a row, row by row.
 * `scratch` has room for 2 * rows floats. */
double loss_compute(enum loss loss, const struct outputs *outputs, const float *targets,
                    float *delta, float *scratch);

/* The likeliest class: the first greatest unit or, for one binary logit, whether it is positive. */
size_t outputs_class(enum loss loss, const struct outputs *outputs, size_t row);

/* Stores one row's probabilities: a softmax, or a sigmoid of each unit for binary_cross_entropy. */
void outputs_probabilities(enum loss loss, const struct outputs *outputs, size_t row,
                           float *probabilities);

#endif
