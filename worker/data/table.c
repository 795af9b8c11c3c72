#include "worker/data/table.h"

#include <inttypes.h>
#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/base/text.h"
#include "common/base/util.h"
#include "worker/data/number.h"

#define QUOTED_BYTES_MAX 60
#define LISTED_NAMES_MAX 12
#define SHARED (-1)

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

static enum status read_record(struct table *table, bool *found, struct error *err)
{
    struct lines *lines = &table->lines;
    *found = false;
    while (!*found && (lines->start < lines->end || !lines->final)) {
        table->line = table->next_line;
        enum csv_result result = csv_split(lines->start, (size_t)(lines->end - lines->start),
                                           lines->final, table->dialect.delimiter, &table->record);
        if (result == CSV_NEEDS_MORE) {
            if (lines_fill(lines, err))
                return err->status;
            continue;
        }
        if (result != CSV_OK)
            return refuse_row(table, result, err);
        lines->start += table->record.size;
        table->next_line += table->record.lines;
        *found = table->record.filled > 0;
        table->ends_abruptly = *found && lines->start[-1] != '\n';
    }
    return STATUS_OK;
}

enum status table_next(struct table *table, bool *found, struct error *err)
{
    bool ended_abruptly = table->ends_abruptly;
    if (read_record(table, found, err))
        return err->status;
    table->ends_abruptly |= ended_abruptly;
    const struct record *record = &table->record;
    size_t width = table->dialect.width;
    if (!*found || record->count == width ||
        (record->count == table->dialect.cells && record->filled <= width))
        return STATUS_OK;

    const char *advice = "";
    if (record->count < width && table->ends_abruptly)
        advice = "; is the file truncated?";
    else if (record->count < width && table->line == table->dialect.line)
        advice = "; a header must name every column, and only a header may have a title above it";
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
    json_int_t number = json_object_get(index, name) ? SHARED : (json_int_t)column;
    return json_object_set_new_nocheck(index, name, json_integer(number)) == 0;
}

static enum status read_header(struct table *table, struct error *err)
{
    bool found;
    if (read_record(table, &found, err))
        return err->status;
    struct cell *cells = table->record.cells;
    if (cells[0].size > 2 && memcmp(cells[0].text, "# ", 2) == 0) /* As numpy.savetxt writes it. */
        cells[0] = (struct cell){cells[0].text + 2, cells[0].size - 2};

    table->by_name = json_object();
    table->by_key = json_object();
    char **names = calloc(table->dialect.width, sizeof *names);
    table->names = names;
    for (size_t i = 0; i < table->dialect.width; i++) {
        if (cells[i].size > DATA_NAME_MAX) {
            error_record(err, STATUS_INVALID,
                         "the name of column %zu (counting from 0) is over the limit of %d bytes",
                         i, DATA_NAME_MAX);
            return blame_line(table, err);
        }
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

enum status table_init(struct table *table, struct input *input, const struct vocabulary *expected,
                       struct error *err)
{
    *table = (struct table){.name = input->name};
    struct lines *lines = &table->lines;
    if (!record_init(&table->record))
        return error_no_memory(err);
    if (lines_init(lines, input, err))
        return err->status;
    while (!holds_sample(lines))
        if (lines_fill(lines, err))
            return err->status;
    if (dialect_detect(lines->start, (size_t)(lines->end - lines->start), lines->final, expected,
                       &table->record, &table->dialect, err))
        return err->status;
    lines->start += table->dialect.offset;
    table->line = table->next_line = table->dialect.line;

    if (table->dialect.width == 0) {
        bool found;
        if (read_record(table, &found, err)) /* No row could be cut, and this says why. */
            return err->status;
        return error_set(err, STATUS_INVALID, "%s has only blank rows at its start", table->name);
    }
    if (table->dialect.header == HEADER_UNCLEAR) {
        error_record(err, STATUS_INVALID,
                     "the first row is rising numbers, which could be column names or "
                     "values; begin the file with a header whose names hold letters");
        return blame_line(table, err);
    }
    return table->dialect.header == HEADER_PRESENT ? read_header(table, err) : STATUS_OK;
}

void table_fini(struct table *table)
{
    for (size_t i = 0; table->names && i < table->dialect.width; i++)
        free(table->names[i]);
    free(table->names);
    json_decref(table->by_name);
    json_decref(table->by_key);
    record_fini(&table->record);
    lines_fini(&table->lines);
    *table = (struct table){0};
}

static enum status no_such_column(const struct table *table, const char *name, struct error *err)
{
    size_t width = table->dialect.width;
    if (!table->names)
        return error_set(
            err, STATUS_INVALID,
            "%s has no column \"%s\": no header was found, so its columns are 0 to %zu",
            table->name, name, width - 1);
    error_record(err, STATUS_INVALID, "%s:%" PRId64 ": no column is named \"%s\"; there are",
                 table->name, table->dialect.line, name);
    for (size_t i = 0; i < MIN_OF(width, LISTED_NAMES_MAX); i++)
        text_append(err->text, sizeof err->text, "%s \"%.40s\"", i ? "," : "", table->names[i]);
    if (width > LISTED_NAMES_MAX)
        text_append(err->text, sizeof err->text, " and %zu more", width - LISTED_NAMES_MAX);
    return STATUS_INVALID;
}

enum status table_find_name(const struct table *table, const char *name, size_t *column,
                            struct error *err)
{
    const json_t *number = json_object_get(table->by_name, name);
    if (!number) {
        char *key = word_key(word_cell(name));
        if (!key)
            return error_no_memory(err);
        number = json_object_get(table->by_key, key);
        free(key);
    }
    if (!number)
        return no_such_column(table, name, err);
    if (json_integer_value(number) == SHARED)
        return error_set(err, STATUS_INVALID,
                         "%s:%" PRId64 ": several columns are named \"%s\"; give each its own name",
                         table->name, table->dialect.line, name);
    *column = (size_t)json_integer_value(number);
    return STATUS_OK;
}

enum status table_find(const struct table *table, const char *name, size_t *column,
                       struct error *err)
{
    bool is_index = *name && !name[strspn(name, "0123456789")];
    if (!is_index || json_object_get(table->by_name, name) ||
        strtoul(name, NULL, 10) >= table->dialect.width)
        return table_find_name(table, name, column, err);
    *column = strtoul(name, NULL, 10);
    return STATUS_OK;
}

static const char *mark_name(char mark)
{
    return mark == '.' ? "point" : "comma";
}

/* A file has one decimal mark. Semicolons go with decimal commas and other delimiters with points;
 * a file that pairs them otherwise must have one number that shows it. */
static enum status note_mark(struct table *table, size_t column, struct cell cell, char mark,
                             struct error *err)
{
    if (table->mark && mark != table->mark)
        return table_blame(table, column, err,
                           ", but line %" PRId64 " has a number with a %s; use one decimal mark "
                           "and no thousands separators",
                           table->mark_line, mark_name(table->mark));
    table->mark_is_certain = (mark == ',') == (table->dialect.delimiter == ';') ||
                             !number_could_be_grouped(cell.text, cell.size);
    if (!table->mark) {
        table->mark = mark;
        table->mark_line = table->line;
        table_blame(table, column, &table->mark_doubt,
                    ", and no number shows whether the %s marks decimals or thousands; remove "
                    "thousands separators, or add a 0 to this number's decimals",
                    mark_name(mark));
    }
    return STATUS_OK;
}

enum status table_check_mark(const struct table *table, struct error *err)
{
    if (!table->mark || table->mark_is_certain)
        return STATUS_OK;
    *err = table->mark_doubt;
    return STATUS_INVALID;
}

static bool has_known_mark(const struct table *table, struct number number)
{
    return !number.mark || (number.mark == table->mark && table->mark_is_certain);
}

/* Every cell but a number with the file's known mark. */
__attribute__((noinline)) static enum status read_unusual(struct table *table, size_t column,
                                                          float *value, const char *advice,
                                                          struct error *err)
{
    static const char minus_sign[] = "\xe2\x88\x92";
    *value = NAN;
    if (cell_is_gap(table->record.cells[column]))
        return STATUS_OK;
    char *text = word_normalise(table->record.cells[column]);
    if (!text)
        return error_no_memory(err);
    struct cell cell = word_cell(text);
    if (strncmp(text, minus_sign, 3) == 0) {
        text[2] = '-';
        cell = word_cell(text + 2);
    }

    struct number number = {.value = NAN};
    enum status status = STATUS_OK;
    if (!cell_is_gap(cell) && !number_parse(cell.text, cell.size, &number)) {
        bool grouped = strpbrk(cell.text, "0123456789") && strpbrk(cell.text, ".,' ") &&
                       !cell.text[strspn(cell.text, "+-0123456789.,' ")];
        const char *hint = grouped ? "remove any thousands separators, or " : "";
        if (!grouped && table->line == table->dialect.line)
            hint = "no header was found, so add one (below any title), or ";
        status = table_blame(table, column, err, ", which is not a number; %s%s", hint, advice);
    } else if (isinf(number.value)) {
        status = table_blame(table, column, err, ", beyond float32's range of about 3.4e38");
    } else if (!has_known_mark(table, number)) {
        status = note_mark(table, column, cell, number.mark, err);
    }
    *value = number.value;
    free(text);
    return status;
}

enum status table_numbers(struct table *table, const size_t *columns, size_t count, float *values,
                          bool *gaps, const char *advice, struct error *err)
{
    for (size_t i = 0; i < count; i++) {
        i += number_parse_plain(table->record.cells, columns + i, count - i,
                                table->mark_is_certain ? table->mark : 0, values + i);
        if (i == count)
            break;
        struct cell cell = table->record.cells[columns[i]];
        struct number number;
        if (!number_parse(cell.text, cell.size, &number) || isinf(number.value) ||
            !has_known_mark(table, number)) {
            if (read_unusual(table, columns[i], &number.value, advice, err))
                return err->status;
            *gaps |= isnan(number.value) != 0;
        }
        values[i] = number.value + 0.0f; /* A spreadsheet saves -0 as 0. */
    }
    return STATUS_OK;
}

static void drop_idle_decimals(char *word, char delimiter)
{
    size_t size = strlen(word);
    struct number number;
    if (!number_parse(word, size, &number) || !number.mark || strpbrk(word, "eE"))
        return;
    if (number.mark == ',' && delimiter != ';' && number_could_be_grouped(word, size))
        return;
    char *mark = strchr(word, number.mark), *end = word + size;
    if (mark == word || mark[-1] < '0')
        return;
    *mark = '.';
    while (end[-1] == '0')
        end--;
    *(end == mark + 1 ? mark : end) = '\0';
}

enum status table_word(const struct table *table, size_t column, char word[DATA_NAME_MAX + 1],
                       struct error *err)
{
    char *text = word_normalise(table->record.cells[column]);
    if (!text)
        return error_no_memory(err);
    struct cell cell = word_cell(text);
    text_copy(word, DATA_NAME_MAX + 1, cell_is_gap(cell) ? "" : text);
    free(text);
    if (cell.size > DATA_NAME_MAX)
        return table_blame(table, column, err, ", over the limit of %d bytes for a name",
                           DATA_NAME_MAX);
    drop_idle_decimals(word, table->dialect.delimiter);
    return STATUS_OK;
}
