/* Rows of values and labels from a table or a pair of arrays, checked against the columns that a
 * model has. Training and prediction both read through it, so they cannot disagree. */
#ifndef PSD_DATA_READER_H
#define PSD_DATA_READER_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "common/base/error.h"
#include "worker/data/array.h"
#include "worker/data/columns.h"
#include "worker/data/table.h"

enum label_kind {
    LABEL_UNUSED,
    LABEL_CLASS,
    LABEL_NUMBERS,
    LABEL_SHARES, /* Numbers from 0 to 1. */
};

enum label_kind label_kind_of(enum loss loss, size_t label_width);

struct reader {
    struct input input, label_input;
    bool is_table;
    struct table table;
    struct array features, labels;
    size_t label_width;

    /* The last row. */
    int64_t place; /* Its line in a table, or its number in an array. */
    bool usable;   /* False if `missing` leaves it out. */
    char class_name[DATA_NAME_MAX + 1];
    int64_t unknown_categories; /* So far. */

    /* The caller may set this to a vocabulary for each feature, which then numbers the categories
     * and takes in new ones. Otherwise a category that the columns lack reads as a gap. */
    struct vocabulary *learnt;

    /* The caller may set this before reader_bind, to find a table's columns by columns_locate. */
    const struct data_config *naming;

    bool weighs;
    size_t weight_position;
    float weight;

    const struct schema_columns *columns;
    enum label_kind label_kind;
    bool training, any_categorical;
    size_t *positions, label_position; /* In the table. */
    size_t next_row;                   /* In the arrays. */
};

/* `labels` may be NULL. `expected` is as for dialect_detect. The paths must outlive the reader.
 * Call reader_fini whatever the result. */
enum status reader_init(struct reader *reader, const char *features, const char *labels,
                        const struct vocabulary *expected, struct error *err);

/* The same for a file that should have these columns. */
enum status reader_init_for(struct reader *reader, const char *features, const char *labels,
                            const struct schema_columns *columns, struct error *err);
void reader_fini(struct reader *reader);

/* Adds a column's name to `expected`. False when out of memory. */
bool reader_expect(struct vocabulary *expected, const char *name);

/* Finds the columns in the file. `training` says that errors may point to the cluster file. */
enum status reader_bind(struct reader *reader, const struct schema_columns *columns,
                        enum label_kind label_kind, bool training, struct error *err);

/* Reads a value for each feature, and label_width numbers or else class_name. `values` may be NULL
 * for an array of bytes, which needs no checks. */
enum status reader_next(struct reader *reader, float *values, float *labels, bool *found,
                        struct error *err);

/* "FILE:LINE" for a table, "FILE: row N" for an array, before the error's text. */
enum status reader_blame_place(const char *name, bool is_table, int64_t place, struct error *err);

/* The same for the last row's label. Both return STATUS_INVALID. */
enum status reader_blame_label(const struct reader *reader, struct error *err);

#endif
