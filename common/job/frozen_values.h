/* The values of a model's frozen variables, end to end. */
#ifndef PSD_JOB_FROZEN_VALUES_H
#define PSD_JOB_FROZEN_VALUES_H

#include "common/job/declaration.h"
#include "common/job/digest.h"

struct frozen_values {
    float *data; /* Borrowed. */
    int64_t count;
    char model[DIGEST_TEXT_SIZE]; /* Tells them from another model's. */
};

struct frozen_values frozen_values_of(const struct declaration *declaration, float *data);

#endif
