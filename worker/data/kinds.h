/* The kinds of column: how each is found, read, turned into inputs and stored. No I/O.
 *
 * A cell is read as one float, its *value*, with NaN for a gap: a number less the column's origin,
 * a category's number, or a date's seconds from the origin. That is how rows are held. */
#ifndef PSD_DATA_KINDS_H
#define PSD_DATA_KINDS_H

#include <jansson.h>
#include <stdbool.h>
#include <stddef.h>

#include "common/base/error.h"
#include "common/config/config.h"
#include "worker/data/tally.h"
#include "worker/data/values.h"
#include "worker/data/vocabulary.h"

/* Codes with up to so many values may mix numbers and words, as 1, 2 and 3+ do. */
#define KINDS_FEW_VALUES 12

enum column_kind { KIND_NUMBER, KIND_CATEGORY, KIND_DATE };

/* One column of the training table. */
struct column {
    char *name; /* NULL without a header. */
    size_t position;
    enum column_kind kind;
    double origin; /* Taken off before rounding to float32. */

    struct vocabulary categories;
    bool verbatim; /* 4.10 is not 4.1. */

    enum date_order date_order;
    bool calendar, clock; /* As in struct date. */
    double date_mean, date_deviation;
};

/* Whether its value is just its number. */
static inline bool column_is_plain(const struct column *column)
{
    return column->kind == KIND_NUMBER && column->origin == 0;
}

void column_fini(struct column *column);

/* A column for a message: its name in quotes, or its position. */
#define COLUMN_TITLE_SIZE 64
const char *column_title(const struct column *column, char title[COLUMN_TITLE_SIZE]);

/* What a column's tally amounts to. */
enum finding {
    FOUND_USABLE,
    /* The column is left out. */
    FOUND_EMPTY,
    FOUND_ROW_NUMBERS,
    FOUND_DISTINCT,
    /* The user must decide. */
    FOUND_STRAY_IN_NUMBERS,
    FOUND_STRAY_IN_DATES,
    FOUND_AMBIGUOUS_DATES,
    FOUND_BOTH_DATE_ORDERS,
    FOUND_TOO_MANY,     /* Categories, in a column under data.categorical. */
    FOUND_UNEVEN_PARTS, /* Categories, which some part took for numbers or dates. */
};

struct kind_rules {
    enum date_order date_order; /* Where the dates do not show it. */
    bool drops_row_numbers, centres;
};

/* Judges a column by all its training rows. One that comes as a category stays one. If it is
 * usable, it gets its kind and all that goes with that but its categories. */
enum finding column_judge(struct column *column, const struct tally *tally,
                          struct kind_rules rules);

/* Whether a column of this name, which may be NULL, would hold row numbers if they rose. */
bool name_suggests_row_numbers(const char *name);

/* Whether the text is a number with thousands separators, a currency, a percent sign or a bound. */
bool text_is_decorated_number(struct cell text);

/* Converts a cell of a settled column. A category that it lacks is NaN though the cell is no gap.
 * The table's format.date_order, if it has one, overrides the column's. */
enum status column_read(const struct column *column, struct table *table, const struct value *value,
                        float *out, struct error *err);

/* How many inputs a column gives, and those of a category or a date. */
size_t column_input_count(const struct column *column);
void column_encode(const struct column *column, float value, float *inputs);

/* Whether version 1 of the schema can describe it. */
bool column_fits_version_1(const struct column *column);

/* All but the categories: a new object, or NULL when out of memory; and false if it is damaged. */
json_t *column_to_json(const struct column *column);
bool column_from_json(json_t *json, size_t file_width, struct column *column);

#endif
