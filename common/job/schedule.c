#include "common/job/schedule.h"

#include <math.h>

#include "common/base/util.h"

/* From 1 at `progress` 0, down to 0 at 1. */
static double half_cosine(double progress)
{
    return (1 + cos(M_PI * MIN_OF(progress, 1))) / 2;
}

/* As a share of the peak. The phases end where PyTorch's OneCycleLR has them, between two steps if
 * need be; where that would divide by zero, the rise is left out. */
static double one_cycle(const struct optimizer_config *config, double step, double steps)
{
    double first = 1 / config->div_factor, last = first / config->final_div_factor;
    double peak_step = config->pct_start * steps - 1;
    if (step < peak_step)
        return 1 + (first - 1) * half_cosine(step / peak_step);
    return last + (1 - last) * half_cosine((step - peak_step) / (steps - 1 - peak_step));
}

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
    double progress = (double)(step - warmup) / (double)MAX_OF(total_steps - warmup, 1);
    if (config->schedule == SCHEDULE_COSINE)
        rate *= half_cosine(progress);
    else if (config->schedule == SCHEDULE_LINEAR)
        rate *= MAX_OF(1 - progress, 0);
    else if (config->schedule == SCHEDULE_ONE_CYCLE)
        rate *= one_cycle(config, (double)step, (double)total_steps);
    return rate;
}
