/* A window on a text file, in which UTF-16 has become UTF-8, the byte-order mark is gone, and every
 * kind of line end is "\n". Other bytes pass unchanged. */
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
    bool after_return; /* The last byte read was "\r", so a "\n" would belong to it. */
    char *utf16;       /* Text that awaits conversion, or NULL if the file needs none. */
    size_t utf16_size;
    iconv_t converter;
};

/* Refuses a file that is not text. Call lines_fini whatever the result. */
enum status lines_init(struct lines *lines, struct input *input, struct error *err);
void lines_fini(struct lines *lines);

/* Moves the window and adds to its end. It must hold at most DATA_LINE_MAX bytes. */
enum status lines_fill(struct lines *lines, struct error *err);

#endif
