/* A delimited text file, read a row at a time in bounded memory. Errors name file, line and column.
 */
#ifndef PSD_DATA_TABLE_H
#define PSD_DATA_TABLE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "common/base/error.h"
#include "worker/data/csv.h"
#include "worker/data/dialect.h"
#include "worker/data/input.h"
#include "worker/data/limits.h"
#include "worker/data/lines.h"
#include "worker/data/spelling.h"
#include "worker/data/vocabulary.h"

/* Zeroed, it is fit for table_fini. */
struct table {
    const char *name;
    struct dialect dialect;
    char **names;         /* dialect.width of them, or NULL without a header. */
    struct record record; /* The current row. */
    int64_t line;         /* Where it starts. */
    bool ends_abruptly;   /* The last row has no line end. */
    char mark;            /* The decimal mark, once a number has had one. */
    bool mark_is_certain; /* It cannot be a thousands separator. */
    int64_t mark_line;
    struct error mark_doubt;
    int64_t next_line;
    struct lines lines;
    json_t *by_name, *by_key; /* Each column's number, or -1 for what several share. */
};

/* Reads up to the first row of values. `expected` is as for dialect_detect. Call table_fini
 * whatever the result. */
enum status table_init(struct table *table, struct input *input, const struct vocabulary *expected,
                       struct error *err);
void table_fini(struct table *table);

/* Finds a column by its exact name, or else by its word_key. */
enum status table_find_name(const struct table *table, const char *name, size_t *column,
                            struct error *err);

/* The same, or else by its 0-based index. */
enum status table_find(const struct table *table, const char *name, size_t *column,
                       struct error *err);

/* Moves to the next row that is not blank, and checks its number of cells. */
enum status table_next(struct table *table, bool *found, struct error *err);

/* The cells of the current row in `columns` as finite numbers, with NaN for a gap. `advice` ends
 * the message about a cell that is neither. Sets *gaps if there is one. */
enum status table_numbers(struct table *table, const size_t *columns, size_t count, float *values,
                          bool *gaps, const char *advice, struct error *err);

/* A cell as the name of a category or class; "" for a gap. 2, 2.0 and 2,0 are all "2". */
enum status table_word(const struct table *table, size_t column, char word[DATA_NAME_MAX + 1],
                       struct error *err);

/* Fails if every decimal mark so far could as well be a thousands separator, and the delimiter does
 * not settle it. Call it before trusting the numbers. */
enum status table_check_mark(const struct table *table, struct error *err);

/* Records `FILE:LINE: column "NAME" is "CELL"` and the rest, and returns STATUS_INVALID. */
enum status table_blame(const struct table *table, size_t column, struct error *err,
                        const char *format, ...) PRINTF_LIKE(4);

#endif
