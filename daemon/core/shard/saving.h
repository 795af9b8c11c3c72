/* A shard's checkpoint, from the lead's order until the disk has it all.
 *
 * The variables hold nothing up. Each part is copied just before an update overwrites it, or
 * earlier if the shard has time to spare. The tables must stand still until their last changed row
 * is copied. The snapshot is what makes a checkpoint seem to be there, so it is written after those
 * rows. */
#ifndef PSD_CORE_SAVING_H
#define PSD_CORE_SAVING_H

#include "daemon/core/shard/barrier.h"
#include "daemon/core/shard/rows/deltas.h"

struct saving {
    int64_t link;              /* For the disk's jobs. */
    struct snapshot *snapshot; /* Until the disk is given it. */
    struct snapshot *spare;    /* Fresh memory would cost several times what the copying does. */
    int64_t updated;           /* Chunks, over all steps, when last looked at. */
    int64_t idle_since_us;
    struct delta delta;
    bool holds_tables;
    int parts_unwritten;
};

void saving_drop(struct saving *saving);

/* Takes over a snapshot of this shard's range that nobody needs any more, or NULL. */
void saving_recycle(struct saving *saving, struct snapshot *snapshot);

/* For a barrier that stands at the order's step. Fails only when out of memory, as does the next.
 */
enum status saving_begin(struct saving *saving, struct node *node, struct barrier *barrier,
                         int64_t generation, const struct message *order, struct error *err);
/* Takes a turn at copying, and gives the disk what is ready. */
enum status saving_advance(struct saving *saving, struct node *node, struct barrier *barrier,
                           struct error *err);

/* Copies the rest of the variables now and gives them to the disk, unless rows are still to come.
 */
void saving_hurry(struct saving *saving, struct node *node, struct barrier *barrier);

/* Takes what it can use from a job of its own that went well. */
void saving_note_written(struct saving *saving, struct disk_job *job);

#endif
