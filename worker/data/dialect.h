/* Works out from a table's first rows how it is written. No I/O. A wrong guess must end in an error
 * from the rows' checks, never in other numbers: so rows of several cells are skipped only above a
 * header. */
#ifndef PSD_DATA_DIALECT_H
#define PSD_DATA_DIALECT_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "common/base/error.h"
#include "common/config/config.h"
#include "worker/data/csv.h"
#include "worker/data/vocabulary.h"

#define DIALECT_SAMPLE_ROWS 100

enum header {
    HEADER_ABSENT,
    HEADER_PRESENT,
    HEADER_UNCLEAR, /* The first row could be names, such as years, or values. */
};

struct dialect {
    char delimiter;
    enum header header;
    size_t offset;           /* Of the header, or else of the first row. */
    int64_t line;            /* Likewise, from 1. */
    size_t rows, title_rows; /* In the sample. */
    bool has_bare_title;     /* One is no comment, and has no header below it. */
    bool short_header;       /* It lacks a name for the first column, as R writes it. */
    size_t cells;            /* In a usual row; 0 if there is no row. */
    size_t width;            /* The same without empty columns at the right. */
};

/* What is known beforehand. */
struct dialect_clues {
    char delimiter, likely_delimiter; /* Or 0. */
    enum header_key header;
    /* The word_key of column names that a header would have. It is empty if nothing is known, and
     * NULL if a header is unlikely. */
    const struct vocabulary *expected;
};

/* `record` is scratch. */
enum status dialect_detect(const char *text, size_t size, bool final,
                           const struct dialect_clues *clues, struct record *record,
                           struct dialect *dialect, struct error *err);

#endif
