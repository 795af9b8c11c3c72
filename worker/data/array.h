/* Rows of numbers, kept in the type and order that they came in and converted as they are read. */
#ifndef PSD_DATA_ARRAY_H
#define PSD_DATA_ARRAY_H

#include <stdbool.h>
#include <stddef.h>

#include "common/base/error.h"
#include "worker/data/array_header.h"
#include "worker/data/input.h"
#include "worker/data/rows.h"
#include "worker/data/sparse_bytes.h"

/* Zeroed, it is fit for array_fini. */
struct array {
    struct array_header header;
    unsigned char *data;
    size_t stride;          /* In C order, the bytes from one row to the next. */
    size_t *column_offsets; /* In Fortran order, where each column starts, in elements. */
    void *mapping;
    size_t mapping_size;
    bool is_private; /* Its own memory, not a file's pages. */
    struct sparse_bytes sparse;
};

/* Maps a recognised IDX or .npy file, or reads it whole if it is gzipped or a pipe. Call array_fini
 * whatever the result. */
enum status array_load(struct array *array, struct input *input, struct error *err);

/* The `width` floats at `offset` in each of these finished rows, which must outlive the array. */
struct array array_within(const struct rows *rows, size_t offset, size_t width);

/* A row of such an array. */
static inline const float *array_floats(const struct array *array, size_t row)
{
    return (const float *)(array->data + row * array->stride);
}

/* Frees the memory that zero bytes take, where that pays. Only array_read_features and
 * array_prefetch may read the array afterwards. */
void array_drop_zeros(struct array *array);

void array_fini(struct array *array);

bool array_holds_bytes(const struct array *array);
double array_value(const struct array *array, size_t row, size_t column);

/* A row's values as they are; or as features, for which bytes are divided by 255. */
void array_read(const struct array *array, size_t row, float *to);
void array_read_features(const struct array *array, size_t row, float *to);

/* Says that the row will be read soon. */
void array_prefetch(const struct array *array, size_t row);

#endif
