#include "worker/data/columns.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/base/util.h"

enum use { USE_NUMBER, USE_LABEL, USE_IGNORE, USE_CATEGORY };

static const char *const use_keys[] = {
    [USE_LABEL] = "data.label", [USE_IGNORE] = "data.ignore", [USE_CATEGORY] = "data.categorical"};

void columns_free(struct schema_columns *columns)
{
    if (!columns)
        return;
    for (size_t i = 0; columns->features && i < columns->count; i++) {
        free(columns->features[i].name);
        vocabulary_fini(&columns->features[i].categories);
    }
    free(columns->features);
    free(columns->label.name);
    free(columns->means);
    free(columns->deviations);
    vocabulary_fini(&columns->classes);
    free(columns->target_means);
    free(columns);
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
        if (uses[column] == USE_LABEL && use == USE_IGNORE)
            return error_set(err, STATUS_INVALID,
                             "data.ignore names \"%s\", which is the label of %s; set data.label "
                             "to the column to predict",
                             names[i], table->name);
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
        assign(table, &config->weight, config->weight != NULL, USE_IGNORE, uses, err) ||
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
        if (uses[position] == USE_IGNORE)
            continue;
        struct column *column =
            uses[position] == USE_LABEL ? &columns->label : &columns->features[columns->count++];
        column->position = position;
        column->categorical = uses[position] == USE_CATEGORY;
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
                         "semicolons, tabs or bars",
                         table->name);
    columns->file_width = width;
    columns->missing = config->missing ? config->missing : MISSING_ERROR;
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

bool columns_need_statistics(const struct schema_columns *columns)
{
    return columns->standardise || columns->missing == MISSING_MEAN;
}

bool columns_is_categorical(const struct schema_columns *columns, size_t feature)
{
    return columns->features && columns->features[feature].categorical;
}

bool columns_any_categorical(const struct schema_columns *columns)
{
    for (size_t i = 0; columns->features && i < columns->count; i++)
        if (columns->features[i].categorical)
            return true;
    return false;
}

size_t columns_input_width(const struct schema_columns *columns)
{
    size_t width = columns->count;
    for (size_t i = 0; columns->features && i < columns->count; i++)
        if (columns->features[i].categorical)
            width += columns->features[i].categories.count - 1;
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
    else if (columns->missing == MISSING_MEAN)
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
        if (!feature->categorical)
            continue;
        encode_numbers(columns, first, i - first, values + first, inputs);
        inputs += i - first;
        memset(inputs, 0, feature->categories.count * sizeof *inputs);
        if (!isnan(values[i]))
            inputs[(size_t)values[i]] = 1;
        inputs += feature->categories.count;
        first = i + 1;
    }
    encode_numbers(columns, first, columns->count - first, values + first, inputs);
}

const char *column_title(const struct column *column, char title[COLUMN_TITLE_SIZE])
{
    if (column->name)
        snprintf(title, COLUMN_TITLE_SIZE, "\"%.60s\"", column->name);
    else
        snprintf(title, COLUMN_TITLE_SIZE, "%zu", column->position);
    return title;
}
