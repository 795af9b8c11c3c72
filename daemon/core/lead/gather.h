/* The whole model, collected on the lead for train.output and for clients. The lead pulls it from
 * the shards as a worker would, and adds the frozen variables. There is one copy at a time. Of the
 * tables it holds only summaries; their rows pass through, for one reader at a time. */
#ifndef PSD_CORE_GATHER_H
#define PSD_CORE_GATHER_H

#include "common/job/digest.h"
#include "daemon/core/lead/frozen.h"
#include "daemon/core/lead/merge.h"

struct gather {
    struct shards *shards;
    const struct model *model;
    const struct frozen *frozen;
    int64_t *missing;                       /* By shard: elements, and one for its summaries. */
    struct table_summary *held, *summaries; /* Each shard's, [shard][table]; and their sums. */
    struct merge *merge;
    enum { GATHER_NONE, GATHER_WANTED, GATHER_PULLING, GATHER_WHOLE } stage;
    struct region *region;
    enum view view;
    int64_t id, step; /* While only wanted: a step that is gone, or NEVER. */
    bool is_mixed;    /* Async shards give their newest values, which may be of a later step. */
    int readers;      /* They keep the memory as it is. */
    bool wants_digest;
    char digest[DIGEST_TEXT_SIZE]; /* Empty until it has been worked out. */
};

void gather_init(struct gather *gather, struct shards *shards, const struct model *model,
                 const struct frozen *frozen);
void gather_fini(struct gather *gather);

/* Finds the memory, unless it is in use. */
enum status gather_want(struct gather *gather, enum view view, struct error *err);
/* Begins, if the model is wanted. The shards should be standing still at that step. */
void gather_pull(struct gather *gather, int64_t step);
/* Takes a shard's values, summaries or rows, or its word that a push still in flight has moved it
 * on. */
enum status gather_hear(struct gather *gather, int shard, const struct message *message,
                        struct error *err);
/* The copy is out of date or unwanted. Its memory goes with its last reader. */
void gather_drop(struct gather *gather);

/* Starts on the rows of a whole model, in place of any other reader, and returns an id for that. */
int64_t gather_begin_rows(struct gather *gather);
/* NULL once that reading has been ended, or has become impossible. */
struct merge *gather_rows(const struct gather *gather, int64_t id);
void gather_end_rows(struct gather *gather);

const float *gather_borrow(struct gather *gather);
void gather_return(struct gather *gather);

/* Of a whole model. NULL until the job that the first call submits is back, which is before any
 * output that is submitted later. */
const char *gather_digest(struct gather *gather);
void gather_digested(struct gather *gather, const struct disk_job *done);

#endif
