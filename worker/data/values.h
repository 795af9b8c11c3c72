/* What a cell of a table's current row holds: a gap, a number, a date or a word. */
#ifndef PSD_DATA_VALUES_H
#define PSD_DATA_VALUES_H

#include <stdbool.h>
#include <stddef.h>

#include "common/base/error.h"
#include "worker/data/number.h"
#include "worker/data/table.h"

/* A cell in its normal spelling. It lasts until the next is read. */
struct value {
    size_t column;
    struct cell text;
    bool is_gap, is_number;
    struct number number;
    struct cell digits; /* A number's text, with an ASCII sign. */
};

/* Fails only for lack of memory. */
enum status value_read(struct table *table, size_t column, struct value *value, struct error *err);

/* How many of the cells, from the first, are seen at a glance to be no gaps. */
size_t value_count_present(const struct table *table, const size_t *columns, size_t count);

/* The fast road: converts cells for as long as they are numbers that need no further look, and
 * returns how many were. */
size_t value_read_plain(const struct table *table, const size_t *columns, size_t count,
                        float *values);

/* Any cell has a key, so this too fails only for lack of memory. */
enum status value_read_keys(struct table *table, const size_t *columns, size_t count, int64_t *keys,
                            struct error *err);

/* The value as a finite number, or NaN for a gap. `advice`, which may be NULL, ends the message
 * about a cell that is neither. */
enum status value_as_number(struct table *table, const struct value *value, const char *advice,
                            float *number, struct error *err);

/* The value as the name of a category or class; "" for a gap. 2, 2.0 and 2,0 are all "2", and 4.10
 * is "4.1" unless `verbatim`. */
enum status value_as_word(const struct table *table, const struct value *value, bool verbatim,
                          char word[DATA_NAME_MAX + 1], struct error *err);

/* Fails if every decimal mark so far could as well be a thousands separator, and the delimiter does
 * not settle it. Call it before trusting the numbers. */
enum status value_check_mark(const struct table *table, struct error *err);

#endif
