#include "worker/progress.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "common/base/log.h"
#include "common/base/text.h"
#include "common/base/util.h"

#define BAR_INTERVAL (100 * MILLISECOND)
#define LINE_INTERVAL (10 * SECOND)
#define RATE_WINDOW (5 * SECOND)
#define DEFAULT_COLUMNS 80
#define BAR_CELLS_MIN 8
#define FIELD_SIZE 56

/* In the order shown. */
enum field { FIELD_EPOCH, FIELD_STEP, FIELD_LOSS, FIELD_RATE, FIELD_LEFT, FIELD_COUNT };

static void format_time_left(double seconds, char text[FIELD_SIZE])
{
    int64_t whole = (int64_t)ceil(fmin(seconds, INT32_MAX));
    int minute = (int)(whole / 60 % 60), second = (int)(whole % 60);
    if (whole >= 3600)
        snprintf(text, FIELD_SIZE, "%" PRId64 ":%02d:%02d left", whole / 3600, minute, second);
    else
        snprintf(text, FIELD_SIZE, "%d:%02d left", minute, second);
}

/* Leaves empty what is not known. */
static void format_fields(const psd_progress *job, double rate, char fields[][FIELD_SIZE])
{
    snprintf(fields[FIELD_EPOCH], FIELD_SIZE, "epoch %" PRId64 "/%" PRId64,
             MIN_OF(job->epoch + 1, job->epochs), job->epochs);
    snprintf(fields[FIELD_STEP], FIELD_SIZE, "step %" PRId64 "/%" PRId64, job->step, job->steps);
    if (!isnan(job->loss))
        snprintf(fields[FIELD_LOSS], FIELD_SIZE, "loss %s", text_figure(job->loss).text);
    if (rate > 0) {
        snprintf(fields[FIELD_RATE], FIELD_SIZE, "%s steps/s", text_number(rate, 2).text);
        format_time_left((double)(job->steps - job->step) / rate, fields[FIELD_LEFT]);
    }
}

static int join_fields(char fields[][FIELD_SIZE], const char *separator, char *text, size_t size)
{
    text[0] = '\0';
    for (int i = 0; i < FIELD_COUNT; i++)
        if (fields[i][0])
            text_append(text, size, "%s%s", text[0] ? separator : "", fields[i]);
    return (int)strlen(text);
}

void progress_format(const psd_progress *job, double steps_per_second, int columns, bool with_bar,
                     char text[PROGRESS_COLUMNS_MAX + 1])
{
    static const enum field expendable[] = {FIELD_STEP, FIELD_EPOCH, FIELD_RATE, FIELD_LOSS};
    char fields[FIELD_COUNT][FIELD_SIZE] = {""}, joined[FIELD_COUNT * (FIELD_SIZE + 2)];
    format_fields(job, steps_per_second, fields);
    columns = MIN_OF(columns, PROGRESS_COLUMNS_MAX);

    /* A third of the width, however long the fields are, so that the bar's end stands still. */
    const int trimmings = (int)strlen("100% [] ");
    int cells = columns / 3 - trimmings;
    double done = job->steps > 0 ? (double)job->step / (double)job->steps : 0;
    text[0] = '\0';
    if (with_bar)
        text_append(text, PROGRESS_COLUMNS_MAX + 1, "%3d%% ", (int)(100 * done));
    if (with_bar && cells >= BAR_CELLS_MIN) {
        char bar[PROGRESS_COLUMNS_MAX] = "";
        for (int i = 0; i < cells; i++)
            bar[i] = i + 1 <= done * cells ? '#' : '-';
        text_append(text, PROGRESS_COLUMNS_MAX + 1, "[%s] ", bar);
    }

    int room = columns - (int)strlen(text);
    const char *separator = with_bar ? "  " : ", ";
    for (size_t i = 0;
         join_fields(fields, separator, joined, sizeof joined) > room && i < COUNT_OF(expendable);
         i++)
        fields[expendable[i]][0] = '\0';
    text_append(text, PROGRESS_COLUMNS_MAX + 1, "%s", joined);
    text[columns] = '\0';
}

void progress_init(struct progress *progress, int bar_fd)
{
    const char *terminal = getenv("TERM");
    if (bar_fd < 0 && isatty(STDERR_FILENO) && !(terminal && strcmp(terminal, "dumb") == 0))
        bar_fd = STDERR_FILENO;
    *progress = (struct progress){.bar_fd = bar_fd};
}

/* Measures over the last one or two windows, and afresh after a rollback. */
static double measure_rate(struct progress *progress, struct progress_mark now)
{
    if (now.step < progress->shown_step)
        progress->older = progress->newer = now;
    progress->shown_step = now.step;
    if (now.time_us - progress->newer.time_us >= RATE_WINDOW) {
        progress->older = progress->newer;
        progress->newer = now;
    }
    int64_t elapsed_us = now.time_us - progress->older.time_us;
    return elapsed_us > 0 ? (double)(now.step - progress->older.step) * SECOND / (double)elapsed_us
                          : 0;
}

/* The last column stays free, as writing to it makes some terminals wrap. */
static int usable_columns(int fd)
{
    struct winsize size;
    return (ioctl(fd, TIOCGWINSZ, &size) == 0 && size.ws_col > 0 ? size.ws_col : DEFAULT_COLUMNS) -
           1;
}

void progress_show(struct progress *progress, const psd_progress *job, int64_t now_us)
{
    if (now_us < progress->due_us)
        return;
    bool with_bar = progress->bar_fd >= 0;
    progress->due_us = now_us + (with_bar ? BAR_INTERVAL : LINE_INTERVAL);
    struct progress_mark now = {job->step, now_us};
    if (!progress->started) {
        progress->started = true;
        progress->shown_step = now.step;
        progress->older = progress->newer = now;
        return;
    }

    char text[PROGRESS_COLUMNS_MAX + 1];
    int columns = with_bar ? usable_columns(progress->bar_fd) : PROGRESS_COLUMNS_MAX;
    progress_format(job, measure_rate(progress, now), columns, with_bar, text);
    if (with_bar)
        progress->drawn = dprintf(progress->bar_fd, "\r%s\033[K", text) > 0;
    else
        log_line(LEVEL_INFO, "%s", text);
}

void progress_clear(struct progress *progress)
{
    if (progress->drawn)
        dprintf(progress->bar_fd, "\r\033[K");
    progress->drawn = false;
}
