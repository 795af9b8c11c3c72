#include "worker/data/sample.h"

#include <stdlib.h>
#include <string.h>

#include "common/base/util.h"
#include "worker/data/number.h"
#include "worker/data/spelling.h"

/* The first wins a tie: a comma is far likelier inside a cell than the others are. */
#define DELIMITERS "\t;,|"

void sample_fini(struct sample *sample)
{
    for (size_t i = 0; i < sample->count; i++)
        free(sample->rows[i].cells);
    free(sample->numeric);
}

static bool copy_cells(struct row *row, const struct record *record)
{
    row->cells = malloc(record->count * sizeof *row->cells + record->size);
    if (!row->cells)
        return false;
    row->count = record->count;
    row->filled = record->filled;
    char *to = (char *)(row->cells + row->count);
    for (size_t i = 0; i < row->count; i++) {
        struct cell cell = record->cells[i];
        row->cells[i] = (struct cell){memcpy(to, cell.text, cell.size), cell.size};
        to += cell.size;
    }
    return true;
}

/* A line that cannot be cut becomes a row of no cells: it may be a title. */
static bool sample_read(struct sample *sample, const char *text, size_t size, bool final,
                        struct record *record)
{
    struct row row = {.line = 1};
    while (row.offset < size && sample->count < DIALECT_SAMPLE_ROWS) {
        const char *start = text + row.offset;
        size_t left = size - row.offset;
        enum csv_result result = csv_split(start, left, final, sample->delimiter, record);
        if (result == CSV_NEEDS_MORE && sample->count)
            break;
        sample->too_wide |= result == CSV_TOO_WIDE;
        bool blank = result == CSV_OK && record->filled == 0;
        if (!blank) {
            row.is_comment = *start == '#' || (left >= 4 && memcmp(start, "sep=", 4) == 0);
            row.opens_with_quote = *start == '"';
            sample->rows[sample->count++] = row;
            if (result == CSV_OK && !copy_cells(&sample->rows[sample->count - 1], record))
                return false;
        }
        if (result != CSV_OK) {
            const char *line_end = memchr(start, '\n', left);
            record->size = line_end ? (size_t)(line_end - start) + 1 : left;
            record->lines = 1;
        }
        row.after_blank = blank;
        row.offset += record->size;
        row.line += record->lines;
    }
    return true;
}

bool cell_is_number(struct cell cell)
{
    struct number number;
    return number_parse(cell.text, cell.size, &number);
}

static bool is_packed(struct cell cell)
{
    size_t numbers = 0;
    for (size_t start = 0, end; start < cell.size; start = end + 1) {
        for (end = start; end < cell.size && cell.text[end] != ' ';)
            end++;
        struct cell piece = {cell.text + start, end - start};
        if (cell_is_number(piece))
            numbers++;
        else if (!cell_is_gap(piece))
            return false;
    }
    return numbers > 1;
}

static void sample_measure(struct sample *sample)
{
    sample->cells = sample->count > 0;
    for (size_t i = 0; i < sample->count; i++) {
        size_t cells = sample->rows[i].count, alike = 0;
        for (size_t j = 0; j < sample->count; j++)
            alike += sample->rows[j].count == cells && sample->rows[j].filled > 0;
        bool better =
            alike > sample->usual_rows || (alike == sample->usual_rows && cells > sample->cells);
        if (cells > 1 && better) {
            sample->cells = cells;
            sample->usual_rows = alike;
        }
    }
    for (size_t i = 0; i < sample->count; i++) {
        const struct row *row = &sample->rows[i];
        if (row->count != sample->cells)
            continue;
        sample->width = MAX_OF(sample->width, row->filled);
        for (size_t column = 0; column < row->count; column++) {
            sample->numbers += cell_is_number(row->cells[column]);
            sample->packed += is_packed(row->cells[column]);
        }
    }
}

static bool beats(const struct sample *a, const struct sample *b)
{
    if (a->usual_rows != b->usual_rows)
        return a->usual_rows > b->usual_rows;
    return a->too_wide != b->too_wide ? a->too_wide : a->numbers > b->numbers;
}

bool sample_fits(const struct sample *sample, const struct row *row)
{
    return row->count >= MAX_OF(sample->width, 1) && row->filled <= sample->cells;
}

/* Judges by the later half of the rows, to keep clear of titles and the header. */
static bool find_numeric_columns(struct sample *sample)
{
    sample->numeric = calloc(sample->width + 1, sizeof *sample->numeric);
    if (!sample->numeric)
        return false;
    for (size_t column = 0; column < sample->width; column++) {
        size_t numbers = 0, words = 0;
        for (size_t i = sample->count / 2; i < sample->count; i++) {
            const struct row *row = &sample->rows[i];
            if (sample_fits(sample, row) && !cell_is_gap(row->cells[column]))
                ++*(cell_is_number(row->cells[column]) ? &numbers : &words);
        }
        sample->numeric[column] = numbers > words;
        sample->numeric_count += sample->numeric[column];
    }
    return true;
}

bool cell_is_expected(struct cell cell, const struct vocabulary *expected)
{
    char *key = expected && expected->count ? word_key(cell) : NULL;
    bool found = key && vocabulary_find(expected, key) != VOCABULARY_ABSENT;
    free(key);
    return found;
}

/* Any text has spaces, so they separate only where the best of the other delimiters fails. */
static bool spaces_beat(const struct sample *spaced, const struct sample *other,
                        const struct vocabulary *expected)
{
    if (spaced->usual_rows == 0 || spaced->usual_rows < other->usual_rows)
        return spaced->too_wide && other->usual_rows == 0;
    bool all_alike = spaced->usual_rows == spaced->count;
    if (2 * other->usual_rows < other->count) {
        bool one_column =
            other->rows[0].count == 1 && cell_is_expected(other->rows[0].cells[0], expected);
        return !one_column && 2 * spaced->usual_rows > spaced->count &&
               (spaced->numbers + 1 >= spaced->usual_rows || (all_alike && spaced->cells > 2));
    }
    if (other->delimiter == '\t' && all_alike && other->usual_rows < other->count)
        return true;
    return other->packed >= other->numbers && 2 * other->packed > other->usual_rows &&
           spaced->numbers > other->numbers;
}

bool sample_init(struct sample *sample, const char *text, size_t size, bool final,
                 const struct dialect_clues *clues, struct record *record)
{
    char candidates[] = "?" DELIMITERS " ";
    candidates[0] = (char)(clues->delimiter ? clues->delimiter : clues->likely_delimiter);
    size_t first = !candidates[0], end = clues->delimiter ? 1 : sizeof candidates - 1;
    struct sample samples[sizeof candidates - 1] = {0}, *best = &samples[first];
    bool ok = true;
    for (size_t i = first; ok && i < end; i++) {
        struct sample *tried = &samples[i];
        tried->delimiter = candidates[i];
        ok = sample_read(tried, text, size, final, record);
        sample_measure(tried);
        if (tried->delimiter == ' ' ? spaces_beat(tried, best, clues->expected)
                                    : beats(tried, best))
            best = tried;
    }
    for (size_t i = first; i < end; i++)
        if (&samples[i] != best)
            sample_fini(&samples[i]);
    *sample = *best;
    return ok && find_numeric_columns(sample);
}
