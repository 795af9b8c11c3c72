/* When checkpoints are taken, and when one counts as committed. The lead holds the next step back
 * until every shard has copied its state; the writing then goes on beside the training. */
#ifndef PSD_CORE_CHECKPOINTS_H
#define PSD_CORE_CHECKPOINTS_H

#include "daemon/core/lead/progress.h"
#include "daemon/core/lead/shards.h"

struct checkpoints {
    struct node *node;
    struct shards *shards;
    const struct progress *progress;
    struct checkpoint_id kept[CONFIG_KEEP_MAX + 1]; /* Committed, newest first. */
    size_t kept_count;
    struct checkpoint_id writing;
    enum { CHECKPOINT_NONE, CHECKPOINT_COPYING, CHECKPOINT_WRITING } stage;
    /* A validation changes the state without a step, so a step alone does not name a state. */
    int64_t kept_validated_step, writing_validated_step;
    int64_t begun_us, committed_us;
    int64_t wanted_step;
    int64_t spoilt_step; /* This generation can no longer save it; or NEVER. */
};

/* Also forgets everything, after a rollback. */
void checkpoints_init(struct checkpoints *checkpoints, struct shards *shards,
                      const struct progress *progress);
/* The next older one that a recovery has found. The first is the one that it has restored. */
void checkpoints_adopt(struct checkpoints *checkpoints, struct checkpoint_id id);

int64_t checkpoints_newest_step(const struct checkpoints *checkpoints); /* -1 if none. */
/* Whether the job's state at `step`, as validated so far, is committed. */
bool checkpoints_hold(const struct checkpoints *checkpoints, int64_t step);
/* Asks for a checkpoint of that step or a later one. */
void checkpoints_want(struct checkpoints *checkpoints, int64_t step);
bool checkpoints_due(const struct checkpoints *checkpoints, int64_t step);

void checkpoints_begin(struct checkpoints *checkpoints, int64_t generation, int64_t step);
/* A generation saves a step once: rewriting its files could leave one shard's validated state
 * beside another's earlier one. So a validation spoils a step that was saved before it. */
void checkpoints_note_validation(struct checkpoints *checkpoints, int64_t step);
void checkpoints_note_stored(struct checkpoints *checkpoints, int shard, struct checkpoint_id id);
enum status checkpoints_advance(struct checkpoints *checkpoints, struct error *err);

#endif
