/* Rows of values and labels from a table or a pair of arrays, checked against the columns that a
 * model has. Training and prediction both read through it, so they cannot disagree. */
#ifndef PSD_DATA_READER_H
#define PSD_DATA_READER_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>

#include "common/base/error.h"
#include "worker/data/array.h"
#include "worker/data/columns.h"
#include "worker/data/values.h"

#define READER_ABSENT SIZE_MAX

enum label_kind {
    LABEL_UNUSED,
    LABEL_CLASS,
    LABEL_NUMBERS,
    LABEL_SHARES, /* Numbers from 0 to 1. */
};

enum label_kind label_kind_of(enum loss loss, size_t label_width);

/* What it points to must outlive the reader. */
struct reader_options {
    const char *features, *labels; /* `labels` may be NULL. */
    FILE *copy;                    /* As for input_init. */
    struct table_options table;    /* Its `expected` and `likely_delimiter` are worked out. */
    bool training;                 /* Errors may point to the cluster file. */
    /* If not NULL, a table's columns are named by these keys instead of by the model. */
    const struct config *naming;
    bool tolerates_absence; /* A feature that the header lacks has the position READER_ABSENT. */
};

struct reader {
    struct reader_options options;
    struct input input, label_input;
    struct vocabulary expected;
    bool is_table;
    struct table table;
    struct array features, labels;
    size_t label_width;

    /* The last row. */
    int64_t place; /* Its line in a table, or its number in an array. */
    bool usable;   /* False if `missing` leaves it out. */
    char class_name[DATA_NAME_MAX + 1];
    float weight;
    int64_t *keys; /* By key column. */

    /* So far. */
    int64_t unknown_categories;
    bool met_gap;

    const struct schema_columns *columns;
    enum label_kind label_kind;
    size_t *positions, label_position; /* In the table: the features', then the keys'. */
    size_t weight_position;            /* The caller may change it from READER_ABSENT. */
    size_t *plain_runs; /* By feature, and one more: how many from there on are ordinary numbers. */
    bool has_runs;
    size_t next_row; /* In the arrays. */
};

/* Opens a file that should have these columns; they may be empty but for their format, which
 * supplies what the options leave open. Call reader_fini whatever the result. */
enum status reader_init(struct reader *reader, const struct reader_options *options,
                        const struct schema_columns *columns, struct error *err);
void reader_fini(struct reader *reader);

/* binding.c. Finds the columns in the file. */
enum status reader_bind(struct reader *reader, const struct schema_columns *columns,
                        enum label_kind label_kind, struct error *err);

/* Reads the keys, a value for each feature, and label_width numbers or else class_name. `values`
 * may be NULL for an array of bytes, which needs no checks. */
enum status reader_next(struct reader *reader, float *values, float *labels, bool *found,
                        struct error *err);

/* The steps of reader_next in a table. */
enum status reader_next_row(struct reader *reader, bool *found, struct error *err);
enum status reader_read_features(struct reader *reader, float *values, struct error *err);
enum status reader_read_keys(struct reader *reader, struct error *err);
enum status reader_take_label(struct reader *reader, const struct value *value, bool verbatim,
                              float *label, struct error *err);
enum status reader_read_weight(struct reader *reader, struct error *err);
enum status reader_meet_gap(struct reader *reader, bool is_label, size_t index, struct error *err);

/* "FILE:LINE" for a table, "FILE: row N" for an array, before the error's text. */
enum status reader_blame_place(const char *name, bool is_table, int64_t place, struct error *err);

/* The same for the last row's label. Both return STATUS_INVALID. */
enum status reader_blame_label(const struct reader *reader, struct error *err);

#endif
