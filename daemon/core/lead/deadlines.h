/* No silent hang. Whatever holds the job up is named every few seconds, to the log and to everybody
 * who waits with it, and after timeouts.connect without progress the job ends. */
#ifndef PSD_CORE_DEADLINES_H
#define PSD_CORE_DEADLINES_H

#include "daemon/core/lead/admit.h"

struct deadlines {
    struct job *job;
    const struct admission *admission;
    /* The shards lost since the job last reached a new step, which was this one. */
    int64_t furthest_step, first_loss_us;
    int losses;
};

void deadlines_tick(struct deadlines *deadlines);
/* Each recovery counts as progress, so those that lead nowhere have a deadline of their own. */
void deadlines_note_loss(struct deadlines *deadlines, int shard, const char *why);

#endif
