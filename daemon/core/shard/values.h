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
#include "daemon/core/node.h"
#include "daemon/core/shard/optimizer.h"

enum copied { COPIED_NOTHING, COPIED_STATE, COPIED_ALL };

/* A copy of one version and its state, which is made chunk by chunk while the job goes on. */
struct values_copy {
    const float *from[SNAPSHOT_ARRAYS_MAX];
    struct snapshot *to; /* NULL when none is under way. */
    enum copied *has;    /* By chunk. */
    int64_t next;        /* The chunks before this one are whole. */
};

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
    struct values_copy copy;
};

/* The caller runs values_fini after a failure too. */
bool values_init(struct values *values, const struct config *config, struct range range,
                 const struct region_allocator *shareable, const struct region_allocator *unshared);
void values_fini(struct values *values);

bool values_restore(struct values *values, const struct snapshot *snapshot, bool with_state);
bool values_keep_best(struct values *values);
/* Whether they are exactly those that `step` steps leave. An idle shard is at any step. */
bool values_stand_at(const struct values *values, int64_t step);

/* Gives the snapshot its arrays, in place of any copy under way, and borrows it until they are
 * filled. False when out of memory. */
bool values_begin_copy(struct values *values, struct snapshot *snapshot);
/* Must precede the update of a chunk. Threads may call it for different chunks at once. */
void values_preserve(const struct values *values, int64_t chunk);
/* Copies a turn's worth of the chunks, as far as no update has done so. */
void values_go_on_copying(struct values *values, const struct parallel *parallel);

/* Where a view of a version lies, and the bytes in one of its elements. */
const struct region *values_view(const struct values *values, int64_t version, enum view view,
                                 int64_t *width);

#endif
