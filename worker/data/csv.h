/* Cuts delimited text into rows and cells. No I/O. Lines end in "\n" alone. */
#ifndef PSD_DATA_CSV_H
#define PSD_DATA_CSV_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* A row's text must be followed by so many readable bytes if its cells go to number_parse_plain. */
#define CELL_PADDING 8

/* Without its quotes and the spaces round it. Not terminated. */
struct cell {
    const char *text;
    size_t size;
};

/* The cells point into the text or into the record, and last until either changes. */
struct record {
    struct cell *cells;
    size_t count;
    size_t filled; /* Up to the last cell that is not empty; 0 for a blank row. */
    size_t size;   /* Bytes of text, with the line end. */
    int64_t lines; /* Above 1 if a quoted cell holds line ends. */
    uint32_t *ends;
    char *unquoted;
};

enum csv_result {
    CSV_OK,
    CSV_NEEDS_MORE,
    /* After these, record->count is the number of the cell at fault. */
    CSV_OPEN_QUOTE,
    CSV_TEXT_AFTER_QUOTE,
    CSV_TOO_LONG,
    CSV_TOO_WIDE,
};

/* False when out of memory. Call record_fini either way. */
bool record_init(struct record *record);
void record_fini(struct record *record);

/* Reads the row that `text` begins with. `final` says that no more text will come. A quote is
 * special only where a cell begins. The delimiter ' ' stands for any run of spaces and tabs. */
enum csv_result csv_split(const char *text, size_t size, bool final, char delimiter,
                          struct record *record);

/* Reads one line, in which quotes are ordinary text. */
enum csv_result csv_split_line(const char *text, size_t size, bool final, char delimiter,
                               struct record *record);

bool cell_equals(struct cell cell, const char *text);

/* The usual spellings of a missing value, "" among them. Ends with NULL. */
extern const char *const usual_gaps[];

/* Whether the cell is one of those. */
bool cell_is_gap(struct cell cell);

#endif
