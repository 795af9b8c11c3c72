/* Changes on their way to the journal. One commit is in flight at a time, and takes along all that
 * gathered during the last, so a burst of writers shares each fsync. */
#ifndef PSD_CORE_JOURNAL_QUEUE_H
#define PSD_CORE_JOURNAL_QUEUE_H

#include "daemon/core/node.h"

struct journal_queue {
    struct node *node;
    struct change *pending;
    size_t pending_count, pending_capacity;
    int64_t recorded, committed; /* Counts of changes. */
    int64_t submitted_us;
    bool committing;
    bool broken; /* Memory is ahead of the disk, so nothing more may be answered from it... */
    struct error failure; /* ...for this reason. */
};

void journal_queue_fini(struct journal_queue *queue);

/* With NULL the key is deleted. Without a state directory it does nothing. */
void journal_queue_put(struct journal_queue *queue, const char *key, const json_t *value);

/* Nothing is left that could still be committed. */
bool journal_queue_is_idle(const struct journal_queue *queue);

/* These two return false once, when the queue breaks. */
bool journal_queue_advance(struct journal_queue *queue);
bool journal_queue_committed(struct journal_queue *queue, const struct disk_job *job);

#endif
