#include "daemon/launch/relay.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "common/base/util.h"
#include "daemon/core/alloc.h"

#define READ_BYTES (64 << 10)
#define LINE_BYTES_MAX (4 << 20) /* A longer line is broken, as a progress bar may never end. */
#define RESET_ADVICE "`psctl reset`"
#define WARNING_MARK "warning: "

struct relay {
    uv_pipe_t pipe;
    struct relays *all;
    struct relay *next;
    struct speaker *speaker;
    int stream;
    char *text; /* What has been read and not passed on. */
    size_t size;
};

static bool is_labelled(const char *line, size_t size, const char *name)
{
    size_t length = strlen(name);
    return size >= length + 2 && memcmp(line, name, length) == 0 &&
           memcmp(line + length, ": ", 2) == 0;
}

/* `size` counts the newline. */
static void show_line(struct relay *relay, const char *line, size_t size, FILE *to)
{
    struct speaker *speaker = relay->speaker;
    bool has_label = is_labelled(line, size, speaker->name);
    const char *label = has_label ? "" : speaker->name, *colon = has_label ? "" : ": ";
    fprintf(to, "%s%s%s", relay->stream == STDERR_FILENO ? relay->all->output->line_start : "",
            label, colon);
    fwrite(line, 1, size, to);

    /* A job can outlive a warning. If it does not, the error that ends it repeats the advice. */
    speaker->advises_reset |= memmem(line, size, RESET_ADVICE, strlen(RESET_ADVICE)) &&
                              !memmem(line, size, WARNING_MARK, strlen(WARNING_MARK));
    while (size > 0 && strchr(" \t\r\n", line[size - 1]))
        size--;
    if (size > 0)
        snprintf(speaker->last_line, sizeof speaker->last_line, "%s%s%.*s", label, colon,
                 (int)MIN_OF(size, LAST_LINE_MAX), line);
}

/* Passes on the first `size` bytes, which end with a newline. */
static void pass_on(struct relay *relay, size_t size)
{
    char *shown;
    size_t shown_size;
    FILE *to = must(open_memstream(&shown, &shown_size));
    for (const char *line = relay->text, *end; line < relay->text + size; line = end) {
        end = (const char *)rawmemchr(line, '\n') + 1;
        show_line(relay, line, (size_t)(end - line), to);
    }
    fclose(to);
    output_log(relay->all->output, relay->speaker->log_path, relay->text, size);
    output_print(relay->all->output, relay->stream, must(shown), shown_size);
    free(shown);
    relay->size -= size;
    memmove(relay->text, relay->text + size, relay->size);
}

static void take(struct relay *relay, const char *bytes, size_t size)
{
    relay->text = must(realloc(relay->text, relay->size + size));
    memcpy(relay->text + relay->size, bytes, size);
    const char *newline = memrchr(relay->text + relay->size, '\n', size);
    relay->size += size;
    if (newline)
        pass_on(relay, (size_t)(newline + 1 - relay->text));
}

static void on_closed(uv_handle_t *handle)
{
    struct relay *relay = handle->data;
    free(relay->text);
    free(relay);
}

static void finish(struct relay *relay)
{
    if (relay->size > 0)
        take(relay, "\n", 1);
    struct relay **link = &relay->all->first;
    while (*link != relay)
        link = &(*link)->next;
    *link = relay->next;
    uv_close((uv_handle_t *)&relay->pipe, on_closed);
}

static void lend_buffer(uv_handle_t *handle, size_t suggested, uv_buf_t *buffer)
{
    static char bytes[READ_BYTES]; /* on_read follows at once, and copies it. */
    (void)handle, (void)suggested;
    *buffer = uv_buf_init(bytes, sizeof bytes);
}

static void on_read(uv_stream_t *stream, ssize_t size, const uv_buf_t *buffer)
{
    struct relay *relay = stream->data;
    if (size < 0)
        finish(relay);
    if (size <= 0)
        return;
    take(relay, buffer->base, (size_t)size);
    if (relay->size >= LINE_BYTES_MAX)
        take(relay, "\n", 1);
    if (output_is_full(relay->all->output) && !relay->all->draining) {
        uv_read_stop(stream);
        relay->all->any_paused = true;
    }
}

static void resume(void *context)
{
    struct relays *relays = context;
    if (!relays->any_paused || (output_is_full(relays->output) && !relays->draining))
        return;
    relays->any_paused = false;
    for (struct relay *relay = relays->first; relay; relay = relay->next)
        uv_read_start((uv_stream_t *)&relay->pipe, lend_buffer, on_read);
}

void relays_init(struct relays *relays, uv_loop_t *loop, struct output *output)
{
    *relays = (struct relays){.loop = loop, .output = output};
    output->on_written = resume;
    output->context = relays;
}

int relays_open(struct relays *relays, struct speaker *speaker, int stream)
{
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) != 0)
        return -1;
    struct relay *relay = ALLOC(struct relay, 1);
    *relay =
        (struct relay){.all = relays, .next = relays->first, .speaker = speaker, .stream = stream};
    relays->first = relay;
    uv_pipe_init(relays->loop, &relay->pipe, 0);
    relay->pipe.data = relay;
    uv_pipe_open(&relay->pipe, ends[0]);
    uv_read_start((uv_stream_t *)&relay->pipe, lend_buffer, on_read);
    return ends[1];
}

void relays_drain(struct relays *relays)
{
    relays->draining = true;
    resume(relays);
}

void relays_close(struct relays *relays)
{
    while (relays->first)
        finish(relays->first);
}
