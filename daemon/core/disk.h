/* Work that the core wants done on disk. The host fills in the outcome and hands the job back. */
#ifndef PSD_CORE_DISK_H
#define PSD_CORE_DISK_H

#include "common/job/change.h"
#include "common/job/declaration.h"
#include "common/job/frozen_values.h"
#include "common/job/history.h"
#include "common/job/snapshot.h"

#define CHECKPOINTS_LISTED_MAX 1024 /* By one shard; recovery looks no further back. */

enum disk_work {
    DISK_LIST,         /* Gives `ids`, newest first. */
    DISK_READ,         /* Gives the `snapshot` of `id`. */
    DISK_WRITE,        /* Stores `snapshot`. */
    DISK_PRUNE,        /* Deletes this shard's checkpoints other than `ids`. */
    DISK_READ_FROZEN,  /* Fills in `frozen`. */
    DISK_WRITE_FROZEN, /* Stores `frozen`. */
    DISK_OUTPUT,       /* Writes train.output and train.history. */
    DISK_HISTORY,      /* Writes train.history alone. */
    DISK_JOURNAL,      /* Commits `changes`. */
    DISK_RESULT,       /* Writes `result`, a line of JSON, where the user asked for it. */
};

/* Jobs of one lane are done in order. Lanes are independent, so that one slow file delays no other
 * kind, and a wait names the right disk. */
enum disk_lane { LANE_CHECKPOINTS, LANE_OUTPUTS, LANE_JOURNAL, LANE_RESULT, LANE_COUNT };
enum disk_lane disk_lane_of(enum disk_work work);

/* Everything in it is its own, so another thread can work on it meanwhile. */
struct disk_job {
    enum disk_work work;
    struct disk_job *next; /* For the host's queue. */
    int64_t link;          /* For a shard, to spot jobs from before a rollback. */

    struct checkpoint_id id;
    struct checkpoint_id *ids;
    size_t id_count;
    struct snapshot *snapshot;
    struct change *changes;
    size_t change_count;
    struct declaration *declaration;
    const float *values;         /* The core keeps these unchanged until the job is back. */
    struct frozen_values frozen; /* Nor does it touch these. */
    struct history history;
    char *result;

    enum status status;
    struct error error;
};

void disk_job_free(struct disk_job *job);

#endif
