#include "daemon/launch/output.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "common/base/text.h"
#include "daemon/core/alloc.h"

#define BACKLOG_BYTES_MAX (1 << 20)

struct writing {
    struct errand errand;
    struct output *output;
    const char *path; /* Or NULL, for `fd`. */
    int fd, failure;
    size_t size;
    char bytes[];
};

bool output_init(struct output *output, uv_loop_t *loop)
{
    const char *terminal = getenv("TERM");
    bool can_draw = isatty(STDERR_FILENO) && !(terminal && strcmp(terminal, "dumb") == 0);
    *output = (struct output){.console = lane_new(loop),
                              .disk = lane_new(loop),
                              .line_start = can_draw ? "\r\033[K" : ""};
    return output->console && output->disk;
}

int write_whole(int fd, const char *bytes, size_t size)
{
    while (size > 0) {
        ssize_t written = write(fd, bytes, size);
        if (written >= 0) {
            bytes += written;
            size -= (size_t)written;
        } else if (errno == EAGAIN) { /* Whoever shares the descriptor has made it non-blocking. */
            poll(&(struct pollfd){fd, POLLOUT, 0}, 1, -1);
        } else if (errno != EINTR) {
            return errno;
        }
    }
    return 0;
}

static void write_stream(struct errand *errand)
{
    struct writing *writing = (struct writing *)errand;
    write_whole(writing->fd, writing->bytes, writing->size);
}

/* Opening it each time costs no descriptor for each process, and lets logs be rotated. */
static void write_log(struct errand *errand)
{
    struct writing *writing = (struct writing *)errand;
    int fd = open(writing->path, O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC, 0666);
    writing->failure = fd < 0 ? errno : write_whole(fd, writing->bytes, writing->size);
    if (fd >= 0 && close(fd) != 0)
        writing->failure = errno;
}

static void on_written(struct errand *errand)
{
    struct writing *writing = (struct writing *)errand;
    struct output *output = writing->output;
    if (errand->ran && writing->failure && !output->log_has_failed) {
        output->log_has_failed = true;
        output_say(output, "warning: cannot write %s: %s", writing->path,
                   strerror(writing->failure));
    }
    output->backlog_bytes -= sizeof *writing + writing->size;
    if (!errand->stuck)
        free(writing);
    if (output->on_written)
        output->on_written(output->context);
}

static void submit(struct output *output, const char *path, int fd, const char *bytes, size_t size)
{
    struct writing *writing = must(malloc(sizeof *writing + size));
    *writing =
        (struct writing){.errand = {.run = path ? write_log : write_stream, .done = on_written},
                         .output = output,
                         .path = path,
                         .fd = fd,
                         .size = size};
    memcpy(writing->bytes, bytes, size);
    output->backlog_bytes += sizeof *writing + size;
    lane_submit(path ? output->disk : output->console, &writing->errand);
}

void output_print(struct output *output, int fd, const char *bytes, size_t size)
{
    submit(output, NULL, fd, bytes, size);
}

void output_log(struct output *output, const char *path, const char *bytes, size_t size)
{
    submit(output, path, -1, bytes, size);
}

void output_say(struct output *output, const char *format, ...)
{
    char text[2 * ERROR_TEXT_MAX], printable[2 * sizeof text], line[sizeof printable + 32] = "";
    va_list args;
    va_start(args, format);
    vsnprintf(text, sizeof text, format, args);
    va_end(args);
    text_printable(printable, sizeof printable, text);
    text_append(line, sizeof line, "%spsd-launch: %s\n", output->line_start, printable);
    output_print(output, STDERR_FILENO, line, strlen(line));
}

bool output_is_full(const struct output *output)
{
    return output->backlog_bytes > BACKLOG_BYTES_MAX;
}
