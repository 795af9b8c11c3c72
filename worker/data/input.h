/* The bytes of a file or of standard input, inflated if they begin as gzip does. */
#ifndef PSD_DATA_INPUT_H
#define PSD_DATA_INPUT_H

#include <stdbool.h>
#include <stddef.h>
#include <zlib.h>

#include "common/base/error.h"

#define INPUT_HEAD_SIZE 64

struct input {
    const char *name; /* For messages. */
    int fd;
    size_t file_size; /* 0 unless the input is a whole regular file, which can be mapped. */
    bool gzipped;
    unsigned char head[INPUT_HEAD_SIZE]; /* The first bytes, which tell the format. */
    size_t head_size, head_used;
    gzFile file;
};

/* "-" is standard input. `path` must outlive the input. An empty file is an error. Call input_fini
 * whatever the result; it also accepts a zeroed input. */
enum status input_init(struct input *input, const char *path, struct error *err);
void input_fini(struct input *input);

/* Reads on, beginning with the head. *got is below `size` only at the end. */
enum status input_read(struct input *input, void *to, size_t size, size_t *got, struct error *err);

/* Inflates a gzipped file of exactly `size` bytes in one go, at twice the speed of input_read. It
 * leaves the read position alone, so that after `false` input_read can do the work or find the
 * fault. */
bool input_inflate_whole(const struct input *input, void *to, size_t size);

#endif
