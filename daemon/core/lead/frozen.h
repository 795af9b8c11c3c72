/* The frozen variables' values. Every worker has its own, so they are in no step and on no shard.
 * The lead fetches them once from a worker, for the output, and stores them before anything else.
 * No work may be handed out until they are safe, as a worker then drops its first values. */
#ifndef PSD_CORE_FROZEN_H
#define PSD_CORE_FROZEN_H

#include "daemon/core/lead/members.h"

struct frozen {
    struct node *node;
    const struct members *members;
    enum { FROZEN_SAFE, FROZEN_READING, FROZEN_FETCHING, FROZEN_STORING } stage;
    struct region *region; /* NULL if the model has none, which counts as safe. */
    struct frozen_values values;
    int source;              /* The worker that is asked, or NOBODY. */
    int64_t id;              /* Of what it is asked. */
    int64_t asked, received; /* Elements. */
    struct error failure;    /* Of the disk, in storing. */
};

void frozen_init(struct frozen *frozen, const struct members *members);
void frozen_fini(struct frozen *frozen);

/* A generation has begun, from a checkpoint or afresh. */
enum status frozen_begin(struct frozen *frozen, bool resumes, struct error *err);
/* Only while a generation lasts, so that no job of its own is on the disk when the next begins. */
enum status frozen_advance(struct frozen *frozen, struct error *err);

enum status frozen_hear(struct frozen *frozen, int task, const struct message *values,
                        struct error *err);
void frozen_forget(struct frozen *frozen, int task);
void frozen_disk_done(struct frozen *frozen, const struct disk_job *done);

bool frozen_awaits(const struct frozen *frozen, int task);

#endif
