/* A shard's durable map of strings, in SQLite. Every call blocks; psd makes them off its event
 * loop, from any thread but one at a time. Errors are STATUS_FAILED and name the file. */
#ifndef PSD_HOST_JOURNAL_H
#define PSD_HOST_JOURNAL_H

#include <stddef.h>

#include "common/base/error.h"
#include "common/job/change.h"

struct journal;

/* Whether SQLite could open a journal by this path. Touches nothing, and `dir` need not exist. */
enum status journal_check_path(const char *dir, int shard, struct error *err);

/* The caller holds the shard's lock on `dir`, and owns *out. A missing file is an empty map, and is
 * created by the first commit. A file that is damaged or newer, or has lost acknowledged commits,
 * is an error and is left unchanged. */
enum status journal_open(const char *dir, int shard, struct journal **out, struct error *err);

/* Visits every entry, in the order of the keys' bytes. The strings last only for the call. */
enum status journal_read(struct journal *journal,
                         void (*visit)(void *context, const char *key, const char *value),
                         void *context, struct error *err);

/* One entry, read without a lock and without changing anything; the caller frees it. NULL if there
 * is none, or if the file alone cannot tell, as while its psd runs. */
char *journal_peek(const char *dir, int shard, const char *key);

/* Applies the changes in order, all or none. On success they are on disk, where the next psd will
 * look: it fails if the journal's files have been removed or replaced. */
enum status journal_commit(struct journal *journal, const struct change *changes, size_t count,
                           struct error *err);

/* Accepts NULL. Logs a removal or replacement that no commit has reported. */
void journal_close(struct journal *journal);

#endif
