/* The lazy update of one row, with PyTorch's formulas for sparse gradients. Only rows that a step
 * has used move, and nothing decays in between. */
#ifndef PSD_CORE_ROW_OPTIMIZER_H
#define PSD_CORE_ROW_OPTIMIZER_H

#include "common/config/config.h"

/* The scalars of one step, worked out once. */
struct row_step {
    enum row_optimizer kind;
    float rate;  /* With Adam's bias corrections. */
    float scale; /* On the gradient: 1 unless it is clipped. */
    float mean_gain, square_gain, epsilon, first_state;
};

/* The elements of state that follow a row's values. Each starts at `first_state`. */
int row_state_width(enum row_optimizer kind, int width);

/* `updates` counts the steps that the state has seen, this one included. */
struct row_step row_step_prepare(const struct row_optimizer_config *config, double rate,
                                 int64_t updates, double scale);

/* Updates each row, of values and then state, and leaves its old values in place of its gradient.
 * Returns false if any number that it wrote to a row is not finite. */
bool row_step_apply(const struct row_step *step, float *const *rows, float *const *gradients,
                    size_t count, int width);

#endif
