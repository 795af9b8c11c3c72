/* The model as the optimizer sees it: runs of elements, each under one group's settings. The
 * untrained variables are the last run, under a rule that only subtracts. */
#ifndef PSD_CORE_SEGMENTS_H
#define PSD_CORE_SEGMENTS_H

#include "common/job/plan.h"
#include "daemon/core/shard/optimizer.h"

struct segment {
    int64_t end;
    const struct optimizer_step *step;
};

struct segments {
    struct segment *all; /* In the model's order. */
    size_t count;
    struct optimizer_config *settings; /* By group; the last is for the variables in none. */
    struct optimizer_step *steps;      /* Likewise. */
    size_t group_count;
};

void segments_init(struct segments *segments, const struct optimizer_config *config,
                   const struct declaration *declaration);
void segments_fini(struct segments *segments);

struct step_factors {
    double rate;     /* On every group's scheduled rate. */
    double gradient; /* On the trained variables' gradient. */
};

/* Works out each group's scalars for `step`. `updates` is as for optimizer_prepare. */
void segments_prepare(struct segments *segments, const struct plan *plan, int64_t step,
                      int64_t updates, struct step_factors factors);

/* As optimizer_apply, for a span that begins at element `first` of the model. */
bool segments_apply(const struct segments *segments, struct optimizer_span span, int64_t first);

#endif
