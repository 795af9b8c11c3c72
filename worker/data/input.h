/* The bytes of a file or of standard input, inflated if they begin as gzip does. */
#ifndef PSD_DATA_INPUT_H
#define PSD_DATA_INPUT_H

#include <stdbool.h>
#include <stddef.h>
#include <stdio.h>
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
    unsigned char *buffer; /* NULL unless the input is open. */
    z_stream zip; /* Its next_in and avail_in tell what is left of `buffer`, gzipped or not. */
    bool in_member, ended;
    bool first_rules; /* Whatever follows a gzip member, unless another does at once, is ignored. */
    bool departs;     /* It has read on past padding, as the first rules would not. */
    bool padded;
};

/* "-" is standard input. `path` must outlive the input. If `copy` is not NULL it is read from its
 * start instead. An empty file is an error. Call input_fini whatever the result; it also accepts a
 * zeroed input. */
enum status input_init(struct input *input, const char *path, FILE *copy, bool first_rules,
                       struct error *err);
void input_fini(struct input *input);

bool input_begins_with(const struct input *input, const char *magic);

/* Reads on, beginning with the head. *got is below `size` only at the end. */
enum status input_read(struct input *input, void *to, size_t size, size_t *got, struct error *err);

/* The same, but it does not wait for a pipe once it has anything. *got is 0 only at the end. */
enum status input_read_some(struct input *input, void *to, size_t size, size_t *got,
                            struct error *err);

/* Whether the input is a pipe or the like in which nothing arrives for so long. */
bool input_stalls(const struct input *input, int milliseconds);

/* Inflates a gzipped file of exactly `size` bytes in one go, at twice the speed of input_read. It
 * leaves the read position alone, so that after `false` input_read can do the work or find the
 * fault. */
bool input_inflate_whole(const struct input *input, void *to, size_t size);

#endif
