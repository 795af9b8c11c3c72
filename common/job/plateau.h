/* The plateau schedule: PyTorch's ReduceLROnPlateau on the validation loss, as a factor on every
 * learning rate. */
#ifndef PSD_JOB_PLATEAU_H
#define PSD_JOB_PLATEAU_H

#include <math.h>

#include "common/config/config.h"

struct plateau {
    double best_loss;
    int64_t bad_epochs, cooldown_left;
};

#define PLATEAU_START ((struct plateau){.best_loss = INFINITY})

/* Takes an epoch's validation loss, and returns the factor that follows `factor`. It falls
 * until the highest of the groups' rates is at the floor. */
double plateau_step(struct plateau *plateau, const struct optimizer_config *config, double factor,
                    double loss);

/* The factor as it applies to the group with these settings, whose rate stops at the floor. */
double plateau_floored(const struct optimizer_config *settings, double factor);

#endif
