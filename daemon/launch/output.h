/* All that the launcher writes while the loop runs: its standard streams, in one order, and the
 * logs. No call blocks, and each copies what it is given. */
#ifndef PSD_LAUNCH_OUTPUT_H
#define PSD_LAUNCH_OUTPUT_H

#include <stddef.h>

#include "common/base/error.h"
#include "daemon/launch/lane.h"

struct output {
    struct lane *console, *disk;
    const char *line_start; /* For standard error. On a terminal it clears the progress bar. */
    size_t backlog_bytes;
    void (*on_written)(void *context); /* Or NULL. */
    void *context;
    bool log_has_failed;
};

/* False if no thread can be started. */
bool output_init(struct output *output, uv_loop_t *loop);

/* One line on standard error, as "psd-launch: text". */
void output_say(struct output *output, const char *format, ...) PRINTF_LIKE(2);

/* A failure is ignored: the job is worth more than its running commentary. */
void output_print(struct output *output, int fd, const char *bytes, size_t size);

/* Appends to a file, which it creates. The first failure draws a warning. Borrows the path. */
void output_log(struct output *output, const char *path, const char *bytes, size_t size);

/* Whether writers should pause until `on_written` finds that it no longer is. */
bool output_is_full(const struct output *output);

/* Blocks. Returns 0 or an errno. */
int write_whole(int fd, const char *bytes, size_t size);

#endif
