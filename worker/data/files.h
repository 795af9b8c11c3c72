/* The files that one worker reads for one set. */
#ifndef PSD_DATA_FILES_H
#define PSD_DATA_FILES_H

#include <stdio.h>

#include "common/base/error.h"
#include "common/config/config.h"
#include "worker/data/vocabulary.h"

/* A new string with every "{task}" filled in, or NULL when out of memory. */
char *files_path(const char *pattern, int task);

/* Fills the empty `paths` with the source's tables or features, in sorted order. A pattern never
 * matches what the job itself writes, and must match something else. */
enum status files_list(const struct config *config, const struct data_source *source, int task,
                       struct vocabulary *paths, struct error *err);

/* Fills the empty `paths` with parts that have a number for "{task}", but not a worker's. */
enum status files_list_unread(const struct config *config, const struct data_source *source,
                              struct vocabulary *paths, struct error *err);

/* A table may be read more than once, so what comes through a pipe is kept in a temporary file,
 * which the caller closes. *copy is NULL for anything else. */
enum status files_copy_pipe(const char *path, FILE **copy, struct error *err);

#endif
