#include "daemon/core/shard/segments.h"

#include "common/base/util.h"
#include "common/job/groups.h"
#include "common/job/plateau.h"
#include "common/job/schedule.h"
#include "daemon/core/alloc.h"

static void extend(struct segments *segments, int64_t end, const struct optimizer_step *step)
{
    if (segments->count == 0 || segments->all[segments->count - 1].step != step)
        segments->count++;
    segments->all[segments->count - 1] = (struct segment){end, step};
}

void segments_init(struct segments *segments, const struct optimizer_config *config,
                   const struct declaration *declaration)
{
    static const struct optimizer_config sgd = {.kind = OPTIMIZER_SGD};
    static const struct optimizer_step subtract = {.config = &sgd, .rate = 1, .scale = 1};
    size_t count = config->group_count + 1, *groups = ALLOC(size_t, declaration->variable_count);
    *segments = (struct segments){.all = ALLOC(struct segment, declaration->variable_count),
                                  .settings = ALLOC(struct optimizer_config, count),
                                  .steps = ALLOC(struct optimizer_step, count),
                                  .group_count = count};
    for (size_t group = 0; group < count; group++)
        segments->settings[group] = groups_settings(config, group);
    groups_assign(config, declaration, groups);
    for (size_t i = 0; i < declaration->variable_count; i++) {
        int64_t end = declaration->variables[i].first + declaration->variables[i].count;
        extend(segments, end,
               end <= declaration->trained ? &segments->steps[groups[i]] : &subtract);
    }
    free(groups);
}

void segments_fini(struct segments *segments)
{
    free(segments->all);
    free(segments->settings);
    free(segments->steps);
}

void segments_prepare(struct segments *segments, const struct plan *plan, int64_t step,
                      int64_t updates, struct step_factors factors)
{
    for (size_t group = 0; group < segments->group_count; group++) {
        const struct optimizer_config *settings = &segments->settings[group];
        double rate = plateau_floored(settings, factors.rate) *
                      schedule_rate(settings, step, plan->epoch_steps, plan->steps);
        segments->steps[group] = optimizer_prepare(settings, rate, updates);
        segments->steps[group].scale = (float)factors.gradient;
    }
}

static const struct segment *segment_at(const struct segments *segments, int64_t element)
{
    size_t low = 0, high = segments->count - 1;
    while (low < high) {
        size_t middle = (low + high) / 2;
        if (segments->all[middle].end <= element)
            low = middle + 1;
        else
            high = middle;
    }
    return &segments->all[low];
}

bool segments_apply(const struct segments *segments, struct optimizer_span span, int64_t first)
{
    size_t count = span.count;
    for (const struct segment *it = segment_at(segments, first); span.skipped < count; it++) {
        span.count = MIN_OF(count, (size_t)(it->end - first));
        if (!optimizer_apply(it->step, &span))
            return false;
        span.skipped = span.count;
    }
    return true;
}
