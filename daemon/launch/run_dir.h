/* The folder that holds a launch's resolved job, addresses, logs and result. Every call blocks, and
 * fails with STATUS_INVALID. */
#ifndef PSD_LAUNCH_RUN_DIR_H
#define PSD_LAUNCH_RUN_DIR_H

#include "common/base/error.h"

#define RESULT_FILE_NAME "psd-result.json"

/* Creates the folder, and holds it against other launchers until the process ends. */
enum status run_dir_claim(const char *dir, struct error *err);

/* Makes a folder that the guard will remove. On success the caller owns *dir. */
enum status run_dir_make_temporary(const char *parent, char **dir, struct error *err);

/* Claims `address_dir` too, unless it is NULL or the same, and removes the result and the addresses
 * of an earlier run. */
enum status run_dir_clear(const char *dir, const char *address_dir, struct error *err);

/* Writes job.yaml, or another name if a file of the user's has that. The caller owns *path. */
enum status run_dir_write_job(const char *dir, const char *yaml, char **path, struct error *err);

#endif
