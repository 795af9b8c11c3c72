/* How a process ended, as a shell tells it: its exit status, or 128 plus the signal's number. srun
 * and wrapper scripts report their own children's signals that way, so the two are not told apart.
 */
#ifndef PSD_LAUNCH_EXIT_STATUS_H
#define PSD_LAUNCH_EXIT_STATUS_H

#include <stdbool.h>
#include <stddef.h>

#include "common/base/error.h"

#define EXIT_BY_SIGNAL 128

bool exit_is_by_signal(int status);

/* A signal that a process brings on itself, such as SIGSEGV. */
bool exit_is_crash(int status);

/* Bad input or a refusal, which no restart can cure and from which other failures follow. */
bool exit_is_cause(int status);

struct signal_name {
    char text[24]; /* "SIGTERM" */
};

struct signal_name signal_name(int signal);

/* "NAME was ended by SIGKILL" or "NAME exited with status 7". */
void exit_describe(char *text, size_t capacity, const char *name, int status);

#endif
