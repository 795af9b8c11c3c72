#include "worker/data/columns.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "common/base/util.h"

enum use { USE_NUMBER, USE_LABEL, USE_IGNORE, USE_WEIGHT, USE_CATEGORY };

static const char *const use_keys[] = {[USE_LABEL] = "data.label",
                                       [USE_IGNORE] = "data.ignore",
                                       [USE_WEIGHT] = "data.weight",
                                       [USE_CATEGORY] = "data.categorical"};

static void forget_gap_words(struct names *words)
{
    for (size_t i = 0; i < words->count; i++)
        free(words->items[i]);
    free(words->items);
    *words = (struct names){0};
}

void columns_free(struct schema_columns *columns)
{
    if (!columns)
        return;
    for (size_t i = 0; columns->features && i < columns->count; i++)
        column_fini(&columns->features[i]);
    free(columns->features);
    column_fini(&columns->label);
    free(columns->format.encoding);
    free(columns->format.delimiter);
    forget_gap_words(&columns->format.missing_values);
    free(columns->means);
    free(columns->deviations);
    vocabulary_fini(&columns->classes);
    free(columns->target_means);
    free(columns);
}

static bool replace(char **text, const char *by)
{
    if (!by)
        return true;
    free(*text);
    return (*text = strdup(by));
}

bool columns_remember_format(struct schema_columns *columns, const struct format_config *format)
{
    struct names *words = &columns->format.missing_values;
    size_t count = format->missing_values.count;
    if (count) {
        forget_gap_words(words);
        if (!(words->items = calloc(count, sizeof *words->items)))
            return false;
        for (; words->count < count; words->count++)
            if (!replace(&words->items[words->count], format->missing_values.items[words->count]))
                return false;
    }
    return replace(&columns->format.encoding, format->encoding) &&
           replace(&columns->format.delimiter, format->delimiter);
}

/* Calling the label categorical is harmless: the loss decides what it is. */
static enum status assign(const struct table *table, char *const *names, size_t count, enum use use,
                          enum use *uses, struct error *err)
{
    for (size_t i = 0; i < count; i++) {
        size_t column;
        if (table_find(table, names[i], &column, err)) {
            error_prefix(err, "%s", use_keys[use]);
            return err->status;
        }
        if (uses[column] == USE_LABEL && use != USE_CATEGORY)
            return error_set(err, STATUS_INVALID,
                             "%s names \"%s\", which is the label of %s; set data.label "
                             "to the column to predict",
                             use_keys[use], names[i], table->name);
        if (uses[column] == USE_NUMBER)
            uses[column] = use;
    }
    return STATUS_OK;
}

static enum status assign_all(const struct table *table, const struct data_config *config,
                              enum use *uses, struct error *err)
{
    if (!config->label)
        uses[table->dialect.width - 1] = USE_LABEL;
    if (assign(table, &config->label, config->label != NULL, USE_LABEL, uses, err) ||
        assign(table, &config->weight, config->weight != NULL, USE_WEIGHT, uses, err) ||
        assign(table, config->ignore.items, config->ignore.count, USE_IGNORE, uses, err) ||
        assign(table, config->categorical.items, config->categorical.count, USE_CATEGORY, uses,
               err))
        return err->status;
    /* pandas and R put row numbers there, which would give away the class in a sorted table. */
    if (table->names && !*table->names[0] && uses[0] == USE_NUMBER)
        uses[0] = USE_IGNORE;
    return STATUS_OK;
}

static enum status adopt(struct schema_columns *columns, const struct table *table,
                         const enum use *uses, struct error *err)
{
    for (size_t position = 0; position < columns->file_width; position++) {
        if (uses[position] == USE_IGNORE || uses[position] == USE_WEIGHT)
            continue;
        struct column *column =
            uses[position] == USE_LABEL ? &columns->label : &columns->features[columns->count++];
        column->position = position;
        column->kind = uses[position] == USE_CATEGORY ? KIND_CATEGORY : KIND_NUMBER;
        if (!table->names)
            continue;
        size_t found; /* Other files will be matched by name, so it must be the only one. */
        if (table_find_name(table, table->names[position], &found, err))
            return err->status;
        if (!(column->name = strdup(table->names[position])))
            return error_no_memory(err);
    }
    if (columns->count == 0)
        return error_set(err, STATUS_INVALID, "%s has no column to learn from beside its label",
                         table->name);
    return STATUS_OK;
}

enum status columns_from_table(struct schema_columns *columns, const struct table *table,
                               const struct data_config *config, struct error *err)
{
    size_t width = table->dialect.width;
    if (width < 2)
        return error_set(err, STATUS_INVALID,
                         "%s has one column; expected features and a label, separated by commas, "
                         "semicolons, tabs, bars or spaces, or by what data.delimiter names",
                         table->name);
    columns->file_width = width;
    columns->missing = config->missing;
    columns->standardise = config->normalize != NORMALIZE_NONE;
    columns->features = calloc(width, sizeof *columns->features);
    enum use *uses = calloc(width, sizeof *uses);
    enum status status =
        columns->features && uses ? assign_all(table, config, uses, err) : error_no_memory(err);
    if (status == STATUS_OK)
        status = adopt(columns, table, uses, err);
    free(uses);
    return status;
}

enum status columns_from_array(struct schema_columns *columns, const struct array *array,
                               const struct data_config *config, struct error *err)
{
    columns->count = columns->label.position = array->header.width;
    columns->file_width = columns->count + 1;
    columns->bytes = array_holds_bytes(array);
    columns->missing = config->missing ? config->missing : MISSING_ERROR;
    columns->standardise = config->normalize == NORMALIZE_STANDARD;
    if (columns_need_statistics(columns) && columns->count > DATA_COLUMNS_MAX)
        return error_set(err, STATUS_INVALID,
                         "data.train has %zu values a row; the limit for `normalize: standard` and "
                         "`missing: mean` is %d",
                         columns->count, DATA_COLUMNS_MAX);
    return STATUS_OK;
}

bool columns_are_named(const struct data_config *config)
{
    return config->label || config->ignore.count || config->categorical.count;
}

enum status columns_locate(const struct table *table, const struct data_config *config,
                           size_t count, size_t *positions, size_t *label_position,
                           struct error *err)
{
    enum use *uses = calloc(table->dialect.width, sizeof *uses);
    enum status status = uses ? assign_all(table, config, uses, err) : error_no_memory(err);
    size_t found = 0;
    for (size_t i = 0; status == STATUS_OK && i < table->dialect.width; i++) {
        if (uses[i] == USE_CATEGORY)
            status = error_set(err, STATUS_INVALID,
                               "%s has a column under data.categorical, but data.train is an "
                               "array, which names no categories; encode the column as in training",
                               table->name);
        else if (uses[i] == USE_LABEL)
            *label_position = i;
        else if (uses[i] == USE_NUMBER && found++ < count)
            positions[found - 1] = i;
    }
    free(uses);
    if (status == STATUS_OK && found != count)
        return error_set(err, STATUS_INVALID,
                         "%s has %zu columns beside its label and data.ignore, but data.train has "
                         "%zu values a row",
                         table->name, found, count);
    return status;
}

enum status columns_admit_array(const struct schema_columns *columns, const struct array *array,
                                const char *name, struct error *err)
{
    if (columns_count_kind(columns, KIND_NUMBER) != columns->count)
        return error_set(
            err, STATUS_INVALID,
            "%s is an array, but the model has categorical columns or dates; give a table", name);
    if (array->header.width != columns->count)
        return error_set(err, STATUS_INVALID, "%s has %zu values a row, but the model takes %zu",
                         name, array->header.width, columns->count);
    if (array_holds_bytes(array) && !columns->bytes)
        return error_set(err, STATUS_INVALID,
                         "%s holds bytes, which are divided by 255, but the training data did not; "
                         "save it as float32 on the training data's scale",
                         name);
    return STATUS_OK;
}

static bool fills_gaps(const struct schema_columns *columns)
{
    return columns->missing == MISSING_MEAN || columns->missing == MISSING_DEFAULT;
}

bool columns_need_statistics(const struct schema_columns *columns)
{
    return columns->standardise || fills_gaps(columns);
}

size_t columns_count_kind(const struct schema_columns *columns, enum column_kind kind)
{
    size_t count = !columns->features && kind == KIND_NUMBER ? columns->count : 0;
    for (size_t i = 0; columns->features && i < columns->count; i++)
        count += columns->features[i].kind == kind;
    return count;
}

size_t columns_input_width(const struct schema_columns *columns)
{
    size_t width = columns->features ? 0 : columns->count;
    for (size_t i = 0; columns->features && i < columns->count; i++)
        width += column_input_count(&columns->features[i]);
    return width;
}

VECTORISED static void standardise(const float *values, const double *means,
                                   const double *deviations, size_t count, float *inputs)
{
    for (size_t i = 0; i < count; i++) {
        float scaled = (float)((values[i] - means[i]) / deviations[i]);
        inputs[i] = isnan(values[i]) ? 0 : scaled;
    }
}

static void encode_numbers(const struct schema_columns *columns, size_t first, size_t count,
                           const float *values, float *inputs)
{
    if (columns->standardise)
        standardise(values, columns->means + first, columns->deviations + first, count, inputs);
    else if (fills_gaps(columns))
        for (size_t i = 0; i < count; i++)
            inputs[i] = isnan(values[i]) ? (float)columns->means[first + i] : values[i];
    else if (inputs != values)
        memcpy(inputs, values, count * sizeof *inputs);
}

void columns_encode(const struct schema_columns *columns, const float *values, float *inputs)
{
    size_t first = 0; /* Of the numbers that are still to be encoded. */
    for (size_t i = 0; inputs != values && columns->features && i < columns->count; i++) {
        const struct column *feature = &columns->features[i];
        if (feature->kind == KIND_NUMBER)
            continue;
        encode_numbers(columns, first, i - first, values + first, inputs);
        inputs += i - first;
        column_encode(feature, values[i], inputs);
        inputs += column_input_count(feature);
        first = i + 1;
    }
    encode_numbers(columns, first, columns->count - first, values + first, inputs);
}
