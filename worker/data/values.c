#include "worker/data/values.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "common/job/table_key.h"

#define MINUS_SIGN "\xe2\x88\x92"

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

enum status value_check_mark(const struct table *table, struct error *err)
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

/* A number among the words for a gap counts however it is spelt. */
static bool is_gap(const struct table *table, const struct value *value)
{
    const struct names *words = &table->options.format.missing_values;
    if (words->count == 0)
        return !value->is_number && cell_is_gap(value->text);
    for (size_t i = 0; i < words->count; i++) {
        struct cell word = word_cell(words->items[i]);
        struct number number;
        if (value->is_number ? number_parse(word.text, word.size, &number) &&
                                   number.value == value->number.value &&
                                   number_parse_double(word.text, word.size) ==
                                       number_parse_double(value->digits.text, value->digits.size)
                             : cell_equals(value->text, word.text))
            return true;
    }
    return value->text.size == 0;
}

static enum status normalise(struct table *table, struct value *value, struct error *err)
{
    table_check_encoding(table, value->text);
    free(table->scratch);
    if (!(table->scratch = word_normalise(value->text)))
        return error_no_memory(err);
    value->text = value->digits = word_cell(table->scratch);
    size_t sign = strlen(MINUS_SIGN), size = value->text.size;
    if (strncmp(table->scratch, MINUS_SIGN, sign) != 0)
        return STATUS_OK;
    char *longer = realloc(table->scratch, 2 * size + 1);
    if (!longer)
        return error_no_memory(err);
    table->scratch = longer;
    longer[size] = '-';
    memcpy(longer + size + 1, longer + sign, size - sign);
    value->text.text = longer;
    value->digits = (struct cell){longer + size, size - sign + 1};
    return STATUS_OK;
}

enum status value_read(struct table *table, size_t column, struct value *value, struct error *err)
{
    struct cell cell = table->record.cells[column];
    *value = (struct value){.column = column, .text = cell, .digits = cell};
    if (!word_is_ascii(cell) && normalise(table, value, err))
        return err->status;
    value->is_number = number_parse(value->digits.text, value->digits.size, &value->number);
    value->is_gap = is_gap(table, value);
    value->is_number &= !value->is_gap;
    return STATUS_OK;
}

static bool ends_in_digit(struct cell cell)
{
    return cell.size && cell.text[cell.size - 1] >= '0' && cell.text[cell.size - 1] <= '9';
}

size_t value_count_present(const struct table *table, const size_t *columns, size_t count)
{
    if (table->options.format.missing_values.count)
        return 0;
    size_t i = 0;
    while (i < count && ends_in_digit(table->record.cells[columns[i]]))
        i++;
    return i;
}

size_t value_read_plain(const struct table *table, const size_t *columns, size_t count,
                        float *values)
{
    size_t i = 0;
    for (; i < count && !table->number_is_gap; i++) {
        i += number_parse_plain(table->record.cells, columns + i, count - i,
                                table->mark_is_certain ? table->mark : 0, values + i);
        if (i == count)
            break;
        struct cell cell = table->record.cells[columns[i]];
        struct number number;
        if (!number_parse(cell.text, cell.size, &number) || isinf(number.value) ||
            !has_known_mark(table, number))
            break;
        values[i] = number.value + 0.0f; /* A spreadsheet saves -0 as 0. */
    }
    return i;
}

static bool seems_grouped(struct cell text)
{
    size_t digits = 0, marks = 0, signs = 0;
    for (size_t i = 0; i < text.size; i++) {
        digits += text.text[i] >= '0' && text.text[i] <= '9';
        marks += strchr(".,' ", text.text[i]) != NULL;
        signs += i == 0 && strchr("+-", text.text[i]);
    }
    return digits && marks && digits + marks + signs == text.size;
}

/* As in 1.23457E+15 or 12,345, which another file may spell otherwise. Three points make an
 * address. */
static bool seems_formatted(struct cell id)
{
    struct number number;
    if (id.size < strlen("1e+05"))
        return false;
    if (id.text[id.size - 3] == '+')
        return number_parse(id.text, id.size, &number);
    char mark = id.text[id.size - 4];
    if (mark > '.' || (mark == '.' && id.size > strlen("123.456.789")) || !seems_grouped(id))
        return false;
    for (size_t i = 0; i < id.size; i++)
        if ((id.text[i] == mark) != ((id.size - i) % 4 == 0))
            return false;
    return true;
}

static void doubt_id(struct table *table, size_t column)
{
    struct error warning;
    table_blame(table, column, &warning,
                ", which looks like an id that was rounded or formatted as a number; it is read as "
                "text, so write ids with all their digits and nothing else");
    table_warn(table, ODDITY_FORMATTED_ID, warning.text);
}

enum status value_read_keys(struct table *table, const size_t *columns, size_t count, int64_t *keys,
                            struct error *err)
{
    for (size_t i = 0; i < count; i++) {
        struct cell id = table->record.cells[columns[i]];
        if (table->options.format.missing_values.count || !word_is_ascii(id)) {
            struct value value;
            if (value_read(table, columns[i], &value, err))
                return err->status;
            id = value.is_gap ? word_cell("") : value.is_number ? value.digits : value.text;
        } else if (!ends_in_digit(id) && cell_is_gap(id)) {
            id.size = 0;
        }
        if (!table->warnings[ODDITY_FORMATTED_ID] && seems_formatted(id))
            doubt_id(table, columns[i]);
        keys[i] = table_key_of(id.text, id.size);
    }
    return STATUS_OK;
}

enum status value_as_number(struct table *table, const struct value *value, const char *advice,
                            float *number, struct error *err)
{
    *number = value->is_number ? value->number.value + 0.0f : NAN;
    if (value->is_gap)
        return STATUS_OK;
    if (!value->is_number) {
        const char *hint = seems_grouped(value->text) ? " (remove any thousands separators)"
                           : table->line == table->dialect.line
                               ? " (no header was found; see data.header)"
                               : "";
        return table_blame(table, value->column, err, ", which is not a number%s%s%s", hint,
                           advice ? "; " : "", advice ? advice : "");
    }
    if (isinf(*number))
        return table_blame(table, value->column, err, ", beyond float32's range of about 3.4e38");
    return has_known_mark(table, value->number)
               ? STATUS_OK
               : note_mark(table, value->column, value->digits, value->number.mark, err);
}

static void drop_idle_decimals(char *word, char delimiter, bool verbatim)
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
    if (end == mark + 1)
        *mark = '\0';
    else if (!verbatim)
        *end = '\0';
}

enum status value_as_word(const struct table *table, const struct value *value, bool verbatim,
                          char word[DATA_NAME_MAX + 1], struct error *err)
{
    size_t size = value->is_gap ? 0 : value->text.size;
    if (size > DATA_NAME_MAX)
        return table_blame(table, value->column, err, ", over the limit of %d bytes for a name",
                           DATA_NAME_MAX);
    memcpy(word, value->text.text, size);
    word[size] = '\0';
    if (value->is_number && value->number.mark)
        drop_idle_decimals(word, table->dialect.delimiter, verbatim);
    return STATUS_OK;
}
