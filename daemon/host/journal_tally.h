/* How many commits a journal has acknowledged, kept beside it. SQLite takes a damaged or missing
 * write-ahead log for an interrupted write and silently goes back; the tally shows that it did.
 *
 * It is written after each commit and not synced. So it may lag after a power cut, but never leads,
 * and no crash can make it accuse a sound journal. */
#ifndef PSD_HOST_JOURNAL_TALLY_H
#define PSD_HOST_JOURNAL_TALLY_H

#include <stdint.h>

#include "common/base/error.h"

/* A file that is missing, or that a power cut has torn, counts no commits. */
enum status tally_read(const char *path, int64_t *commits, struct error *err);

/* Creates the file if need be. */
enum status tally_write(const char *path, int64_t commits, struct error *err);

#endif
