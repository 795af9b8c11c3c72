#include "worker/data/columns.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "common/base/util.h"

static void forget_gap_words(struct names *words)
{
    for (size_t i = 0; i < words->count; i++)
        free(words->items[i]);
    free(words->items);
    *words = (struct names){0};
}

void columns_clear(struct schema_columns *columns)
{
    for (size_t i = 0; columns->features && i < columns->count; i++)
        column_fini(&columns->features[i]);
    free(columns->features);
    for (size_t i = 0; i < columns->key_count; i++) {
        column_fini(&columns->keys[i]);
        free(columns->key_names ? columns->key_names[i] : NULL);
    }
    free(columns->keys);
    free(columns->key_names);
    column_fini(&columns->label);
    free(columns->means);
    free(columns->deviations);
    vocabulary_fini(&columns->classes);
    free(columns->target_means);
    *columns = (struct schema_columns){.format = columns->format};
}

void columns_free(struct schema_columns *columns)
{
    if (!columns)
        return;
    columns_clear(columns);
    free(columns->format.encoding);
    free(columns->format.delimiter);
    forget_gap_words(&columns->format.missing_values);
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

void columns_take_table_settings(struct schema_columns *columns, const struct data_config *config)
{
    columns->missing = config->missing;
    columns->standardise = config->normalize != NORMALIZE_NONE;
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

enum status columns_admit_array(const struct schema_columns *columns, const struct array *array,
                                const char *name, struct error *err)
{
    if (columns->key_count || columns_count_kind(columns, KIND_NUMBER) != columns->count)
        return error_set(err, STATUS_INVALID, "%s is an array, but the model has %s; give a table",
                         name, columns->key_count ? "embeddings" : "categorical columns or dates");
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
        memmove(inputs, values, count * sizeof *inputs);
}

void columns_encode(const struct schema_columns *columns, const float *values, float *inputs)
{
    size_t first = 0; /* Of the numbers that are still to be encoded. */
    for (size_t i = 0; !columns->all_numbers && i < columns->count; i++) {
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
