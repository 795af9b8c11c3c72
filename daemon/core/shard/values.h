/* A shard's range of the model: its last two versions, the optimizer's state and the best values.
 *
 * Version n is what n steps leave. Step n reads version n and overwrites version n-1 chunk by
 * chunk. That needs no reference counts: step n's gradient came from version n of every shard, so
 * all have closed step n-1, and whatever is still being computed from version n-1 is stale. */
#ifndef PSD_CORE_VALUES_H
#define PSD_CORE_VALUES_H

#include "common/base/region.h"
#include "common/job/layout.h"
#include "common/job/snapshot.h"
#include "common/wire/message.h"
#include "daemon/core/shard/optimizer.h"

struct values {
    const struct region_allocator *regions, *state_regions;
    struct range range;
    int64_t version; /* The newest complete one; STEP_INIT before the first. */
    int64_t oldest;  /* The oldest that is still whole. */
    /* By the version's parity. `half` exists under bf16 compression. */
    struct region *full[2], *half[2];
    int64_t *order[2]; /* Chunks in the order in which they were written. */
    int64_t written;   /* Chunks of the next version that are. */
    struct region *best;
    struct region *state[OPTIMIZER_STATE_MAX];
    const char *state_names[OPTIMIZER_STATE_MAX];
    size_t state_count;
};

/* The caller runs values_fini after a failure too. */
bool values_init(struct values *values, const struct config *config, struct range range,
                 const struct region_allocator *shareable, const struct region_allocator *unshared);
void values_fini(struct values *values);

bool values_restore(struct values *values, const struct snapshot *snapshot, bool with_state);
bool values_save(const struct values *values, struct snapshot *snapshot);
bool values_keep_best(struct values *values);
/* Whether they are exactly those that `step` steps leave. An idle shard is at any step. */
bool values_stand_at(const struct values *values, int64_t step);

/* Where a view of a version lies, and the bytes in one of its elements. */
const struct region *values_view(const struct values *values, int64_t version, enum view view,
                                 int64_t *width);

#endif
