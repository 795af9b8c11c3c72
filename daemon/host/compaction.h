/* Merges the newest links of a chain of records into one file, on a thread of its own. The thread
 * changes no name in the state directory, so it cannot race with whoever reads or prunes. */
#ifndef PSD_HOST_COMPACTION_H
#define PSD_HOST_COMPACTION_H

#include "common/store/record_chain.h"

struct compaction;

/* Takes the links, whose files must stay until it is over, and borrows `dir`. NULL when out of
 * memory or threads. */
struct compaction *compaction_start(const char *dir, struct record_chain chain);
bool compaction_is_over(const struct compaction *compaction);

/* Waits for the thread, puts its file in place and frees it. *is_unreadable tells whether a failure
 * lay in the links. */
enum status compaction_commit(struct compaction *compaction, bool *is_unreadable,
                              struct error *err);

/* Stops and frees it, leaving nothing behind. Accepts NULL. */
void compaction_cancel(struct compaction *compaction);

#endif
