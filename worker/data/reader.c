#include "worker/data/reader.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/base/util.h"

#define FEATURE_ADVICE                                                                  \
    "list the column under data.categorical or data.ignore, or empty the cell and set " \
    "data.missing"
#define LABEL_ADVICE "`loss: mse` needs numbers, and classes need `loss: cross_entropy`"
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
    if (input_init(input, path, err))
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

enum status reader_init(struct reader *reader, const char *features, const char *labels,
                        const struct vocabulary *expected, struct error *err)
{
    *reader = (struct reader){.label_width = 1};
    struct input *input = &reader->input;
    if (input_init(input, features, err))
        return err->status;
    reader->is_table = !array_header_recognise(input->head, input->head_size);
    if (reader->is_table ? table_init(&reader->table, input, expected, err)
                         : array_load(&reader->features, input, err))
        return err->status;
    if (labels && reader->is_table)
        return error_set(err, STATUS_INVALID,
                         "%s is not IDX or .npy, so it cannot have a file of labels; a table holds "
                         "its labels in a column",
                         input->name);
    return labels ? open_labels(reader, labels, err) : STATUS_OK;
}

void reader_fini(struct reader *reader)
{
    table_fini(&reader->table);
    array_fini(&reader->features);
    array_fini(&reader->labels);
    input_fini(&reader->input);
    input_fini(&reader->label_input);
    free(reader->positions);
    reader->positions = NULL;
}

bool reader_expect(struct vocabulary *expected, const char *name)
{
    char *key = word_key(word_cell(name));
    bool ok = key && (!*key || vocabulary_add(expected, key) != VOCABULARY_ABSENT);
    free(key);
    return ok;
}

static bool expect_features(struct vocabulary *expected, const struct schema_columns *columns)
{
    for (size_t i = 0; i < columns->count; i++)
        if (!reader_expect(expected, columns->features[i].name))
            return false;
    return true;
}

enum status reader_init_for(struct reader *reader, const char *features, const char *labels,
                            const struct schema_columns *columns, struct error *err)
{
    if (!columns->label.name)
        return reader_init(reader, features, labels, NULL, err);
    *reader = (struct reader){0};
    struct vocabulary expected = {0};
    enum status status = expect_features(&expected, columns)
                             ? reader_init(reader, features, labels, &expected, err)
                             : error_no_memory(err);
    vocabulary_fini(&expected);
    return status;
}

static enum status bind_by_name(struct reader *reader, struct error *err)
{
    const struct schema_columns *columns = reader->columns;
    const struct table *table = &reader->table;
    bool *taken = calloc(table->dialect.width, sizeof *taken);
    enum status status = taken ? STATUS_OK : error_no_memory(err);
    size_t count = columns->count + (reader->label_kind != LABEL_UNUSED);
    for (size_t i = 0; status == STATUS_OK && i < count; i++) {
        const char *name = i < columns->count ? columns->features[i].name : columns->label.name;
        size_t *position = i < columns->count ? &reader->positions[i] : &reader->label_position;
        status = table_find_name(table, name, position, err);
        if (status == STATUS_OK && taken[*position])
            status = error_set(err, STATUS_INVALID,
                               "%s: column \"%s\" matches both \"%s\" and another of the model's "
                               "columns; spell the names as in training",
                               table->name, table->names[*position], name);
        else if (status == STATUS_OK)
            taken[*position] = true;
    }
    free(taken);
    return status;
}

/* The number of columns tells whether the label, or the ignored columns too, are left out. */
static enum status bind_by_position(struct reader *reader, struct error *err)
{
    const struct schema_columns *columns = reader->columns;
    struct dialect *dialect = &reader->table.dialect;
    size_t full = columns->file_width, label = columns->label.position;
    if (!reader->table.names && dialect->width < full - 1 && dialect->cells <= full &&
        dialect->cells >= full - 1)
        dialect->width = dialect->cells; /* The empty columns at the right are gaps. */

    size_t width = dialect->width;
    bool unlabelled = reader->label_kind == LABEL_UNUSED;
    if (width != full && !(unlabelled && (width == full - 1 || width == columns->count)))
        return error_set(err, STATUS_INVALID,
                         "%s has %zu columns, but the training data had %zu with the label; "
                         "without a header in both, columns are matched by position",
                         reader->table.name, width, full);
    if (width < full && dialect->cells == full && !reader->table.names) {
        if (label != full - 1)
            return error_set(err, STATUS_INVALID,
                             "%s has an empty last column, so it is unclear whether it holds the "
                             "label; add a header, or remove the label's column or the empty one",
                             reader->table.name);
        dialect->width = full;
    }
    reader->label_position = label;
    for (size_t i = 0; i < columns->count; i++) {
        size_t position = columns->features ? columns->features[i].position : i;
        reader->positions[i] = width == full       ? position
                               : width == full - 1 ? position - (position > label)
                                                   : i;
    }
    return STATUS_OK;
}

static enum status bind_arrays(const struct reader *reader, struct error *err)
{
    const struct schema_columns *columns = reader->columns;
    const char *name = reader->input.name;
    if (reader->any_categorical)
        return error_set(err, STATUS_INVALID,
                         "%s is an array, but the model has categorical columns; give a table",
                         name);
    if (reader->features.header.width != columns->count)
        return error_set(err, STATUS_INVALID, "%s has %zu values a row, but the model takes %zu",
                         name, reader->features.header.width, columns->count);
    if (array_holds_bytes(&reader->features) && !columns->bytes)
        return error_set(err, STATUS_INVALID,
                         "%s holds bytes, which are divided by 255, but the training data did not; "
                         "save it as float32 on the training data's scale",
                         name);
    if (reader->label_kind != LABEL_UNUSED && !reader->labels.mapping)
        return error_set(err, STATUS_INVALID, "%s is an array, so it needs a second file of labels",
                         name);
    if (reader->label_kind == LABEL_CLASS && reader->label_width != 1)
        return error_set(err, STATUS_INVALID,
                         "%s has %zu values a row; expected one class, such as labels.argmax(1)",
                         reader->label_input.name, reader->label_width);
    return STATUS_OK;
}

enum status reader_bind(struct reader *reader, const struct schema_columns *columns,
                        enum label_kind label_kind, bool training, struct error *err)
{
    reader->columns = columns;
    reader->label_kind = label_kind;
    reader->training = training;
    reader->any_categorical = columns_any_categorical(columns);
    if (!reader->is_table)
        return bind_arrays(reader, err);
    reader->positions = calloc(columns->count, sizeof *reader->positions);
    if (!reader->positions)
        return error_no_memory(err);
    if (reader->naming)
        return columns_locate(&reader->table, reader->naming, columns->count, reader->positions,
                              &reader->label_position, err);
    return reader->table.names && columns->label.name ? bind_by_name(reader, err)
                                                      : bind_by_position(reader, err);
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

static enum status meet_gap(struct reader *reader, bool is_label, size_t index, struct error *err)
{
    if (reader->columns->missing == MISSING_ERROR)
        return blame_value(reader, is_label, index, "a missing value",
                           reader->training ? GAP_ADVICE : SETTLED_GAP_ADVICE, err);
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
        if (isnan(values[i]) && meet_gap(reader, is_label, i, err))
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

static enum status read_label(struct reader *reader, float *label, struct error *err)
{
    bool gap = false;
    if (reader->label_kind == LABEL_CLASS) {
        if (table_word(&reader->table, reader->label_position, reader->class_name, err))
            return err->status;
        gap = !*reader->class_name;
    } else if (reader->label_kind != LABEL_UNUSED &&
               table_numbers(&reader->table, &reader->label_position, 1, label, &gap, LABEL_ADVICE,
                             err)) {
        return err->status;
    }
    return gap ? meet_gap(reader, true, 0, err) : STATUS_OK;
}

static enum status number_category(struct reader *reader, size_t feature, float *value,
                                   struct error *err)
{
    char word[DATA_NAME_MAX + 1];
    if (table_word(&reader->table, reader->positions[feature], word, err))
        return err->status;
    size_t number = reader->learnt
                        ? vocabulary_add(&reader->learnt[feature], word)
                        : vocabulary_find(&reader->columns->features[feature].categories, word);
    if (reader->learnt && number == VOCABULARY_ABSENT)
        return error_no_memory(err);
    if (reader->learnt && number >= DATA_CATEGORIES_MAX)
        return table_blame(&reader->table, reader->positions[feature], err,
                           ", which is over the limit of %d categories; if the column tells rows "
                           "apart, list it under data.ignore",
                           DATA_CATEGORIES_MAX);
    reader->unknown_categories += number == VOCABULARY_ABSENT;
    *value = number == VOCABULARY_ABSENT ? NAN : (float)number;
    return STATUS_OK;
}

/* Reads the numbers, and of each category only whether it is a gap. */
static enum status read_features(struct reader *reader, float *values, struct error *err)
{
    const struct schema_columns *columns = reader->columns;
    const char *advice = reader->training ? FEATURE_ADVICE : "it held numbers in training";
    bool gaps = false;
    size_t first = 0; /* Of the numbers that are still to be read. */
    for (size_t i = 0; reader->any_categorical && i < columns->count; i++) {
        if (!columns_is_categorical(columns, i))
            continue;
        char word[DATA_NAME_MAX + 1];
        if (table_numbers(&reader->table, reader->positions + first, i - first, values + first,
                          &gaps, advice, err) ||
            table_word(&reader->table, reader->positions[i], word, err))
            return err->status;
        values[i] = *word ? 0 : NAN;
        gaps |= !*word;
        first = i + 1;
    }
    if (table_numbers(&reader->table, reader->positions + first, columns->count - first,
                      values + first, &gaps, advice, err))
        return err->status;
    return gaps || columns->bytes ? check_values(reader, false, values, columns->count, err)
                                  : STATUS_OK;
}

/* A spreadsheet pads a title or a footnote to the table's width. Where the label comes first,
 * `missing: mean` would make a class of it. */
static bool is_lone_label(const struct reader *reader)
{
    return reader->label_kind != LABEL_UNUSED && reader->table.record.filled == 1 &&
           reader->table.dialect.width > 2;
}

static enum status read_weight(struct reader *reader, struct error *err)
{
    static const char *const advice = "data.weight needs a number from 0 up in every row";
    bool gap = false;
    if (table_numbers(&reader->table, &reader->weight_position, 1, &reader->weight, &gap, advice,
                      err))
        return err->status;
    if (gap || reader->weight < 0)
        return table_blame(&reader->table, reader->weight_position, err, "; %s", advice);
    return STATUS_OK;
}

static enum status next_from_table(struct reader *reader, float *values, float *label,
                                   struct error *err)
{
    reader->place = reader->table.line;
    if (read_features(reader, values, err) || read_label(reader, label, err))
        return err->status;
    reader->usable &= !is_lone_label(reader);
    if (reader->weighs && reader->usable && read_weight(reader, err))
        return err->status;
    /* Categories come last, as a row that is left out must not add any. */
    for (size_t i = 0; reader->any_categorical && reader->usable && i < reader->columns->count; i++)
        if (columns_is_categorical(reader->columns, i) && !isnan(values[i]) &&
            number_category(reader, i, &values[i], err))
            return err->status;
    return STATUS_OK;
}

enum status reader_next(struct reader *reader, float *values, float *labels, bool *found,
                        struct error *err)
{
    reader->usable = true;
    if (!reader->is_table) {
        *found = reader->next_row < reader->features.header.rows;
        return *found ? next_from_arrays(reader, values, labels, err) : STATUS_OK;
    }
    if (table_next(&reader->table, found, err))
        return err->status;
    return *found ? next_from_table(reader, values, labels, err) : STATUS_OK;
}
