/* The learning rate, which the shards apply and the lead records. */
#ifndef PSD_JOB_SCHEDULE_H
#define PSD_JOB_SCHEDULE_H

#include "common/config/config.h"

/* The rate at which step `step` (from 0) is taken, after schedule and warm-up. */
double schedule_rate(const struct optimizer_config *config, int64_t step, int64_t steps_per_epoch,
                     int64_t total_steps);

#endif
