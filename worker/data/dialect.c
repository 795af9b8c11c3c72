#include "worker/data/dialect.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "common/base/util.h"
#include "worker/data/number.h"
#include "worker/data/spelling.h"

#define NONE SIZE_MAX
#define RISING_NAMES_MIN 10 /* Fewer values could rise by chance. */

/* The first wins a tie: a comma is far likelier inside a cell than the others are. */
static const char delimiters[] = "\t;,|";

struct row {
    struct cell *cells; /* Their text follows them, in the same allocation. */
    size_t count, filled;
    size_t offset;
    int64_t line;
    bool after_blank, is_comment;
};

/* The first rows that are not blank, as one delimiter cuts them. */
struct sample {
    char delimiter;
    struct row rows[DIALECT_SAMPLE_ROWS];
    size_t count;
    size_t cells, usual_rows; /* The commonest number of cells, and how many rows have it. */
    size_t numbers;           /* In those rows. */
    size_t width;             /* Up to the last column with any content in those rows. */
    bool too_wide;            /* A row is over the limit, which is the error to give. */
    bool *numeric;            /* By column. */
    size_t numeric_count;
};

/* What a row holds. Words and numbers count only in numeric columns. */
struct traits {
    size_t filled, words, numbers, expected;
    bool rising;  /* Each number is above the last, as wavelengths are. */
    bool regular; /* They are also whole and rise in equal steps, as years do. */
    float first, last, step;
};

static void sample_fini(struct sample *sample)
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

static bool is_number(struct cell cell)
{
    struct number number;
    return number_parse(cell.text, cell.size, &number);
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
        for (size_t column = 0; column < row->count; column++)
            sample->numbers += is_number(row->cells[column]);
    }
}

static bool beats(const struct sample *a, const struct sample *b)
{
    if (a->usual_rows != b->usual_rows)
        return a->usual_rows > b->usual_rows;
    return a->too_wide != b->too_wide ? a->too_wide : a->numbers > b->numbers;
}

/* Whether the row has the table's columns, with or without the empty ones at the right. */
static bool fits(const struct sample *sample, const struct row *row)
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
            if (fits(sample, row) && !cell_is_gap(row->cells[column]))
                ++*(is_number(row->cells[column]) ? &numbers : &words);
        }
        sample->numeric[column] = numbers > words;
        sample->numeric_count += sample->numeric[column];
    }
    return true;
}

static bool is_expected(struct cell cell, const struct vocabulary *expected)
{
    char *key = expected && expected->count ? word_key(cell) : NULL;
    bool found = key && vocabulary_find(expected, key) != VOCABULARY_ABSENT;
    free(key);
    return found;
}

static struct traits examine(const struct sample *sample, size_t index,
                             const struct vocabulary *expected)
{
    const struct row *row = &sample->rows[index];
    struct traits traits = {.rising = true, .regular = true};
    if (!fits(sample, row))
        return (struct traits){0};
    for (size_t column = 0; column < sample->width; column++) {
        struct cell cell = row->cells[column];
        struct number number;
        traits.filled += cell.size > 0;
        traits.expected += is_expected(cell, expected);
        if (!sample->numeric[column] || cell_is_gap(cell))
            continue;
        if (!number_parse(cell.text, cell.size, &number)) {
            traits.words++;
            continue;
        }
        if (traits.numbers == 0)
            traits.first = number.value;
        if (traits.numbers == 1)
            traits.step = number.value - traits.first;
        traits.regular &=
            !number.mark && number.value == traits.first + traits.step * (float)traits.numbers;
        traits.rising &= traits.numbers == 0 || number.value > traits.last;
        traits.last = number.value;
        traits.numbers++;
    }
    traits.regular &= traits.numbers >= 3 && traits.step > 0;
    return traits;
}

/* Whether a cell of the row comes again further down its column, as a name would not. */
static bool recurs(const struct sample *sample, size_t index)
{
    const struct cell *cells = sample->rows[index].cells;
    for (size_t i = index + 1; i < sample->count; i++) {
        const struct row *row = &sample->rows[i];
        for (size_t column = 0; fits(sample, row) && column < sample->width; column++)
            if (cells[column].size && cells[column].size == row->cells[column].size &&
                memcmp(cells[column].text, row->cells[column].text, cells[column].size) == 0)
                return true;
    }
    return false;
}

/* Whether some column holds a fraction in most rows below `index`. */
static bool fractions_follow(const struct sample *sample, size_t index)
{
    for (size_t column = 0; column < sample->width; column++) {
        size_t fractions = 0;
        for (size_t i = index + 1; i < sample->count; i++) {
            const struct row *row = &sample->rows[i];
            struct number number;
            fractions += fits(sample, row) &&
                         number_parse(row->cells[column].text, row->cells[column].size, &number) &&
                         number.value != truncf(number.value);
        }
        if (fractions >= 3 && 4 * fractions > 3 * (sample->count - index - 1))
            return true;
    }
    return false;
}

/* Whether a row that fits reads as column names. */
static enum header judge(const struct sample *sample, size_t index, const struct traits *traits,
                         const struct vocabulary *expected)
{
    bool as_expected = expected && traits->expected && traits->expected >= expected->count;
    if (traits->words)
        return traits->expected || traits->words > traits->numbers || traits->regular
                   ? HEADER_PRESENT
                   : HEADER_ABSENT;
    if (as_expected && (traits->expected > 1 || !recurs(sample, index)))
        return HEADER_PRESENT;
    if (sample->numeric_count == 0) {
        bool plausible = expected && (traits->expected || !expected->count);
        return plausible && !recurs(sample, index) ? HEADER_PRESENT : HEADER_ABSENT;
    }

    if (!traits->rising || index + 1 == sample->count || examine(sample, index + 1, NULL).rising)
        return HEADER_ABSENT;
    if (!traits->regular)
        return traits->numbers >= RISING_NAMES_MIN ? HEADER_UNCLEAR : HEADER_ABSENT;
    bool fractions = fractions_follow(sample, index);
    if (fractions && traits->first == 0 && traits->step == 1) /* As pandas numbers its columns. */
        return HEADER_PRESENT;
    return fractions || traits->numbers > 3 ? HEADER_UNCLEAR : HEADER_ABSENT;
}

/* Of the rows above the first values, the header has the most expected names, or else the most
 * cells. Among equals it is the first, unless a blank row sets a later one apart. */
static size_t find_header(const struct sample *sample, const struct vocabulary *expected,
                          enum header *header)
{
    size_t best = NONE;
    struct traits best_traits = {0};
    *header = HEADER_ABSENT;
    for (size_t i = 0; i < sample->count; i++) {
        struct traits traits = examine(sample, i, expected);
        if (2 * traits.filled <= sample->width && !(traits.filled && traits.expected))
            continue;
        enum header verdict = judge(sample, i, &traits, expected);
        if (verdict == HEADER_UNCLEAR && best == NONE) {
            *header = verdict;
            return i;
        }
        bool short_so_far = MAX_OF(traits.filled, best_traits.filled) < sample->width;
        if (verdict == HEADER_ABSENT && short_so_far && traits.filled == 2 && traits.numbers == 1)
            continue; /* A title's detail, such as "Rows,150". */
        if (verdict != HEADER_PRESENT || (best != NONE && !traits.words && !traits.expected))
            break;
        if (traits.expected != best_traits.expected
                ? traits.expected > best_traits.expected
                : traits.filled + sample->rows[i].after_blank > best_traits.filled) {
            best = i;
            best_traits = traits;
            *header = HEADER_PRESENT;
        }
    }
    return best;
}

static void conclude(const struct sample *sample, const struct vocabulary *expected,
                     struct dialect *dialect)
{
    *dialect = (struct dialect){
        .delimiter = sample->delimiter, .cells = sample->cells, .width = sample->width, .line = 1};
    if (sample->count == 0)
        return;
    size_t first = find_header(sample, expected, &dialect->header);
    if (first == NONE) {
        first = 0;
        while (first + 1 < sample->count && sample->rows[first].is_comment &&
               sample->rows[first].filled < sample->width)
            first++;
    } else {
        dialect->width = MAX_OF(dialect->width, sample->rows[first].filled);
    }
    dialect->title_rows = first;
    dialect->offset = sample->rows[first].offset;
    dialect->line = sample->rows[first].line;
}

enum status dialect_detect(const char *text, size_t size, bool final,
                           const struct vocabulary *expected, struct record *record,
                           struct dialect *dialect, struct error *err)
{
    struct sample samples[sizeof delimiters - 1] = {0};
    struct sample *best = &samples[0];
    bool ok = true;
    for (size_t i = 0; ok && i < COUNT_OF(samples); i++) {
        samples[i].delimiter = delimiters[i];
        ok = sample_read(&samples[i], text, size, final, record);
        sample_measure(&samples[i]);
        if (beats(&samples[i], best))
            best = &samples[i];
    }
    ok = ok && find_numeric_columns(best);
    if (ok)
        conclude(best, expected, dialect);
    for (size_t i = 0; i < COUNT_OF(samples); i++)
        sample_fini(&samples[i]);
    return ok ? STATUS_OK : error_no_memory(err);
}
