/* `psctl set learning_rate 0.1` looks as if it steered the job, but only sets a shared variable. */
#ifndef PSD_CTL_LOOKALIKE_H
#define PSD_CTL_LOOKALIKE_H

#include "common/config/config.h"

/* Warns if `name` is a key of the cluster file, whole or without its sections, unless the file
 * declares a variable of that name. */
void lookalike_warn(const struct config *config, const char *name);

#endif
