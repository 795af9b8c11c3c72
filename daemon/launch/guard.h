/* A process that cleans up when the launcher is gone, however it went: it ends the process groups
 * that are left and removes the temporary folder. It learns of the end from a socket that only the
 * launcher holds. */
#ifndef PSD_LAUNCH_GUARD_H
#define PSD_LAUNCH_GUARD_H

#include <stdint.h>
#include <sys/types.h>

#include "common/base/error.h"

/* Call it before any thread starts. There is one guard for the process. */
enum status guard_start(struct error *err);

/* Safe between fork and exec. */
void guard_add_group(pid_t group, int signal);
void guard_drop_group(pid_t group);
void guard_add_folder(const char *path);

/* Has it clean up now, and waits for that. */
void guard_finish(int64_t patience_us);

#endif
