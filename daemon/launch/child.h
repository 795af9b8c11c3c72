/* Child processes, none of which outlives the launcher. uv_spawn will not do: it can give a child
 * a process group only with a session, which Linux schedules apart and which has no terminal, it
 * cannot tie a child's life to ours, and it blocks while the program is loaded. */
#ifndef PSD_LAUNCH_CHILD_H
#define PSD_LAUNCH_CHILD_H

#include <stdbool.h>
#include <sys/types.h>

#include "common/base/error.h"

struct child_request {
    const char *const *argv; /* The program is looked for on PATH. */
    char *const *environment;
    bool keeps_stdin; /* Else it reads /dev/null. */
    int out, err;
    int kept;        /* One more descriptor to pass on, or -1. */
    int last_signal; /* What it gets when the launcher is gone. */
};

/* Makes room for the descriptors of many children. They get the limit back as it was. */
void child_raise_limits(void);

/* Starts the leader of a new process group, or returns -1 with errno set. The calling thread must
 * last as long as the child. A program that cannot be run says so and exits 126 or 127. */
pid_t child_start(const struct child_request *request);

/* To its whole group, even if that is stopped. */
void child_signal(pid_t pid, int signal);

/* If the child has ended, kills what is left of its group and gives its status as a shell would. */
bool child_reap(pid_t pid, int *status);

/* What a program printed. Both are strings, which the caller frees whatever the result. */
struct printed {
    char *out, *err;
};

/* Runs a program to its end, blocking, and returns its status. If that is not 0, err->text says how
 * it ended. */
int child_run(const char *const *argv, struct printed *printed, struct error *err);
void printed_fini(struct printed *printed);

#endif
