/* A window on a text file, in which UTF-16 or a named encoding has become UTF-8, the byte-order
 * mark is gone, and every kind of line end is "\n". Other bytes pass unchanged. */
#ifndef PSD_DATA_LINES_H
#define PSD_DATA_LINES_H

#include <iconv.h>
#include <stdbool.h>
#include <stddef.h>

#include "common/base/error.h"
#include "worker/data/input.h"

/* The reader advances `start`. Zeroed, it is fit for lines_fini. */
struct lines {
    char *start, *end;
    bool final; /* Nothing follows `end`. */
    struct input *input;
    char *buffer;
    bool after_return;    /* The last byte read was "\r", so a "\n" would belong to it. */
    const char *encoding; /* What is being converted, or NULL. */
    bool may_be_utf8;     /* All so far was ASCII, so the encoding has yet to prove itself. */
    char *raw;            /* Text that awaits conversion. */
    size_t raw_size;
    iconv_t converter;
};

/* Refuses a file that is not text. `encoding` may be NULL, and gives way if the file turns out to
 * be UTF-8 or UTF-16, so that one name serves a job's old and new files. Call lines_fini whatever
 * the result. */
enum status lines_init(struct lines *lines, struct input *input, const char *encoding,
                       struct error *err);
void lines_fini(struct lines *lines);

/* Moves the window and adds to its end. It must hold at most DATA_LINE_MAX bytes. */
enum status lines_fill(struct lines *lines, struct error *err);

#endif
