#include "worker/data/schema.h"

#include <stdlib.h>
#include <string.h>

#include "common/base/text.h"
#include "common/base/util.h"
#include "common/job/tables.h"
#include "worker/data/layout.h"
#include "worker/data/reader.h"

static const char *const missing_spellings[] = {[MISSING_DEFAULT] = "error",
                                                [MISSING_ERROR] = "error",
                                                [MISSING_DROP] = "drop",
                                                [MISSING_MEAN] = "mean",
                                                NULL};

void schema_free(struct schema *schema)
{
    if (schema)
        columns_free(schema->columns);
    free(schema);
}

double schema_unscale(const struct schema *schema, size_t output, float value)
{
    return value * schema->target_deviation + schema->target_means[output];
}

void schema_scale(const struct schema *schema, float *targets)
{
    for (size_t i = 0; loss_is_regression(schema->loss) && i < schema->target_width; i++)
        targets[i] = (float)((targets[i] - schema->target_means[i]) / schema->target_deviation);
}

static bool name_keys(struct schema_columns *columns)
{
    if (!(columns->key_names = calloc(columns->key_count + 1, sizeof *columns->key_names)))
        return false;
    for (size_t i = 0; i < columns->key_count; i++) {
        const char *name = columns->keys[i].name;
        size_t size = name ? strlen(name) : 0;
        char index[24];
        snprintf(index, sizeof index, "%zu", columns->keys[i].position);
        bool serves = size && size <= SCHEMA_KEY_NAME_MAX && text_is_printable(name, size);
        if (!(columns->key_names[i] = strdup(serves ? name : index)))
            return false;
    }
    return true;
}

enum status layout_derive_widths(struct schema *schema, struct error *err)
{
    struct schema_columns *columns = schema->columns;
    if (!columns->key_names && !name_keys(columns))
        return error_no_memory(err);
    columns->all_numbers = columns_count_kind(columns, KIND_NUMBER) == columns->count;
    schema->key_count = columns->key_count;
    schema->key_names = (const char *const *)columns->key_names;
    schema->input_width = columns_input_width(columns);
    schema->class_count = columns->classes.count;
    schema->class_names = (const char *const *)columns->classes.names;
    schema->output_width =
        schema->loss == LOSS_CROSS_ENTROPY ? schema->class_count : schema->target_width;
    schema->target_means = columns->target_means;
    for (size_t i = 0; columns->features && i < columns->count; i++)
        if (column_input_count(&columns->features[i]) == 0)
            return error_set(err, STATUS_INVALID, "the description of the data lacks categories");
    if (schema->input_width > DATA_WIDTH_MAX)
        return error_set(err, STATUS_INVALID,
                         "the categories make %zu inputs; the limit is %d, so list the columns "
                         "with the most under model.embeddings.columns",
                         schema->input_width, DATA_WIDTH_MAX);
    return STATUS_OK;
}

/* Consumes both, and gives NULL if either is. */
static json_t *appended(json_t *array, json_t *item)
{
    if (json_array_append_new(array, item) == 0)
        return array;
    json_decref(array);
    return NULL;
}

json_t *layout_to_json(const struct schema_columns *columns)
{
    if (!columns->features)
        return json_pack("{sI sb}", "width", (json_int_t)columns->count, "bytes", columns->bytes);
    json_t *features = json_array();
    for (size_t i = 0; i < columns->count; i++)
        features = appended(features, column_to_json(&columns->features[i]));
    json_t *json = json_pack("{sI so so}", "width", (json_int_t)columns->file_width, "features",
                             features, "label", column_to_json(&columns->label));
    if (columns->key_count == 0)
        return json;
    json_t *keys = json_array();
    for (size_t i = 0; i < columns->key_count; i++)
        keys = appended(keys, column_to_json(&columns->keys[i]));
    if (json_object_set_new(json, "keys", keys) == 0)
        return json;
    json_decref(json);
    return NULL;
}

static json_t *numbers_to_json(const double *numbers, size_t count)
{
    json_t *array = json_array();
    for (size_t i = 0; numbers && i < count; i++)
        array = appended(array, json_real(numbers[i]));
    return array;
}

static bool has_format(const struct format_config *format)
{
    return format->encoding || format->delimiter || format->missing_values.count;
}

static json_t *format_to_json(const struct format_config *format)
{
    json_t *gaps = json_array();
    for (size_t i = 0; i < format->missing_values.count; i++)
        gaps = appended(gaps, json_string(format->missing_values.items[i]));
    return json_pack("{ss* ss* so}", "encoding", format->encoding, "delimiter", format->delimiter,
                     "missing_values", gaps);
}

int layout_version(const struct schema_columns *columns)
{
    bool fits = !has_format(&columns->format) && column_fits_version_1(&columns->label);
    for (size_t i = 0; columns->features && i < columns->count; i++)
        fits &= column_fits_version_1(&columns->features[i]);
    return columns->key_count ? 3 : fits ? 1 : 2;
}

char *schema_hint(const struct schema *schema)
{
    const struct schema_columns *columns = schema->columns;
    if (columns->missing != MISSING_DEFAULT)
        return strdup("");
    json_t *json =
        json_pack("{ss so}", "missing", "mean", "means",
                  numbers_to_json(columns->standardise ? NULL : columns->means, columns->count));
    char *text = json_dumps(json, JSON_COMPACT);
    json_decref(json);
    return text;
}

char *schema_to_json(const struct schema *schema)
{
    const struct schema_columns *columns = schema->columns;
    size_t measured =
        columns->missing == MISSING_DEFAULT && !columns->standardise ? 0 : columns->count;
    json_t *categories = json_array();
    for (size_t i = 0; columns->features && i < columns->count; i++)
        if (columns->features[i].kind == KIND_CATEGORY)
            categories = appended(categories, vocabulary_to_json(&columns->features[i].categories));
    json_t *json =
        json_pack("{si ss so ss sb so so so so so sf}", "version", layout_version(columns), "loss",
                  loss_names[schema->loss], "columns", layout_to_json(columns), "missing",
                  missing_spellings[columns->missing], "standardise", columns->standardise, "means",
                  numbers_to_json(columns->means, measured), "deviations",
                  numbers_to_json(columns->deviations, measured), "categories", categories,
                  "classes", vocabulary_to_json(&columns->classes), "target_means",
                  numbers_to_json(columns->target_means, schema->target_width), "target_deviation",
                  schema->target_deviation);
    bool ok = !has_format(&columns->format) ||
              json_object_set_new(json, "format", format_to_json(&columns->format)) == 0;
    char *text = ok ? json_dumps(json, JSON_COMPACT) : NULL;
    json_decref(json);
    return text;
}

static bool read_choice(const json_t *json, const char *const *spellings, int *choice)
{
    for (*choice = 0; json_is_string(json) && spellings[*choice]; ++*choice)
        if (strcmp(json_string_value(json), spellings[*choice]) == 0)
            return true;
    return false;
}

static bool read_numbers(const json_t *json, size_t count, bool positive, double **numbers)
{
    if (json_array_size(json) != count || !(*numbers = calloc(count + 1, sizeof **numbers)))
        return false;
    for (size_t i = 0; i < count; i++) {
        const json_t *number = json_array_get(json, i);
        (*numbers)[i] = json_number_value(number);
        if (!json_is_number(number) || (positive && (*numbers)[i] <= 0))
            return false;
    }
    return true;
}

static bool read_names(const json_t *json, struct vocabulary *names)
{
    return json_array_size(json) <= DATA_CATEGORIES_MAX && vocabulary_add_json(names, json) &&
           names->count == json_array_size(json);
}

static bool read_keys(const json_t *json, struct schema_columns *columns)
{
    size_t count = json_array_size(json);
    if (count > TABLES_MAX || !(columns->keys = calloc(count + 1, sizeof *columns->keys)))
        return false;
    columns->key_count = count;
    for (size_t i = 0; i < count; i++) {
        struct column *key = &columns->keys[i];
        if (!column_from_json(json_array_get(json, i), columns->file_width, key) ||
            !key->name != !columns->label.name || key->position == columns->label.position)
            return false;
        for (size_t j = 0; j < columns->count + i; j++)
            if (columns_read_at(columns, j)->position == key->position)
                return false;
    }
    return columns_read_count(columns) > 0;
}

bool layout_from_json(json_t *json, struct schema_columns *columns)
{
    json_int_t width;
    int bytes = false;
    json_t *features = NULL, *label = NULL;
    if (json_unpack(json, "{sI s?b s?o s?o}", "width", &width, "bytes", &bytes, "features",
                    &features, "label", &label) ||
        width < 1 || width > (features ? DATA_COLUMNS_MAX : DATA_WIDTH_MAX))
        return false;
    if (!features) {
        columns->count = columns->label.position = (size_t)width;
        columns->file_width = columns->count + 1;
        columns->bytes = bytes;
        return true;
    }
    columns->file_width = (size_t)width;
    columns->count = json_array_size(features);
    if (!column_from_json(label, columns->file_width, &columns->label) ||
        !(columns->features = calloc(columns->count + 1, sizeof *columns->features)))
        return false;
    for (size_t i = 0; i < columns->count; i++) {
        struct column *feature = &columns->features[i];
        if (!column_from_json(json_array_get(features, i), columns->file_width, feature) ||
            !feature->name != !columns->label.name ||
            feature->position == columns->label.position ||
            (i && feature->position <= feature[-1].position))
            return false;
    }
    return read_keys(json_object_get(json, "keys"), columns);
}

static bool read_categories(const json_t *json, struct schema_columns *columns)
{
    size_t next = 0;
    for (size_t i = 0; columns->features && i < columns->count; i++) {
        struct column *feature = &columns->features[i];
        if (feature->kind == KIND_CATEGORY &&
            (!read_names(json_array_get(json, next++), &feature->categories) ||
             feature->categories.count == 0))
            return false;
    }
    return json_is_array(json) && next == json_array_size(json);
}

static bool read_format(json_t *json, struct schema_columns *columns)
{
    struct format_config format = {0};
    struct vocabulary gaps = {0};
    json_t *words;
    bool ok = json_unpack(json, "{s?s s?s so}", "encoding", &format.encoding, "delimiter",
                          &format.delimiter, "missing_values", &words) == 0 &&
              (!format.delimiter || config_delimiter(format.delimiter)) &&
              vocabulary_add_json(&gaps, words);
    format.missing_values = (struct names){gaps.names, gaps.count};
    ok = ok && columns_remember_format(columns, &format);
    vocabulary_fini(&gaps);
    return ok;
}

static bool read_hint(const char *hint, struct schema_columns *columns)
{
    if (!hint || !*hint || columns->missing != MISSING_ERROR)
        return true;
    json_t *json = json_loads(hint, 0, NULL);
    bool ok =
        json && (columns->standardise || read_numbers(json_object_get(json, "means"),
                                                      columns->count, false, &columns->means));
    json_decref(json);
    if (ok && !columns->deviations &&
        (columns->deviations = calloc(columns->count + 1, sizeof(double))))
        for (size_t i = 0; i < columns->count; i++)
            columns->deviations[i] = 1;
    columns->missing = MISSING_DEFAULT;
    return ok && columns->deviations;
}

static bool classes_suit_loss(const struct schema *schema)
{
    size_t count = schema->columns->classes.count;
    if (label_kind_of(schema->loss, schema->target_width) != LABEL_CLASS)
        return count == 0;
    return schema->target_width == 1 &&
           (schema->loss == LOSS_CROSS_ENTROPY ? count >= 2 : count == 2);
}

/* Returns the name of the first bad field, or NULL. */
static const char *read_fields(json_t *json, struct schema *schema)
{
    struct schema_columns *columns = schema->columns;
    int loss, missing;
    if (!read_choice(json_object_get(json, "loss"), loss_names, &loss))
        return "loss";
    if (!read_choice(json_object_get(json, "missing"), missing_spellings + MISSING_ERROR, &missing))
        return "missing";
    if (!json_is_boolean(json_object_get(json, "standardise")))
        return "standardise";
    schema->loss = (enum loss)loss;
    columns->missing = (enum missing)(MISSING_ERROR + missing);
    columns->standardise = json_is_true(json_object_get(json, "standardise"));

    if (!layout_from_json(json_object_get(json, "columns"), columns))
        return "columns";
    if (!read_categories(json_object_get(json, "categories"), columns))
        return "categories";
    json_t *format = json_object_get(json, "format");
    if (format && !read_format(format, columns))
        return "format";
    if (columns_need_statistics(columns)) {
        if (!read_numbers(json_object_get(json, "means"), columns->count, false, &columns->means))
            return "means";
        if (!read_numbers(json_object_get(json, "deviations"), columns->count, true,
                          &columns->deviations))
            return "deviations";
    }
    const json_t *target_means = json_object_get(json, "target_means");
    schema->target_width = json_array_size(target_means);
    if (!schema->target_width ||
        !read_numbers(target_means, schema->target_width, false, &columns->target_means))
        return "target_means";
    schema->target_deviation = json_number_value(json_object_get(json, "target_deviation"));
    if (schema->target_deviation <= 0)
        return "target_deviation";
    if (!read_names(json_object_get(json, "classes"), &columns->classes) ||
        !classes_suit_loss(schema))
        return "classes";
    return NULL;
}

static enum status read_schema(json_t *json, const char *hint, struct schema *schema,
                               struct error *err)
{
    json_int_t version = json_integer_value(json_object_get(json, "version"));
    if (version > SCHEMA_VERSION)
        return error_set(err, STATUS_INVALID,
                         "the description of the data has version %lld, but this psd-worker reads "
                         "up to %d; use a newer one",
                         (long long)version, SCHEMA_VERSION);
    const char *field = version < 1 ? "version" : read_fields(json, schema);
    if (!field && !read_hint(hint, schema->columns))
        field = "hint";
    if (field)
        return error_set(err, STATUS_INVALID, "the description of the data is damaged at \"%s\"",
                         field);
    return layout_derive_widths(schema, err);
}

enum status schema_from_json(const char *text, const char *hint, struct schema **out,
                             struct error *err)
{
    json_error_t fault;
    json_t *json = json_loads(text, JSON_REJECT_DUPLICATES, &fault);
    if (!json)
        return error_set(err, STATUS_INVALID, "the description of the data is not JSON: %s",
                         fault.text);
    struct schema *schema = calloc(1, sizeof *schema);
    enum status status = schema && (schema->columns = calloc(1, sizeof *schema->columns))
                             ? read_schema(json, hint, schema, err)
                             : error_no_memory(err);
    json_decref(json);
    if (status == STATUS_OK)
        *out = schema;
    else
        schema_free(schema);
    return status;
}
