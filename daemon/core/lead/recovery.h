/* Starting a generation. The first start and every recovery take the same path: each shard lists
 * its checkpoints, all read the newest that all hold, and all begin there together. */
#ifndef PSD_CORE_RECOVERY_H
#define PSD_CORE_RECOVERY_H

#include "daemon/core/lead/checkpoints.h"
#include "daemon/core/lead/course.h"

enum recovery_phase {
    RECOVERY_LISTING,
    RECOVERY_RESTORING,
    RECOVERY_EMPTY, /* Nothing is stored, or nothing that can be used. */
    RECOVERY_BEGINNING,
    RECOVERY_DONE,
};

struct listing {
    struct checkpoint_id *ids; /* Newest first. */
    size_t count, capacity;
};

struct recovery {
    struct node *node;
    struct shards *shards;
    struct model *model;
    struct course *course;
    struct checkpoints *checkpoints;
    enum recovery_phase phase;
    struct listing *listings; /* By shard. */
    size_t tried;             /* In shard 0's listing. */
    json_t *record;           /* Of shard 0's part of the checkpoint being tried. */
    int64_t generation, step; /* What the shards begin with. */
    int64_t resumed_from;     /* Or -1. */
    int64_t rollbacks;
    bool has_committed; /* This process has seen a committed checkpoint. */
};

void recovery_init(struct recovery *recovery, struct model *model, struct course *course,
                   struct checkpoints *checkpoints);
void recovery_fini(struct recovery *recovery);
/* Ends the generation, if one has begun. */
void recovery_restart(struct recovery *recovery);

void recovery_forget_listing(struct recovery *recovery, int shard);
void recovery_note_held(struct recovery *recovery, int shard, struct checkpoint_id id);
/* Takes an awaited report of shard 0. */
void recovery_note_record(struct recovery *recovery, const struct message *report);

/* After a failure the phase is RECOVERY_EMPTY. */
enum status recovery_advance(struct recovery *recovery, struct error *err);
/* From RECOVERY_EMPTY, once the model is declared. */
void recovery_begin_afresh(struct recovery *recovery);

bool recovery_may_bring_values(const struct recovery *recovery);
/* The newest step that shard 0 has listed, or 0. */
int64_t recovery_newest_listed(const struct recovery *recovery);

#endif
