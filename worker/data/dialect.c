#include "worker/data/dialect.h"

#include <math.h>
#include <string.h>

#include "common/base/util.h"
#include "worker/data/number.h"
#include "worker/data/sample.h"

#define ROWS_A_HEADER_MIN 10
#define NONE SIZE_MAX
#define RISING_NAMES_MIN 10 /* Fewer values could rise by chance. */

/* What a row holds. Words and numbers count only in numeric columns. */
struct traits {
    size_t filled, words, numbers, expected;
    bool rising;  /* Each number is above the last, as wavelengths are. */
    bool regular; /* They are also whole and rise in equal steps, as years do. */
    float first, last, step;
};

static struct traits examine(const struct sample *sample, size_t index,
                             const struct vocabulary *expected)
{
    const struct row *row = &sample->rows[index];
    struct traits traits = {.rising = true, .regular = true};
    if (!sample_fits(sample, row))
        return (struct traits){0};
    for (size_t column = 0; column < sample->width; column++) {
        struct cell cell = row->cells[column];
        struct number number;
        traits.filled += cell.size > 0;
        traits.expected += cell_is_expected(cell, expected);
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

/* Whether a cell of the row comes again further down its column, as a name would not. The whole row
 * may, now and then: so does a header when files are joined. */
static bool recurs(const struct sample *sample, size_t index)
{
    const struct cell *cells = sample->rows[index].cells;
    size_t copies = 0;
    for (size_t i = index + 1; i < sample->count; i++) {
        const struct row *row = &sample->rows[i];
        size_t filled = 0, alike = 0;
        for (size_t column = 0; sample_fits(sample, row) && column < sample->width; column++) {
            filled += cells[column].size > 0;
            alike += cells[column].size && cells[column].size == row->cells[column].size &&
                     memcmp(cells[column].text, row->cells[column].text, cells[column].size) == 0;
        }
        if (alike && (alike < filled || filled == 1))
            return true;
        copies += alike > 0;
    }
    return copies * ROWS_A_HEADER_MIN > sample->count;
}

/* Whether some column holds a fraction in most rows below `index`. */
static bool fractions_follow(const struct sample *sample, size_t index)
{
    for (size_t column = 0; column < sample->width; column++) {
        size_t fractions = 0;
        for (size_t i = index + 1; i < sample->count; i++) {
            const struct row *row = &sample->rows[i];
            struct number number;
            fractions += sample_fits(sample, row) &&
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
    if (fractions && traits->step == 1 && traits->numbers >= RISING_NAMES_MIN) /* Years. */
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

/* R quotes the names of its rows; unquoted, they still count up or are words. No two are alike. */
static bool names_rows(const struct sample *sample, size_t first)
{
    struct number last = {.value = -1}, number;
    for (size_t i = first; i < sample->count; i++) {
        const struct row *row = &sample->rows[i];
        if (row->count != sample->cells)
            return false;
        struct cell cell = row->cells[0];
        if (!row->opens_with_quote && number_parse(cell.text, cell.size, &number)) {
            if (number.mark || number.value <= last.value)
                return false;
            last = number;
        }
        for (size_t j = first; j < i; j++)
            if (sample->rows[j].cells[0].size == cell.size &&
                memcmp(sample->rows[j].cells[0].text, cell.text, cell.size) == 0)
                return false;
    }
    return true;
}

static bool has_short_header(const struct sample *sample, const struct dialect_clues *clues)
{
    const struct row *row = &sample->rows[0];
    if (sample->count < 2 || row->is_comment || row->count < 2 ||
        row->filled + 1 != sample->width || sample->cells != sample->width ||
        row->count != row->filled)
        return false;
    size_t numbers = 0, expected = 0;
    for (size_t i = 0; i < row->count; i++) {
        numbers += cell_is_number(row->cells[i]);
        expected += cell_is_expected(row->cells[i], clues->expected);
    }
    bool plausible = clues->header == HEADER_TRUE || expected ||
                     (!numbers && clues->expected && !clues->expected->count);
    return plausible && names_rows(sample, 1);
}

/* A comment, or a lone cell of text where no row of values could have lost all the others. */
static bool is_title(const struct sample *sample, const struct row *row)
{
    if (row->is_comment)
        return row->filled < sample->width ||
               (sample->delimiter == ' ' && row->count > sample->cells);
    return row->count == 1 && sample->width > 2 && !cell_is_number(row->cells[0]);
}

static void conclude(const struct sample *sample, const struct dialect_clues *clues,
                     struct dialect *dialect)
{
    *dialect = (struct dialect){.delimiter = sample->delimiter,
                                .cells = sample->cells,
                                .width = sample->width,
                                .rows = sample->count,
                                .line = 1};
    if (sample->count == 0)
        return;
    size_t first = clues->header == HEADER_FALSE
                       ? NONE
                       : find_header(sample, clues->expected, &dialect->header);
    if (first != NONE) {
        dialect->width = MAX_OF(dialect->width, sample->rows[first].filled);
    } else if (clues->header != HEADER_FALSE && has_short_header(sample, clues)) {
        first = 0;
        dialect->header = HEADER_PRESENT;
        dialect->short_header = true;
    } else {
        for (first = 0; first + 1 < sample->count && is_title(sample, &sample->rows[first]);
             first++)
            dialect->has_bare_title |= !sample->rows[first].is_comment;
    }
    if (clues->header == HEADER_TRUE)
        dialect->header = HEADER_PRESENT;
    dialect->title_rows = first;
    dialect->offset = sample->rows[first].offset;
    dialect->line = sample->rows[first].line;
}

enum status dialect_detect(const char *text, size_t size, bool final,
                           const struct dialect_clues *clues, struct record *record,
                           struct dialect *dialect, struct error *err)
{
    struct sample sample;
    bool ok = sample_init(&sample, text, size, final, clues, record);
    if (ok)
        conclude(&sample, clues, dialect);
    sample_fini(&sample);
    return ok ? STATUS_OK : error_no_memory(err);
}
