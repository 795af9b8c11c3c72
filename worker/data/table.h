/* A delimited text file, read a row at a time in bounded memory. Errors name file, line and column.
 */
#ifndef PSD_DATA_TABLE_H
#define PSD_DATA_TABLE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "common/base/error.h"
#include "common/config/config.h"
#include "worker/data/csv.h"
#include "worker/data/dialect.h"
#include "worker/data/input.h"
#include "worker/data/limits.h"
#include "worker/data/lines.h"
#include "worker/data/spelling.h"
#include "worker/data/vocabulary.h"

#define TABLE_SHARED_NAME (-1)

/* What it points to must outlive the table. */
struct table_options {
    struct format_config format;
    char likely_delimiter;
    const struct vocabulary *expected; /* As in struct dialect_clues. */
    /* For predictions: a row of empty cells counts, and a pipe that pauses is judged by the rows so
     * far once they have `prompt_width` columns. */
    bool keeps_empty_rows;
    size_t prompt_width;
    bool first_rules; /* See struct data_options. */
};

/* What is worth a warning. A table keeps the first of each kind. */
enum oddity {
    ODDITY_ENCODING,
    ODDITY_TITLE,
    ODDITY_STRAY_QUOTE,
    ODDITY_REPEATED_HEADER,
    ODDITY_TOTALS,
    ODDITY_EMPTY_ROW,
    ODDITY_BLANK_LINE,
    ODDITY_CODES,
    ODDITY_GAP_AS_CLASS,
    ODDITY_FORMATTED_ID,
    ODDITY_COUNT,
};

/* Zeroed, it is fit for table_fini. */
struct table {
    const char *name;
    struct table_options options;
    struct dialect dialect;
    char **names;         /* dialect.width of them, or NULL without a header. */
    struct record record; /* The current row. */
    int64_t line;         /* Where it starts. */
    bool ends_abruptly;   /* The last row has no line end. */
    bool misshapen;       /* table_next refused a row for its number of cells, and could go on. */
    bool hurried; /* The caller may set this: table_next then finds no row rather than wait. */
    bool departs; /* It has read something as the first rules would not. */
    char *warnings[ODDITY_COUNT];
    char *last_name; /* The header's last cell as it was written, unless it is a number. */
    int64_t totals_rows, totals_line; /* Rows that begin with such a word, and the last's line. */
    char *scratch;
    bool number_is_gap;   /* Some number is among format.missing_values. */
    char mark;            /* The decimal mark, once a number has had one. */
    bool mark_is_certain; /* It cannot be a thousands separator. */
    int64_t mark_line;
    struct error mark_doubt;
    int64_t next_line;
    struct lines lines;
    json_t *by_name, *by_key; /* Each column's number, or TABLE_SHARED_NAME. */
};

/* Reads up to the first row of values. Call table_fini
 * whatever the result. */
enum status table_init(struct table *table, struct input *input,
                       const struct table_options *options, struct error *err);
void table_fini(struct table *table);

/* Finds a column by its exact name, or else by its word_key. */
enum status table_find_name(const struct table *table, const char *name, size_t *column,
                            struct error *err);

/* The same, or else by its 0-based index. */
enum status table_find(const struct table *table, const char *name, size_t *column,
                       struct error *err);

/* Adds to the error's text which columns there are. */
void table_list_columns(const struct table *table, struct error *err);

/* Moves to the next row that is not blank, and checks its number of cells. */
enum status table_next(struct table *table, bool *found, struct error *err);

/* Records `FILE:LINE: column "NAME" is "CELL"` and the rest, and returns STATUS_INVALID. */
enum status table_blame(const struct table *table, size_t column, struct error *err,
                        const char *format, ...) PRINTF_LIKE(4);

/* Keeps the text as a warning, unless there is one of this kind. */
void table_warn(struct table *table, enum oddity oddity, const char *text);

/* Warns if the cell, which is about to serve as a name, is not UTF-8. */
void table_check_encoding(struct table *table, struct cell cell);

#endif
