#include "common/job/schedule.h"

#include <math.h>

#include "common/base/util.h"

double schedule_rate(const struct optimizer_config *config, int64_t step, int64_t steps_per_epoch,
                     int64_t total_steps)
{
    double rate = config->learning_rate;
    int64_t warmup = config->warmup_steps;
    if (config->schedule == SCHEDULE_STEP) {
        int64_t drops = step / MAX_OF(steps_per_epoch, 1) / MAX_OF(config->step_epochs, 1);
        rate *= pow(config->gamma, (double)drops);
    }
    if (step < warmup)
        return rate * (double)(step + 1) / (double)warmup;
    if (config->schedule == SCHEDULE_COSINE) {
        double progress = (double)(step - warmup) / (double)MAX_OF(total_steps - warmup, 1);
        rate *= (1 + cos(M_PI * MIN_OF(progress, 1))) / 2;
    }
    return rate;
}
