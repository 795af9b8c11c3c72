/* The update: one pass that sums the slots' gradients by the tree and applies the optimizer,
 * with PyTorch's formulas. An element's bits never depend on how the model is cut into spans. */
#ifndef PSD_CORE_OPTIMIZER_H
#define PSD_CORE_OPTIMIZER_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "common/config/config.h"
#include "common/job/tree.h"
#include "daemon/core/squares.h"

#define OPTIMIZER_STATE_MAX 2

/* Names the optimizer's state arrays, and returns how many there are. Checkpoints store the names.
 * The first starts at config->initial_accumulator, and any other at zero. */
size_t optimizer_state_names(const struct optimizer_config *config,
                             const char *names[OPTIMIZER_STATE_MAX]);

/* The scalars of one step, worked out once. */
struct optimizer_step {
    const struct optimizer_config *config;
    float rate;                /* With Adam's first bias correction. */
    float scale;               /* On the gradient, before weight decay: 1 unless it is clipped. */
    float decay, shrink;       /* Weight decay: added to the gradient, or AdamW's factor. */
    float momentum, mean_gain; /* mean_gain is 1 - beta1. */
    float square_keep, square_gain, root_correction, epsilon;
};

/* `updates` counts the updates that the state has seen, this one included. */
struct optimizer_step optimizer_prepare(const struct optimizer_config *config, double rate,
                                        int64_t updates);

struct optimizer_span {
    size_t count;
    size_t skipped; /* So many elements, the first, are left alone. */
    const float *values;
    float *next_values;  /* Never overlaps `values`. */
    uint16_t *next_bf16; /* If not NULL, also gets the new values. */
    float *state[OPTIMIZER_STATE_MAX];
    const struct term *terms; /* They cover the slots that count, of which there are so many. */
    int slots;
};

/* Returns false if a gradient, a new value or the state is not finite. Safe to call from several
 * threads on different spans. It flushes denormals to zero, whatever the thread's setting, and
 * restores it. */
bool optimizer_apply(const struct optimizer_step *step, const struct optimizer_span *span);

/* Adds the squares of the span's mean gradient to `sum`, and writes nothing else. The span begins
 * at a multiple of LAYOUT_ALIGN in the model. */
void optimizer_measure(const struct optimizer_span *span, struct squares *sum);

#endif
