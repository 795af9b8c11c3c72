#include "worker/data/table.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "common/base/util.h"
#include "worker/data/foreign.h"
#include "worker/data/sample.h"

#define QUOTED_BYTES_MAX 60
/* How long a pipe may pause before the rows so far are dealt with. */
#define SAMPLE_PATIENCE_MS 100
#define ROW_PATIENCE_MS 5

static enum status blame_line(const struct table *table, struct error *err)
{
    error_prefix(err, "%s:%" PRId64, table->name, table->line);
    return STATUS_INVALID;
}

enum status table_blame(const struct table *table, size_t column, struct error *err,
                        const char *format, ...)
{
    char rest[ERROR_TEXT_MAX], where[ERROR_TEXT_MAX];
    va_list args;
    va_start(args, format);
    vsnprintf(rest, sizeof rest, format, args);
    va_end(args);
    if (table->names && *table->names[column])
        snprintf(where, sizeof where, "\"%.*s\"", QUOTED_BYTES_MAX, table->names[column]);
    else
        snprintf(where, sizeof where, "%zu (counting from 0)", column);

    struct cell cell = table->record.cells[column];
    char *text = word_decode(cell);
    error_record(err, STATUS_INVALID, "column %s is \"%.*s%s\"%s", where, QUOTED_BYTES_MAX,
                 text ? text : "", cell.size > QUOTED_BYTES_MAX ? "..." : "", rest);
    free(text);
    return blame_line(table, err);
}

static enum status refuse_row(const struct table *table, enum csv_result result, struct error *err)
{
    if (result == CSV_TOO_LONG)
        error_record(err, STATUS_INVALID,
                     "the row is longer than the limit of %d bytes, or has a quote that is never "
                     "closed",
                     DATA_LINE_MAX);
    else if (result == CSV_TOO_WIDE)
        error_record(err, STATUS_INVALID, "the row has more than the limit of %d columns",
                     DATA_COLUMNS_MAX);
    else
        error_record(err, STATUS_INVALID, "column %zu (counting from 0) %s", table->record.count,
                     result == CSV_OPEN_QUOTE
                         ? "opens a quote that is never closed; is the file truncated?"
                         : "goes on after its closing quote; inside quotes, write a quote twice");
    return blame_line(table, err);
}

void table_warn(struct table *table, enum oddity oddity, const char *text)
{
    if (!table->warnings[oddity])
        table->warnings[oddity] = strdup(text);
}

static void warn_of_line(struct table *table, enum oddity oddity, const char *text)
{
    char line[ERROR_TEXT_MAX];
    snprintf(line, sizeof line, "%.300s:%" PRId64 ": %s", table->name, table->line, text);
    table_warn(table, oddity, line);
}

void table_check_encoding(struct table *table, struct cell cell)
{
    if (!table->warnings[ODDITY_ENCODING] && word_utf8_size(cell) < cell.size)
        warn_of_line(table, ODDITY_ENCODING,
                     "the text is not UTF-8, so it is read as Windows-1252; if it is in another "
                     "encoding, name that with data.encoding or --encoding, such as windows-1251");
}

/* Whether each of the next lines that is not blank has as many delimiters as a row. */
static bool lines_look_like_rows(const struct table *table, int64_t count)
{
    size_t cells = 1;
    for (const char *at = table->lines.start; count > 0; at++) {
        if (at < table->lines.end && *at != '\n') {
            cells += *at == table->dialect.delimiter;
            continue;
        }
        bool is_blank = at > table->lines.start && at[-1] == '\n';
        if (!is_blank && (cells != table->dialect.cells || cells == 1))
            return false;
        count = at < table->lines.end ? count - 1 : 0;
        cells = 1;
    }
    return true;
}

/* Tab-separated files are often written without quoting, and hardly ever have tabs in a cell. */
static enum csv_result split_row(struct table *table)
{
    const struct lines *lines = &table->lines;
    size_t size = (size_t)(lines->end - lines->start);
    char delimiter = table->dialect.delimiter;
    struct record *record = &table->record;
    enum csv_result result = csv_split(lines->start, size, lines->final, delimiter, record);
    if (result == CSV_NEEDS_MORE || (result == CSV_OK && record->lines == 1) ||
        (delimiter != ' ' && !lines_look_like_rows(table, result == CSV_OK ? record->lines : 1)))
        return result;
    if (delimiter != '\t' || table->options.first_rules) {
        warn_of_line(table, ODDITY_STRAY_QUOTE,
                     "a quote joins this line and those below into one row, though each looks like "
                     "a row of its own; if the quote is a stray one, remove it");
        return result;
    }
    enum csv_result literal = csv_split_line(lines->start, size, lines->final, delimiter, record);
    if (literal == CSV_OK)
        warn_of_line(table, ODDITY_STRAY_QUOTE,
                     "a stray quote opens a cell; it is read as text, and the line as one row");
    table->departs = true;
    return literal;
}

/* Delimiters alone, or "", as opposed to a blank line. */
static bool is_empty_row(const struct table *table)
{
    const struct record *record = &table->record;
    return (record->count == table->dialect.width || record->count == table->dialect.cells) &&
           (record->count > 1 || memchr(table->lines.start, '"', record->size));
}

static enum status read_record(struct table *table, bool *found, struct error *err)
{
    struct lines *lines = &table->lines;
    *found = false;
    while (!*found && (lines->start < lines->end || !lines->final)) {
        table->line = table->next_line;
        enum csv_result result = split_row(table);
        if (result == CSV_NEEDS_MORE) {
            if (table->hurried && input_stalls(lines->input, ROW_PATIENCE_MS))
                return STATUS_OK;
            if (lines_fill(lines, err))
                return err->status;
            continue;
        }
        if (result != CSV_OK)
            return refuse_row(table, result, err);
        *found =
            table->record.filled > 0 || (table->options.keeps_empty_rows && is_empty_row(table));
        lines->start += table->record.size;
        table->next_line += table->record.lines;
        table->ends_abruptly = *found && lines->start[-1] != '\n';
    }
    return STATUS_OK;
}

/* As when files were joined with cat. */
static bool repeats_header(const struct table *table)
{
    const struct record *record = &table->record;
    size_t width = table->dialect.width, lacking = table->dialect.short_header;
    if (!table->last_name || record->filled + lacking != width ||
        !cell_equals(record->cells[record->filled - 1], table->last_name))
        return false;
    bool same = true;
    for (size_t i = 0; same && i < record->filled; i++) {
        char *name = word_normalise(record->cells[i]);
        same = name && strcmp(name, table->names[i + lacking]) == 0;
        free(name);
    }
    return same;
}

static bool begins_with_totals(const struct record *record)
{
    static const char *const words[] = {"total", "totals", "total:", "sum", "grand total"};
    struct cell cell = record->cells[0];
    for (size_t i = 0; cell.size && *cell.text > '9' && i < COUNT_OF(words); i++)
        if (cell.size == strlen(words[i]) && strncasecmp(cell.text, words[i], cell.size) == 0)
            return true;
    return false;
}

/* Rows that a spreadsheet adds below a table look like any others. `last_line` is the row before's.
 */
static void note_additions(struct table *table, bool found, int64_t last_line)
{
    if (found && table->record.filled == 0) {
        warn_of_line(table, ODDITY_EMPTY_ROW,
                     "the row has only empty cells; like any other, it gets a row of output");
    } else if (found && begins_with_totals(&table->record)) {
        table->totals_rows++;
        table->totals_line = table->line;
    } else if (!found && table->lines.final && table->totals_rows == 1 &&
               table->totals_line == last_line) {
        table->line = last_line;
        warn_of_line(table, ODDITY_TOTALS,
                     "the last row looks like totals, but is read as data; remove it if it is not");
    }
}

enum status table_next(struct table *table, bool *found, struct error *err)
{
    bool ended_abruptly = table->ends_abruptly;
    int64_t last_line = table->line, next_line = table->next_line;
    table->misshapen = false;
    for (;;) {
        if (read_record(table, found, err))
            return err->status;
        if (!*found || !repeats_header(table))
            break;
        warn_of_line(table, ODDITY_REPEATED_HEADER,
                     "the header comes again; such lines are skipped");
        table->departs = true;
    }
    note_additions(table, *found, last_line);
    if (*found && table->options.keeps_empty_rows && table->dialect.cells == 1 &&
        table->line > MAX_OF(next_line, table->dialect.line))
        warn_of_line(
            table, ODDITY_BLANK_LINE,
            "the blank line above is no row, and gets no output; write a gap as \"\" or NA");
    table->ends_abruptly |= ended_abruptly;
    const struct record *record = &table->record;
    size_t width = table->dialect.width;
    if (!*found || record->count == width ||
        (record->count == table->dialect.cells && record->filled <= width))
        return STATUS_OK;

    table->misshapen = true;
    const char *advice = "";
    if (record->count < width && table->ends_abruptly)
        advice = "; is the file truncated?";
    else if (record->count < width && table->line == table->dialect.line)
        advice = "; a header must name every column, and a title without a header below it needs "
                 "data.skip_rows or --skip-rows";
    else if (record->count == 1)
        advice = "; remove any text that is not part of the table";
    else if (record->count > width)
        advice = "; a cell that holds the delimiter needs quotes";
    error_record(err, STATUS_INVALID, "the row has %zu cell%s, but the table has %zu columns%s",
                 record->count, record->count == 1 ? "" : "s", width, advice);
    return blame_line(table, err);
}

static bool index_name(json_t *index, const char *name, size_t column)
{
    json_int_t number = json_object_get(index, name) ? TABLE_SHARED_NAME : (json_int_t)column;
    return json_object_set_new_nocheck(index, name, json_integer(number)) == 0;
}

static enum status read_header(struct table *table, struct error *err)
{
    bool found;
    if (read_record(table, &found, err))
        return err->status;
    struct cell *cells = table->record.cells;
    size_t width = table->dialect.width;
    if (table->record.count + table->dialect.short_header < width) {
        error_record(err, STATUS_INVALID, "the header has %zu cells, but the table has %zu columns",
                     table->record.count, width);
        return blame_line(table, err);
    }
    if (table->dialect.short_header) {
        memmove(cells + 1, cells, (width - 1) * sizeof *cells);
        cells[0].size = 0;
    }
    struct cell last = cells[width - 1];
    if (width > 1 && !cell_is_number(last) && !table->options.first_rules &&
        !(table->last_name = strndup(last.text, last.size)))
        return error_no_memory(err);
    if (cells[0].size > 2 && memcmp(cells[0].text, "# ", 2) == 0) /* As numpy.savetxt writes it. */
        cells[0] = (struct cell){cells[0].text + 2, cells[0].size - 2};

    table->by_name = json_object();
    table->by_key = json_object();
    char **names = calloc(width + 1, sizeof *names);
    table->names = names;
    for (size_t i = 0; i < table->dialect.width; i++) {
        if (cells[i].size > DATA_NAME_MAX) {
            error_record(err, STATUS_INVALID,
                         "the name of column %zu (counting from 0) is over the limit of %d bytes",
                         i, DATA_NAME_MAX);
            return blame_line(table, err);
        }
        table_check_encoding(table, cells[i]);
        char *key = word_key(cells[i]);
        bool ok = names && key && (names[i] = word_normalise(cells[i])) &&
                  index_name(table->by_name, names[i], i) && index_name(table->by_key, key, i);
        free(key);
        if (!ok)
            return error_no_memory(err);
    }
    return STATUS_OK;
}

static bool holds_sample(const struct lines *lines)
{
    size_t rows = 0;
    for (const char *at = lines->start + 1; at < lines->end && rows < DIALECT_SAMPLE_ROWS; at++)
        rows += *at == '\n' && at[-1] != '\n';
    return rows == DIALECT_SAMPLE_ROWS || lines->final || lines->end - lines->start > DATA_LINE_MAX;
}

static enum status skip_lines(struct table *table, struct error *err)
{
    struct lines *lines = &table->lines;
    for (int64_t left = table->options.format.skip_rows; left > 0;) {
        char *line_end = memchr(lines->start, '\n', (size_t)(lines->end - lines->start));
        lines->start = line_end ? line_end + 1 : lines->end;
        left -= line_end != NULL;
        if (!line_end && lines->final)
            return error_set(err, STATUS_INVALID, "%s has fewer lines than the %" PRId64 " to skip",
                             table->name, table->options.format.skip_rows);
        if (!line_end && lines_fill(lines, err))
            return err->status;
    }
    return STATUS_OK;
}

static enum status detect(struct table *table, struct error *err)
{
    const struct table_options *options = &table->options;
    struct lines *lines = &table->lines;
    const char *delimiter = options->format.delimiter;
    struct dialect_clues clues = {(char)(delimiter ? config_delimiter(delimiter) : 0),
                                  options->likely_delimiter, options->format.header,
                                  options->expected};
    for (;;) {
        bool enough = holds_sample(lines);
        struct cell text = {lines->start, (size_t)(lines->end - lines->start)};
        if (enough || (options->prompt_width && input_stalls(lines->input, SAMPLE_PATIENCE_MS))) {
            if ((!options->format.skip_rows && !delimiter &&
                 foreign_refuse_text(table->name, text, err)) ||
                dialect_detect(text.text, text.size, lines->final, &clues, &table->record,
                               &table->dialect, err))
                return err->status;
            /* Alone, a line could be a title, or a header whose delimiter is in doubt. */
            const struct dialect *dialect = &table->dialect;
            bool has_values =
                dialect->rows > dialect->title_rows + (dialect->header != HEADER_ABSENT);
            if (enough || (has_values && dialect->width >= options->prompt_width))
                return STATUS_OK;
        }
        if (lines_fill(lines, err))
            return err->status;
    }
}

enum status table_init(struct table *table, struct input *input,
                       const struct table_options *options, struct error *err)
{
    *table = (struct table){.name = input->name, .options = *options};
    const struct names *gaps = &options->format.missing_values;
    for (size_t i = 0; i < gaps->count; i++)
        table->number_is_gap |= cell_is_number(word_cell(gaps->items[i]));
    if (!record_init(&table->record))
        return error_no_memory(err);
    if (lines_init(&table->lines, input, options->format.encoding, err) || skip_lines(table, err) ||
        detect(table, err))
        return err->status;

    struct dialect *dialect = &table->dialect;
    table->line = table->next_line = 1 + options->format.skip_rows;
    dialect->line += options->format.skip_rows;
    if (dialect->header == HEADER_ABSENT && dialect->has_bare_title)
        warn_of_line(table, ODDITY_TITLE, "a line of one cell is taken for a title, and skipped");
    if (dialect->header != HEADER_ABSENT || dialect->title_rows) { /* Else empty rows may count. */
        table->lines.start += dialect->offset;
        table->line = table->next_line = dialect->line;
    }

    if (table->dialect.width == 0) {
        bool found;
        if (read_record(table, &found, err)) /* No row could be cut, and this says why. */
            return err->status;
        return error_set(err, STATUS_INVALID, "%s has only blank rows at its start", table->name);
    }
    if (table->dialect.header == HEADER_UNCLEAR) {
        error_record(err, STATUS_INVALID,
                     "the first row is rising numbers, which could be column names or "
                     "values; say which with data.header or --header, true or false");
        return blame_line(table, err);
    }
    return table->dialect.header == HEADER_PRESENT ? read_header(table, err) : STATUS_OK;
}

void table_fini(struct table *table)
{
    for (size_t i = 0; table->names && i < table->dialect.width; i++)
        free(table->names[i]);
    free(table->names);
    for (int i = 0; i < ODDITY_COUNT; i++)
        free(table->warnings[i]);
    free(table->last_name);
    free(table->scratch);
    json_decref(table->by_name);
    json_decref(table->by_key);
    record_fini(&table->record);
    lines_fini(&table->lines);
    *table = (struct table){0};
}
