/* Work that the core wants done on disk. The host fills in the outcome and hands the job back. */
#ifndef PSD_CORE_DISK_H
#define PSD_CORE_DISK_H

#include "common/job/change.h"
#include "common/job/declaration.h"
#include "common/job/digest.h"
#include "common/job/frozen_values.h"
#include "common/job/history.h"
#include "common/job/records.h"

#define CHECKPOINTS_LISTED_MAX 1024 /* By one shard; recovery looks no further back. */

enum disk_work {
    DISK_LIST,          /* Gives `ids`, newest first. */
    DISK_READ,          /* Gives the `snapshot` of `id`. */
    DISK_WRITE,         /* Stores `snapshot`. */
    DISK_READ_RECORDS,  /* Gives the next `run` of this shard's live records in checkpoint `id`. */
    DISK_WRITE_RECORDS, /* Stores `part`. A checkpoint's parts come before its snapshot. */
    DISK_PRUNE,         /* Deletes this shard's checkpoints other than `ids`. */
    DISK_READ_FROZEN,   /* Fills in `frozen`. */
    DISK_WRITE_FROZEN,  /* Stores `frozen`. */
    DISK_OUTPUT_ROWS,   /* Adds `rows` to a train.output that is not in place yet. */
    DISK_OUTPUT,        /* Writes train.output, with the rows so far, and train.history. */
    DISK_HISTORY,       /* Writes train.history alone. */
    DISK_DIGEST,        /* Gives the `digest` of `values`. It needs no disk, but takes as long. */
    DISK_JOURNAL,       /* Commits `changes`. */
    DISK_RESULT,        /* Writes `result`, a line of JSON, where the user asked for it. */
};

/* Jobs of one lane are done in order. Lanes are independent, so that one slow file delays no other
 * kind, and a wait names the right disk. */
enum disk_lane { LANE_CHECKPOINTS, LANE_OUTPUTS, LANE_JOURNAL, LANE_RESULT, LANE_COUNT };
enum disk_lane disk_lane_of(enum disk_work work);

/* The next rows of a table, by ascending key. Tables come in their order. */
struct output_rows {
    size_t table, count;
    int64_t *keys;
    float *values;
};

/* Everything in it is its own, so another thread can work on it meanwhile. */
struct disk_job {
    enum disk_work work;
    struct disk_job *next; /* For the host's queue. */
    int64_t link;          /* For a shard, to spot jobs from before a rollback. */

    struct checkpoint_id id;
    struct checkpoint_id *ids;
    size_t id_count;
    struct snapshot *snapshot;
    /* Reading records and writing rows each take many jobs. The first drops whatever an earlier
     * series left unfinished. That of an output has no rows, but `declaration` and `summaries`. */
    bool is_first;
    struct record_run run; /* Of `map`. Maps come in their order; no records mark the end. */
    size_t map;
    bool is_resharded; /* Another number of shards wrote the records. */
    bool needs_base;   /* From DISK_PRUNE: stored records are lost, so the next need no parent. */
    struct record_part *part;
    struct table_summary *summaries;
    struct output_rows rows;
    struct change *changes;
    size_t change_count;
    struct declaration *declaration;
    const float *values;         /* The core keeps these unchanged until the job is back. */
    struct frozen_values frozen; /* Nor does it touch these. */
    size_t value_count;          /* For the digest. */
    char digest[DIGEST_TEXT_SIZE];
    struct history history;
    char *result;

    enum status status;
    struct error error;
};

void disk_job_free(struct disk_job *job);

#endif
