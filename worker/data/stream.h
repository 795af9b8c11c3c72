/* Batches for `eval` and `predict`, read under a model's schema in bounded memory. (An array that
 * is gzipped or comes through a pipe is held whole.)
 *
 * A table's columns are matched by name, in any order, and others are ignored. If the file or the
 * training data has no header they are matched by position, with or without the label's column.
 *
 * What training never saw follows the model's `missing` setting:
 *
 *                      error    drop                       mean
 *     gap in an input  error    the row is not usable      the mean; a category is all zeros
 *     gap in a label   error    the row is not usable      the row is not usable
 *
 * A gap in a key column is a key. An unknown category is all zeros and is counted. An unknown class
 * is an error. Without `labelled` the label is never looked at. Blank lines are not rows, but
 * without `labelled` a row of empty cells is one. */
#ifndef PSD_DATA_STREAM_H
#define PSD_DATA_STREAM_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "common/base/error.h"
#include "worker/data/schema.h"

struct stream_options {
    const char *features; /* A table or an array; "-" is standard input. */
    const char *labels;   /* The array of labels that goes with an array, or NULL. */
    /* For `eval`: batches have targets, and rows that are not usable are left out. Otherwise there
     * is a row out for each row in. */
    bool labelled;
    const char *const *keep; /* Columns of a table, by name or 0-based index, to hand through. */
    size_t keep_count;
    size_t batch_rows;           /* The most rows in a batch; above 0. */
    struct format_config format; /* Of a table, but for missing_values, which are the model's. */
};

/* The stream owns the arrays, which last until the next call. */
struct batch {
    size_t rows;          /* 0 at the end. */
    const float *inputs;  /* [rows][input_width] */
    const int64_t *keys;  /* [key_count][rows] */
    const float *targets; /* [rows][target_width], or NULL without `labelled`. */
    /* [rows]. A row that is not usable has finite inputs, and deserves an empty prediction. */
    const bool *usable;
    const char *const *kept; /* [rows][keep_count], in UTF-8. */
};

struct stream_counts {
    int64_t unusable_rows;
    int64_t unknown_categories; /* Cells. */
};

struct stream;

/* `schema` and the options' strings must outlive *out. Bad data is STATUS_INVALID. */
enum status stream_open(const struct schema *schema, const struct stream_options *options,
                        struct stream **out, struct error *err);
void stream_free(struct stream *stream);

/* With `labelled`, a file that ends without one usable row is an error. Without it, a batch holds
 * no more than a pipe has ready, once it has a row. */
enum status stream_next(struct stream *stream, struct batch *batch, struct error *err);

/* The header's name for options.keep[index], or else that text itself. Lasts until stream_free. */
const char *stream_kept_name(const struct stream *stream, size_t index);

/* So far. Worth a warning at the end if either is above 0. */
struct stream_counts stream_counts(const struct stream *stream);

/* What else was odd about the file so far. NULL after the last. */
const char *stream_warning(const struct stream *stream, size_t index);

#endif
