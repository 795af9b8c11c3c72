/* The lead's side of the done-counter, and when the lead and its followers exit. */
#ifndef PSD_CORE_EXIT_H
#define PSD_CORE_EXIT_H

#include "daemon/core/lead/job.h"

struct exit {
    struct job *job;
    bool *stored; /* By worker: the journal has it as done. */
};

/* Takes a key of the journal. Returns whether it is one of the done-counter's. */
bool exit_recall(struct exit *exit, const char *key);
/* Once the job has started. */
void exit_start(struct exit *exit);
void exit_count_done(struct exit *exit, int task);
/* Returns whether it has stopped the job, which must then be advanced. */
bool exit_advance(struct exit *exit, bool owes_answers);

#endif
