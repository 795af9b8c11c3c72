/* The part of survey.h that looks at cells. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "worker/data/dates.h"
#include "worker/data/survey.h"

#define SAMPLE_ROWS 1024 /* After so many, ordinary numbers take the fast road. */
#define CODES_MAX 64
#define WATCHED_COLUMNS_MAX 1024
#define NAME_BYTES_MAX (1 << 20) /* More text than this is prose, not categories. */

enum status survey_keep_fault(char **place, struct error *err)
{
    if (err->status != STATUS_INVALID)
        return err->status;
    return *place || (*place = strdup(err->text)) ? STATUS_OK : error_no_memory(err);
}

static enum status note_example(struct tally *tally, enum tally_example example,
                                struct table *table, const struct value *value, struct error *err)
{
    float ignored;
    if (tally->examples[example])
        return STATUS_OK;
    if (example == EXAMPLE_NOT_NUMBER)
        value_as_number(table, value, NULL, &ignored, err);
    else
        table_blame(table, value->column, err, ", which %s",
                    example == EXAMPLE_NOT_DATE ? "is not a date"
                                                : "could have its day or its month first");
    /* A worker that comes back must offer the same summary, wherever its files now lie. */
    const char *slash = strrchr(table->name, '/');
    size_t folder = slash ? (size_t)(slash + 1 - table->name) : 0;
    if (strncmp(err->text, table->name, folder) == 0)
        memmove(err->text, err->text + folder, strlen(err->text + folder) + 1);
    return survey_keep_fault(&tally->examples[example], err);
}

static bool holds_digit(struct cell text)
{
    for (size_t i = 0; i < text.size; i++)
        if (text.text[i] >= '0' && text.text[i] <= '9')
            return true;
    return false;
}

/* 4.1 and 4.10 are one number, but a column that has both is telling codes apart. */
static enum status compare_spellings(struct survey *survey, struct column_survey *column,
                                     struct table *table, const struct value *value,
                                     struct error *err)
{
    char number[DATA_NAME_MAX + 1], spelt[DATA_NAME_MAX + 1];
    if (!value->is_number || !value->number.mark ||
        json_object_size(column->spellings) > DATA_CATEGORIES_MAX)
        return STATUS_OK;
    if (value_as_word(table, value, false, number, err) ||
        value_as_word(table, value, true, spelt, err))
        return err->status;
    if (!column->spellings)
        column->spellings = json_object();
    const char *first = json_string_value(json_object_get(column->spellings, number));
    if (!first)
        return json_object_set_new(column->spellings, number, json_string(spelt))
                   ? error_no_memory(err)
                   : STATUS_OK;
    if (strcmp(first, spelt) == 0)
        return STATUS_OK;
    bool is_name = column == &survey->label || column->reading.kind == KIND_CATEGORY;
    if (is_name && survey->parts_codes && !column->reading.verbatim)
        survey->again = column->reading.verbatim = true;
    table_blame(
        table, value->column, err, ", and \"%.60s\" above; they count as %s", first,
        !is_name ? "one number, so if they are codes, list the column under data.categorical"
        : column->reading.verbatim ? "different, so if they are the same, spell them alike"
                                   : "the same, so if they differ, put a letter before each");
    table_warn(table, ODDITY_CODES, err->text);
    return STATUS_OK;
}

/* Sorts a cell of text by what it looks like. `word` is NULL if it is known or is too long. */
static enum status tally_text(struct tally *tally, struct table *table, const struct value *value,
                              const char *word, struct error *err)
{
    struct date date;
    bool may_be_more = !value->is_number && holds_digit(value->text);
    bool is_date = may_be_more && date_parse(value->text, &date);
    tally->counts[value->is_number ? TALLY_NUMBERS : is_date ? TALLY_DATES : TALLY_WORDS]++;
    tally->counts[TALLY_FRACTIONS] += value->is_number && value->number.mark;
    tally->counts[TALLY_DECORATED] += may_be_more && text_is_decorated_number(value->text);
    if (word && !value->is_number && !is_date && tally->words.count < TALLY_WORDS_MAX &&
        vocabulary_add(&tally->words, word) == VOCABULARY_ABSENT)
        return error_no_memory(err);
    if (!value->is_number && note_example(tally, EXAMPLE_NOT_NUMBER, table, value, err))
        return err->status;
    return is_date ? STATUS_OK : note_example(tally, EXAMPLE_NOT_DATE, table, value, err);
}

static enum status read_text(struct survey *survey, struct column_survey *column,
                             struct table *table, const struct value *value, float *out,
                             struct error *err)
{
    struct tally *tally = &column->tally;
    char word[DATA_NAME_MAX + 1];
    bool must_fit = column->stance == STANCE_DECLARED || column->stance == STANCE_SETTLED;
    bool too_long = value->text.size > DATA_NAME_MAX && !must_fit;
    tally->counts[TALLY_WORDS] += must_fit;
    if (!too_long && (value_as_word(table, value, column->reading.verbatim, word, err) ||
                      compare_spellings(survey, column, table, value, err)))
        return err->status;

    size_t known = tally->names.count, number = 0;
    if (too_long || tally->counts[TALLY_OVERFLOWS]) {
        tally->counts[TALLY_OVERFLOWS]++;
    } else if ((number = vocabulary_add(&tally->names, word)) == VOCABULARY_ABSENT) {
        return error_no_memory(err);
    } else {
        column->name_bytes += number == known ? value->text.size : 0;
        tally->counts[TALLY_OVERFLOWS] =
            number >= DATA_CATEGORIES_MAX || (column->name_bytes > NAME_BYTES_MAX && !must_fit);
        *out = (float)number;
    }
    if (!must_fit)
        return tally_text(
            tally, table, value,
            !too_long && (number == known || tally->counts[TALLY_OVERFLOWS]) ? word : NULL, err);
    if (column->stance == STANCE_DECLARED && tally->counts[TALLY_OVERFLOWS] == 1)
        return table_blame(table, value->column, err, ", which is over the limit of %d categories",
                           DATA_CATEGORIES_MAX);
    return STATUS_OK;
}

static enum status read_number(struct survey *survey, struct column_survey *column,
                               struct table *table, const struct value *value, float *out,
                               struct error *err)
{
    if (value_as_number(table, value, NULL, out, err))
        return err->status;
    if (column->may_be_codes) {
        column->may_be_codes =
            survey->rows < SAMPLE_ROWS && json_object_size(column->spellings) < CODES_MAX;
        if (compare_spellings(survey, column, table, value, err))
            return err->status;
    }
    if (column->is_large) {
        double exact = number_parse_double(value->digits.text, value->digits.size);
        column->tally.counts[TALLY_ROUNDED] += exact != *out;
        struct moments *moments = &column->tally.exact[0];
        moments_add(moments, exact);
        if (moments->count == SAMPLE_ROWS) /* A wide spread needs no more care. */
            column->is_large = sqrt(moments->squares / moments->count) < fabs(moments->mean) / 16;
    }
    return STATUS_OK;
}

static enum status read_date(struct column_survey *column, struct table *table,
                             const struct value *value, const struct date *date, float *out,
                             struct error *err)
{
    struct tally *tally = &column->tally;
    double seconds = date_seconds(date, column->reading.date_order);
    if (tally->counts[TALLY_DATES]++ == 0)
        column->reading.origin = tally->first_date = seconds;
    *out = (float)(seconds - column->reading.origin);
    tally->counts[TALLY_CALENDARS] += date->calendar;
    tally->counts[TALLY_CLOCKS] += date->clock;
    tally->counts[TALLY_MONTH_FIRST] += date_order_shown(date) == DATE_MONTH_FIRST;
    tally->counts[TALLY_DAY_FIRST] += date_order_shown(date) == DATE_DAY_FIRST;
    tally->counts[TALLY_AMBIGUOUS] += date_is_ambiguous(date);
    moments_add(&tally->exact[0], date_seconds(date, DATE_MONTH_FIRST));
    moments_add(&tally->exact[1], date_seconds(date, DATE_DAY_FIRST));
    return date_is_ambiguous(date) ? note_example(tally, EXAMPLE_AMBIGUOUS, table, value, err)
                                   : STATUS_OK;
}

static enum status read_value(struct survey *survey, struct column_survey *column,
                              struct table *table, const struct value *value, float *out,
                              struct error *err)
{
    struct column *reading = &column->reading;
    struct date date;
    if (column->stance == STANCE_OPEN) {
        column->stance = STANCE_ASSUMED;
        reading->kind = value->is_number                 ? KIND_NUMBER
                        : date_parse(value->text, &date) ? KIND_DATE
                                                         : KIND_CATEGORY;
        column->may_be_codes = survey->count <= WATCHED_COLUMNS_MAX;
        column->is_large = value->is_number && fabsf(value->number.value) >= SURVEY_LARGE_NUMBER;
    }
    if (reading->kind == KIND_CATEGORY)
        return read_text(survey, column, table, value, out, err);
    if (column->stance == STANCE_SETTLED)
        return column_read(reading, table, value, out, err);
    if (reading->kind == KIND_NUMBER && value->is_number)
        return read_number(survey, column, table, value, out, err);
    if (reading->kind == KIND_DATE && date_parse(value->text, &date))
        return read_date(column, table, value, &date, out, err);
    column->misfit = true;
    return STATUS_OK;
}

static bool is_plain(const struct column_survey *column)
{
    return column_is_plain(&column->reading) && !column->is_large && !column->may_be_codes &&
           !column->absent &&
           (column->stance == STANCE_ASSUMED || column->stance == STANCE_SETTLED);
}

static enum status read_feature(struct survey *survey, struct reader *reader, size_t feature,
                                float *out, struct error *err)
{
    struct column_survey *column = &survey->features[feature];
    struct value value;
    *out = NAN;
    if (column->stance == STANCE_SKIPPED || column->absent)
        return STATUS_OK;
    if (value_read(&reader->table, reader->positions[feature], &value, err))
        return err->status;
    column->gaps += value.is_gap;
    enum status status = value.is_gap
                             ? reader_meet_gap(reader, false, feature, err)
                             : read_value(survey, column, &reader->table, &value, out, err);
    if (status == STATUS_OK)
        return STATUS_OK;
    *out = NAN;
    return survey_keep_fault(&column->fault, err);
}

static enum status read_features(struct survey *survey, struct reader *reader, float *values,
                                 struct error *err)
{
    bool changed = false;
    for (size_t i = 0; i < survey->count; i++) {
        if (reader->plain_runs[i])
            i += value_read_plain(&reader->table, reader->positions + i, reader->plain_runs[i],
                                  values + i);
        if (i < survey->count && read_feature(survey, reader, i, &values[i], err))
            return err->status;
        changed |= i < survey->count && !reader->plain_runs[i] && is_plain(&survey->features[i]);
    }
    for (size_t i = survey->count; changed && i--;)
        reader->plain_runs[i] = is_plain(&survey->features[i]) ? reader->plain_runs[i + 1] + 1 : 0;
    return STATUS_OK;
}

/* A row that is dropped must not add categories, so this comes before the features are read. */
static enum status look_for_gaps(struct survey *survey, struct reader *reader, struct error *err)
{
    for (size_t i = 0; i < survey->count; i++) {
        i += value_count_present(&reader->table, reader->positions + i, reader->plain_runs[i]);
        if (i == survey->count)
            break;
        struct column_survey *column = &survey->features[i];
        struct value value;
        if (column->stance == STANCE_SKIPPED || column->absent)
            continue;
        value.is_gap = false;
        if (!value_count_present(&reader->table, reader->positions + i, 1) &&
            value_read(&reader->table, reader->positions[i], &value, err))
            return err->status;
        column->has_value |= !value.is_gap;
        reader->usable &= !value.is_gap;
    }
    return STATUS_OK;
}

static enum status read_label(struct survey *survey, struct reader *reader, float *label,
                              struct error *err)
{
    struct column_survey *column = &survey->label;
    struct value value;
    if (value_read(&reader->table, reader->label_position, &value, err))
        return err->status;
    bool is_class = reader->label_kind == LABEL_CLASS;
    if (!reader->usable)
        return STATUS_OK;
    if (reader_take_label(reader, &value, column->reading.verbatim, label, err) == STATUS_OK) {
        column->tally.counts[TALLY_NUMBERS] += !is_class && value.is_number;
        return is_class ? compare_spellings(survey, column, &reader->table, &value, err)
                        : STATUS_OK;
    }
    /* The features are still worth a look, so that all problems are found at once. */
    *label = 0;
    reader->usable = !is_class;
    if (survey_keep_fault(&column->fault, err))
        return err->status;
    float ignored;
    return is_class || value.is_gap
               ? STATUS_OK
               : read_text(survey, column, &reader->table, &value, &ignored, err);
}

enum status survey_next(struct survey *survey, struct reader *reader, float *values, float *label,
                        bool *found, struct error *err)
{
    while (reader_next_row(reader, found, err)) {
        survey->misshapen_rows++;
        if (!reader->table.misshapen || survey_keep_fault(&survey->shape_fault, err))
            return err->status;
    }
    if (!*found)
        return STATUS_OK;
    if (read_label(survey, reader, label, err) ||
        (reader->columns->missing == MISSING_DROP && look_for_gaps(survey, reader, err)))
        return err->status;
    if (!reader->usable) {
        for (size_t i = 0; i < survey->count; i++)
            values[i] = NAN;
        return STATUS_OK;
    }
    survey->rows++;
    if (reader_read_weight(reader, err) && survey_keep_fault(&survey->weight_fault, err))
        return err->status;
    return reader_read_keys(reader, err) ? err->status : read_features(survey, reader, values, err);
}
