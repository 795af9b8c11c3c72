#include "worker/data/reader.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/base/util.h"

#define LABEL_ADVICE \
    "a label of classes needs `loss: cross_entropy`, and data.label chooses the column"
#define GAP_ADVICE "fill it in, or set data.missing to drop or mean"
#define SETTLED_GAP_ADVICE "the model was trained with `missing: error`, so fill it in"
#define BYTES_ADVICE "the training data was bytes, so give bytes, or values divided by 255"

enum label_kind label_kind_of(enum loss loss, size_t label_width)
{
    if (loss_is_regression(loss))
        return LABEL_NUMBERS;
    return loss == LOSS_BINARY_CROSS_ENTROPY && label_width > 1 ? LABEL_SHARES : LABEL_CLASS;
}

static enum status open_labels(struct reader *reader, const char *path, struct error *err)
{
    struct input *input = &reader->label_input;
    if (input_init(input, path, NULL, reader->options.table.first_rules, err))
        return err->status;
    if (!array_header_recognise(input->head, input->head_size))
        return error_set(err, STATUS_INVALID, "%s is not IDX or .npy, as a file of labels must be",
                         input->name);
    if (array_load(&reader->labels, input, err))
        return err->status;
    if (reader->labels.header.rows != reader->features.header.rows)
        return error_set(err, STATUS_INVALID, "%s has %zu rows, but %s has labels for %zu",
                         reader->input.name, reader->features.header.rows, input->name,
                         reader->labels.header.rows);
    reader->label_width = reader->labels.header.width;
    return STATUS_OK;
}

static bool expect(struct vocabulary *expected, const char *name)
{
    char *key = word_key(word_cell(name));
    bool ok = key && (!*key || vocabulary_add(expected, key) != VOCABULARY_ABSENT);
    free(key);
    return ok;
}

/* A key may also give a column's index. */
static bool expect_keys(struct vocabulary *expected, char *const *names, size_t count)
{
    for (size_t i = 0; i < count; i++)
        if (names[i] && names[i][strspn(names[i], "0123456789")] && !expect(expected, names[i]))
            return false;
    return true;
}

static bool expect_named(struct vocabulary *expected, const struct config *config)
{
    const struct data_config *data = &config->data;
    const struct names *keys = &config->model.embeddings.columns;
    for (size_t i = 0; i < keys->count; i++)
        if (!columns_is_pattern(keys->items[i]) && !expect_keys(expected, &keys->items[i], 1))
            return false;
    return expect_keys(expected, &data->label, 1) && expect_keys(expected, &data->weight, 1) &&
           expect_keys(expected, data->ignore.items, data->ignore.count) &&
           expect_keys(expected, data->categorical.items, data->categorical.count);
}

static bool gather_expected(struct vocabulary *expected, const struct config *naming,
                            const struct schema_columns *columns)
{
    if (naming)
        return expect_named(expected, naming);
    for (size_t i = 0; columns->label.name && i < columns_read_count(columns); i++)
        if (!expect(expected, columns_read_at(columns, i)->name))
            return false;
    return true;
}

static enum status open_table(struct reader *reader, const struct schema_columns *columns,
                              struct error *err)
{
    const struct format_config *known = &columns->format;
    struct table_options options = reader->options.table;
    if (!gather_expected(&reader->expected, reader->options.naming, columns))
        return error_no_memory(err);
    options.expected = reader->options.naming || columns->label.name ? &reader->expected : NULL;
    options.likely_delimiter = (char)(known->delimiter ? config_delimiter(known->delimiter) : 0);
    options.format.missing_values = known->missing_values;
    if (!options.format.encoding)
        options.format.encoding = known->encoding;
    return table_init(&reader->table, &reader->input, &options, err);
}

enum status reader_init(struct reader *reader, const struct reader_options *options,
                        const struct schema_columns *columns, struct error *err)
{
    *reader =
        (struct reader){.options = *options, .label_width = 1, .weight_position = READER_ABSENT};
    struct input *input = &reader->input;
    if (input_init(input, options->features, options->copy, options->table.first_rules, err))
        return err->status;
    reader->is_table = !array_header_recognise(input->head, input->head_size);
    if (reader->is_table ? open_table(reader, columns, err)
                         : array_load(&reader->features, input, err))
        return err->status;
    if (options->labels && reader->is_table)
        return error_set(err, STATUS_INVALID,
                         "%s is not IDX or .npy, so it cannot have a file of labels; a table holds "
                         "its labels in a column",
                         input->name);
    return options->labels ? open_labels(reader, options->labels, err) : STATUS_OK;
}

void reader_fini(struct reader *reader)
{
    table_fini(&reader->table);
    array_fini(&reader->features);
    array_fini(&reader->labels);
    input_fini(&reader->input);
    input_fini(&reader->label_input);
    vocabulary_fini(&reader->expected);
    free(reader->keys);
    free(reader->positions);
    free(reader->plain_runs);
    *reader = (struct reader){0};
}

enum status reader_blame_place(const char *name, bool is_table, int64_t place, struct error *err)
{
    error_prefix(err, is_table ? "%s:%" PRId64 : "%s: row %" PRId64 " (counting from 0)", name,
                 place);
    return STATUS_INVALID;
}

enum status reader_blame_label(const struct reader *reader, struct error *err)
{
    return reader_blame_place(reader->is_table ? reader->input.name : reader->label_input.name,
                              reader->is_table, reader->place, err);
}

static enum status blame_value(const struct reader *reader, bool is_label, size_t index,
                               const char *fault, const char *advice, struct error *err)
{
    if (reader->is_table)
        return table_blame(&reader->table,
                           is_label ? reader->label_position : reader->positions[index], err,
                           ", %s; %s", fault, advice);
    error_record(
        err, STATUS_INVALID, "value %zu is %g, %s; %s", index,
        array_value(is_label ? &reader->labels : &reader->features, (size_t)reader->place, index),
        fault, advice);
    return is_label ? reader_blame_label(reader, err)
                    : reader_blame_place(reader->input.name, false, reader->place, err);
}

enum status reader_meet_gap(struct reader *reader, bool is_label, size_t index, struct error *err)
{
    reader->met_gap = true;
    if (reader->columns->missing == MISSING_ERROR)
        return blame_value(reader, is_label, index, "a missing value",
                           reader->options.training ? GAP_ADVICE : SETTLED_GAP_ADVICE, err);
    if (is_label || reader->columns->missing == MISSING_DROP)
        reader->usable = false;
    return STATUS_OK;
}

VECTORISED static bool all_finite(const float *values, size_t count)
{
    int finite = 1;
    for (size_t i = 0; i < count; i++)
        finite &= fabsf(values[i]) < INFINITY;
    return finite;
}

static enum status check_values(struct reader *reader, bool is_label, const float *values,
                                size_t count, struct error *err)
{
    bool shares = is_label ? reader->label_kind == LABEL_SHARES : reader->columns->bytes;
    if (!shares && all_finite(values, count))
        return STATUS_OK;
    for (size_t i = 0; i < count; i++) {
        if (isnan(values[i]) && reader_meet_gap(reader, is_label, i, err))
            return err->status;
        if (isinf(values[i]))
            return blame_value(reader, is_label, i, "beyond float32's range",
                               "correct it, or make it NaN and set data.missing", err);
        if (shares && (values[i] < 0 || values[i] > 1))
            return blame_value(reader, is_label, i, "not from 0 to 1",
                               is_label ? "binary_cross_entropy needs that" : BYTES_ADVICE, err);
    }
    return STATUS_OK;
}

static enum status name_class(struct reader *reader, double label, struct error *err)
{
    float value = (float)label;
    if (!isfinite(value))
        return check_values(reader, true, &value, 1, err);
    if (fabs(label) < 0x1p53 && label == (double)(int64_t)label)
        snprintf(reader->class_name, sizeof reader->class_name, "%" PRId64, (int64_t)label);
    else
        snprintf(reader->class_name, sizeof reader->class_name, "%.7g", label);
    return STATUS_OK;
}

static enum status next_from_arrays(struct reader *reader, float *values, float *labels,
                                    struct error *err)
{
    size_t row = reader->next_row++;
    reader->place = (int64_t)row;
    if (values) {
        array_read_features(&reader->features, row, values);
        for (size_t i = 0; reader->columns->features && i < reader->columns->count; i++)
            if (reader->columns->features[i].origin != 0)
                values[i] = (float)(array_value(&reader->features, row, i) -
                                    reader->columns->features[i].origin);
        if (!array_holds_bytes(&reader->features) &&
            check_values(reader, false, values, reader->columns->count, err))
            return err->status;
    }
    if (reader->label_kind == LABEL_UNUSED)
        return STATUS_OK;
    if (reader->label_kind == LABEL_CLASS)
        return name_class(reader, array_value(&reader->labels, row, 0), err);
    array_read(&reader->labels, row, labels);
    return check_values(reader, true, labels, reader->label_width, err);
}

enum status reader_take_label(struct reader *reader, const struct value *value, bool verbatim,
                              float *label, struct error *err)
{
    struct table *table = &reader->table;
    if (!value->is_gap)
        return reader->label_kind == LABEL_CLASS
                   ? value_as_word(table, value, verbatim, reader->class_name, err)
                   : value_as_number(table, value, LABEL_ADVICE, label, err);
    if (reader->label_kind == LABEL_CLASS && value->text.size && reader->options.training &&
        !table->warnings[ODDITY_GAP_AS_CLASS]) {
        table_blame(table, value->column, err,
                    ", which counts as missing, so such rows are left out; if it is a class, add "
                    "to the data section: missing_values: [\"\"]");
        table_warn(table, ODDITY_GAP_AS_CLASS, err->text);
    }
    return reader_meet_gap(reader, true, 0, err);
}

enum status reader_read_weight(struct reader *reader, struct error *err)
{
    static const char *const advice = "data.weight needs a number from 0 up in every row";
    struct value value;
    if (reader->weight_position == READER_ABSENT)
        return STATUS_OK;
    if (value_read(&reader->table, reader->weight_position, &value, err) ||
        value_as_number(&reader->table, &value, advice, &reader->weight, err))
        return err->status;
    return reader->weight >= 0 ? STATUS_OK
                               : table_blame(&reader->table, value.column, err, "; %s", advice);
}

static const struct column *feature_at(const struct schema_columns *columns, size_t index)
{
    static const struct column number = {.kind = KIND_NUMBER};
    return columns->features ? &columns->features[index] : &number;
}

enum status reader_read_features(struct reader *reader, float *values, struct error *err)
{
    const struct schema_columns *columns = reader->columns;
    size_t *runs = reader->plain_runs;
    for (size_t i = columns->count; !reader->has_runs && i--;)
        runs[i] = column_is_plain(feature_at(columns, i)) ? runs[i + 1] + 1 : 0;
    reader->has_runs = true;

    int64_t unknown = 0;
    for (size_t i = 0; i < columns->count; i++) {
        i += value_read_plain(&reader->table, reader->positions + i, runs[i], values + i);
        if (i == columns->count)
            break;
        struct value value;
        if (value_read(&reader->table, reader->positions[i], &value, err) ||
            column_read(feature_at(columns, i), &reader->table, &value, &values[i], err) ||
            (value.is_gap && reader_meet_gap(reader, false, i, err)))
            return err->status;
        unknown += !value.is_gap && isnan(values[i]);
    }
    reader->unknown_categories += reader->usable ? unknown : 0;
    return columns->bytes ? check_values(reader, false, values, columns->count, err) : STATUS_OK;
}

enum status reader_read_keys(struct reader *reader, struct error *err)
{
    const struct schema_columns *columns = reader->columns;
    return value_read_keys(&reader->table, reader->positions + columns->count, columns->key_count,
                           reader->keys, err);
}

/* A spreadsheet pads a title or a footnote to the table's width. Where the label comes first,
 * filling the gaps would make a class of it. */
static bool is_lone_label(const struct reader *reader)
{
    return reader->label_kind != LABEL_UNUSED && reader->table.record.filled == 1 &&
           reader->table.dialect.width > 2 && reader->columns->missing != MISSING_ERROR;
}

enum status reader_next_row(struct reader *reader, bool *found, struct error *err)
{
    if (table_next(&reader->table, found, err))
        return err->status;
    reader->place = reader->table.line;
    reader->usable = !is_lone_label(reader);
    return STATUS_OK;
}

enum status reader_next(struct reader *reader, float *values, float *labels, bool *found,
                        struct error *err)
{
    if (!reader->is_table) {
        reader->usable = true;
        *found = reader->next_row < reader->features.header.rows;
        return *found ? next_from_arrays(reader, values, labels, err) : STATUS_OK;
    }
    if (reader_next_row(reader, found, err))
        return err->status;
    /* Spreadsheets leave empty rows behind, which is no reason to refuse a file. */
    if (reader->table.record.filled == 0 && reader->columns->missing == MISSING_ERROR)
        reader->usable = false;
    if (!*found || !reader->usable)
        return STATUS_OK;
    if (reader_read_keys(reader, err) || reader_read_features(reader, values, err))
        return err->status;
    struct value label;
    if (reader->label_kind != LABEL_UNUSED &&
        (value_read(&reader->table, reader->label_position, &label, err) ||
         reader_take_label(reader, &label, reader->columns->label.verbatim, labels, err)))
        return err->status;
    return STATUS_OK;
}
