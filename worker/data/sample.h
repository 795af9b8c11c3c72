/* A table's first rows, cut by the delimiter that suits them best. No I/O. */
#ifndef PSD_DATA_SAMPLE_H
#define PSD_DATA_SAMPLE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "worker/data/dialect.h"

struct row {
    struct cell *cells; /* Their text follows them, in the same allocation. */
    size_t count, filled;
    size_t offset;
    int64_t line;
    bool after_blank, is_comment, opens_with_quote;
};

/* The first rows that are not blank, as one delimiter cuts them. */
struct sample {
    char delimiter;
    struct row rows[DIALECT_SAMPLE_ROWS];
    size_t count;
    size_t cells, usual_rows; /* The commonest number of cells, and how many rows have it. */
    size_t numbers;           /* In those rows. */
    size_t packed;            /* Their cells that are several numbers with spaces between. */
    size_t width;             /* Up to the last column with any content in those rows. */
    bool too_wide;            /* A row is over the limit, which is the error to give. */
    bool *numeric;            /* By column. */
    size_t numeric_count;
};

/* False when out of memory. Call sample_fini either way. */
bool sample_init(struct sample *sample, const char *text, size_t size, bool final,
                 const struct dialect_clues *clues, struct record *record);
void sample_fini(struct sample *sample);

/* Whether the row has the table's columns, with or without the empty ones at the right. */
bool sample_fits(const struct sample *sample, const struct row *row);

bool cell_is_number(struct cell cell);

/* Whether the cell's word_key is in `expected`, which may be NULL. */
bool cell_is_expected(struct cell cell, const struct vocabulary *expected);

#endif
