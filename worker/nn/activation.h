/* Activation functions. None hides an overflow: infinity and NaN both come out as NaN. */
#ifndef PSD_NN_ACTIVATION_H
#define PSD_NN_ACTIVATION_H

#include <stddef.h>

#include "common/config/config.h"

/* Replaces each x by its activation and, unless `slope` is NULL, stores the derivative there. */
void activation_apply(enum activation activation, float *x, float *slope, size_t count);

#endif
