#include "common/job/declaration.h"

#include <float.h>
#include <inttypes.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/base/util.h"
#include "common/config/config.h"

const char *const data_set_names[] = {"train", "validation", "test", NULL};
const char *const metric_names[] = {"none", "accuracy", "rmse", NULL};

/* An optional member may be absent or null. */
static json_t *member(const json_t *object, const char *key)
{
    json_t *value = json_object_get(object, key);
    return json_is_null(value) ? NULL : value;
}

/* NULL unless `json` is a string that C can hold whole. */
static const char *text_of(const json_t *json)
{
    const char *text = json_string_value(json);
    return text && strlen(text) == json_string_length(json) ? text : NULL;
}

static bool read_count(const json_t *json, int64_t limit, int64_t *count)
{
    *count = json_integer_value(json);
    return json_is_integer(json) && *count >= 0 && *count <= limit;
}

static enum status read_shape(const json_t *shape, struct variable *variable, struct error *err)
{
    if (!json_is_array(shape) || json_array_size(shape) > VARIABLE_RANK_MAX)
        return error_set(err, STATUS_INVALID, "the shape of \"%s\" is not a list of up to %d sizes",
                         variable->name, VARIABLE_RANK_MAX);
    variable->rank = (int)json_array_size(shape);
    variable->count = 1;
    for (int i = 0; i < variable->rank; i++)
        if (!read_count(json_array_get(shape, (size_t)i), PARAMETERS_MAX, &variable->shape[i]) ||
            __builtin_mul_overflow(variable->count, variable->shape[i], &variable->count))
            return error_set(err, STATUS_INVALID,
                             "the shape of \"%s\" is impossible; expected whole sizes from 0, and "
                             "up to %" PRId64 " parameters",
                             variable->name, PARAMETERS_MAX);
    return STATUS_OK;
}

/* `seen` has the index of each name so far. */
static enum status read_name(const json_t *json, size_t index, json_t *seen, const char **out,
                             struct error *err)
{
    const char *name = *out = text_of(json_object_get(json, "name"));
    if (!name || !name[0] || strlen(name) > VARIABLE_NAME_MAX)
        return error_set(err, STATUS_INVALID, "variable %zu needs a name of 1 to %d bytes", index,
                         VARIABLE_NAME_MAX);
    if (strcmp(name, "__metadata__") == 0)
        return error_set(err, STATUS_INVALID, "the name \"%s\" is reserved by safetensors", name);
    if (json_object_get(seen, name))
        return error_set(err, STATUS_INVALID, "two variables are named \"%s\"", name);
    if (json_object_set_new_nocheck(seen, name, json_integer((json_int_t)index)) != 0)
        return error_no_memory(err);
    return STATUS_OK;
}

static enum status add_variable(struct declaration *declaration, const json_t *json, json_t *seen,
                                struct error *err)
{
    struct variable variable = {.first = declaration_size(declaration),
                                .original = declaration->variable_count};
    if (read_name(json, variable.original, seen, &variable.name, err) != STATUS_OK ||
        read_shape(json_object_get(json, "shape"), &variable, err) != STATUS_OK)
        return err->status;
    if (variable.count > PARAMETERS_MAX - variable.first)
        return error_set(err, STATUS_INVALID,
                         "with \"%s\" the model passes the limit of %" PRId64 " parameters",
                         variable.name, PARAMETERS_MAX);
    bool frozen = json_is_true(json_object_get(json, "frozen"));
    bool trained = !frozen && !json_is_false(json_object_get(json, "trained"));
    if (!frozen && (trained ? declaration->trained : declaration->total) < variable.first)
        return error_set(err, STATUS_INVALID, "\"%s\" must come before the %s variables",
                         variable.name, declaration->frozen ? "frozen" : "untrained");
    declaration->trained += trained ? variable.count : 0;
    *(frozen ? &declaration->frozen : &declaration->total) += variable.count;
    declaration->variables[declaration->variable_count++] = variable;
    declaration->name_count++;
    return STATUS_OK;
}

static enum status add_alias(struct declaration *declaration, const json_t *json, json_t *seen,
                             struct error *err)
{
    const char *name, *of = text_of(json_object_get(json, "of"));
    if (read_name(json, declaration->name_count, seen, &name, err) != STATUS_OK)
        return err->status;
    const json_t *index = of ? json_object_get(seen, of) : NULL;
    if (!index || (size_t)json_integer_value(index) >= declaration->variable_count)
        return error_set(err, STATUS_INVALID,
                         "\"%s\" is an alias of \"%.255s\", which is not a variable", name,
                         of ? of : "");
    struct variable *alias = &declaration->variables[declaration->name_count++];
    *alias = declaration->variables[json_integer_value(index)];
    alias->name = name;
    return STATUS_OK;
}

static enum status add_table(struct declaration *declaration, const json_t *json, json_t *seen,
                             struct error *err)
{
    struct table_spec *table = &declaration->tables[declaration->table_count];
    const json_t *scale = member(json, "scale"), *min_count = member(json, "min_count");
    const json_t *expire_steps = member(json, "expire_steps");
    int64_t width;
    *table = (struct table_spec){text_of(json_object_get(json, "name")), .min_count = 1};
    if (!table->name || !table->name[0] || strlen(table->name) > TABLE_NAME_MAX)
        return error_set(err, STATUS_INVALID, "table %zu needs a name of 1 to %d bytes",
                         declaration->table_count, TABLE_NAME_MAX);
    for (int i = 0; i < 2; i++) {
        char name[VARIABLE_NAME_MAX + 1];
        snprintf(name, sizeof name, "%s%s", table->name,
                 i ? TABLE_WEIGHT_SUFFIX : TABLE_KEYS_SUFFIX);
        if (json_object_get(seen, name))
            return error_set(err, STATUS_INVALID,
                             "the table \"%s\" is written as \"%s\", a name that is taken",
                             table->name, name);
        if (json_object_set_new_nocheck(seen, name, json_null()) != 0)
            return error_no_memory(err);
    }
    if (!read_count(member(json, "width"), TABLE_WIDTH_MAX, &width) || width == 0)
        return error_set(err, STATUS_INVALID, "the table \"%s\" needs a width of 1 to %d",
                         table->name, TABLE_WIDTH_MAX);
    if (scale && !(json_is_number(scale) && json_number_value(scale) >= 0 &&
                   json_number_value(scale) <= FLT_MAX))
        return error_set(err, STATUS_INVALID, "the table \"%s\" needs a finite scale from 0",
                         table->name);
    if ((min_count &&
         (!read_count(min_count, TABLE_STEPS_MAX, &table->min_count) || table->min_count == 0)) ||
        (expire_steps && !read_count(expire_steps, TABLE_STEPS_MAX, &table->expire_steps)))
        return error_set(
            err, STATUS_INVALID,
            "the table \"%s\" needs a min_count from 1 and expire_steps from 0, both up to %d",
            table->name, TABLE_STEPS_MAX);
    table->width = (int)width;
    table->scale = (float)json_number_value(scale);
    declaration->table_count++;
    return STATUS_OK;
}

static enum status read_tables(struct declaration *declaration, json_t *seen, struct error *err)
{
    const json_t *list = member(declaration->json, "tables");
    size_t count = json_array_size(list);
    if (list && (!json_is_array(list) || count > TABLES_MAX))
        return error_set(err, STATUS_INVALID, "the tables are not a list of up to %d", TABLES_MAX);
    declaration->tables = calloc(count + 1, sizeof *declaration->tables);
    enum status status = declaration->tables ? STATUS_OK : error_no_memory(err);
    for (size_t i = 0; i < count && status == STATUS_OK; i++)
        status = add_table(declaration, json_array_get(list, i), seen, err);
    return status;
}

static enum status read_variables(struct declaration *declaration, struct error *err)
{
    const json_t *list = json_object_get(declaration->json, "variables");
    const json_t *aliases = member(declaration->json, "aliases");
    size_t count = json_array_size(list), names = count + json_array_size(aliases);
    if ((count == 0 && !member(declaration->json, "tables")) || names > VARIABLES_MAX)
        return error_set(err, STATUS_INVALID, "the model has %zu variables; expected 1 to %d",
                         count ? names : 0, VARIABLES_MAX);
    if (aliases && !json_is_array(aliases))
        return error_set(err, STATUS_INVALID, "the aliases are not a list");
    declaration->variables = calloc(names + 1, sizeof *declaration->variables);
    json_t *seen = json_object();
    enum status status = declaration->variables && seen ? STATUS_OK : error_no_memory(err);
    for (size_t i = 0; i < names && status == STATUS_OK; i++)
        status = i < count ? add_variable(declaration, json_array_get(list, i), seen, err)
                           : add_alias(declaration, json_array_get(aliases, i - count), seen, err);
    if (status == STATUS_OK)
        status = read_tables(declaration, seen, err);
    json_decref(seen);
    if (status == STATUS_OK && declaration->total == 0 && declaration->table_count == 0)
        return error_set(err, STATUS_INVALID, "the model has no parameters to train");
    return status;
}

static enum status read_row_counts(const json_t *json, const char *set, struct row_counts *rows,
                                   struct error *err)
{
    size_t parts = json_array_size(json);
    bool valid = parts <= CONFIG_WORKERS_MAX;
    if (parts == 0) {
        valid = !json || read_count(json, ROWS_MAX, &rows->total);
    } else if (valid) {
        rows->parts = calloc(parts, sizeof *rows->parts);
        if (!rows->parts)
            return error_no_memory(err);
        rows->part_count = (int)parts;
        for (size_t i = 0; i < parts && valid; i++) {
            valid = read_count(json_array_get(json, i), ROWS_MAX - rows->total, &rows->parts[i]);
            rows->total += valid ? rows->parts[i] : 0;
        }
    }
    if (!valid)
        return error_set(err, STATUS_INVALID,
                         "the %s set needs a count of up to %" PRId64
                         " rows, whole or in 1 to %d parts",
                         set, ROWS_MAX, CONFIG_WORKERS_MAX);
    return STATUS_OK;
}

static enum status read_rows(struct declaration *declaration, struct error *err)
{
    const json_t *rows = json_object_get(declaration->json, "rows");
    for (int set = 0; set < SET_COUNT; set++) {
        const char *name = data_set_names[set];
        enum status status =
            read_row_counts(member(rows, name), name, &declaration->rows[set], err);
        if (status != STATUS_OK)
            return status;
    }
    if (declaration->rows[SET_TRAIN].total == 0)
        return error_set(err, STATUS_INVALID, "there are no training rows");
    return STATUS_OK;
}

/* A name becomes part of a JSON key and of a CSV header, after "validation_". */
static enum status read_means(struct declaration *declaration, struct error *err)
{
    static const char *const taken[] = {"loss", "accuracy", "rmse", "auc", "epoch"};
    const json_t *list = member(declaration->json, "means");
    struct mean_names *means = &declaration->means;
    if (list && (!json_is_array(list) || json_array_size(list) > MEANS_MAX))
        return error_set(err, STATUS_INVALID, "the means are not a list of up to %d names",
                         MEANS_MAX);
    for (; (size_t)means->count < json_array_size(list); means->count++) {
        const char *name = text_of(json_array_get(list, (size_t)means->count));
        size_t length = name ? strlen(name) : 0;
        if (length == 0 || length > MEAN_NAME_MAX ||
            name[strspn(name, "abcdefghijklmnopqrstuvwxyz0123456789_")])
            return error_set(err, STATUS_INVALID,
                             "a mean's name must be 1 to %d of a-z, 0-9 and _, unlike \"%.40s\"",
                             MEAN_NAME_MAX, name ? name : "");
        bool is_taken = false;
        for (size_t i = 0; i < COUNT_OF(taken); i++)
            is_taken |= strcmp(name, taken[i]) == 0;
        for (int i = 0; i < means->count; i++)
            is_taken |= strcmp(name, means->names[i]) == 0;
        if (is_taken)
            return error_set(err, STATUS_INVALID, "the name \"%s\" is taken; give the mean another",
                             name);
        memcpy(means->names[means->count], name, length);
    }
    return STATUS_OK;
}

static enum status read_metric(struct declaration *declaration, struct error *err)
{
    const json_t *json = member(declaration->json, "metric");
    const char *name = json ? text_of(json) : metric_names[METRIC_NONE];
    for (int i = 0; name && metric_names[i]; i++) {
        if (strcmp(name, metric_names[i]) == 0) {
            declaration->metric = (enum metric)i;
            return STATUS_OK;
        }
    }
    return error_set(err, STATUS_INVALID, "the metric is unknown; expected none, accuracy or rmse");
}

static enum status check_digest(const json_t *json, const char *key, struct error *err)
{
    const json_t *digest = member(json, key);
    if (digest && (!text_of(digest) || json_string_length(digest) > DECLARED_DIGEST_MAX))
        return error_set(err, STATUS_INVALID, "the digest \"%s\" is not a text of up to %d bytes",
                         key, DECLARED_DIGEST_MAX);
    return STATUS_OK;
}

static enum status read_metadata(struct declaration *declaration, struct error *err)
{
    json_t *metadata = member(declaration->json, "metadata");
    if (metadata && (!json_is_object(metadata) || json_object_size(metadata) > METADATA_KEYS_MAX))
        return error_set(err, STATUS_INVALID, "the metadata is not a map of up to %d keys",
                         METADATA_KEYS_MAX);
    size_t bytes = 0;
    for (void *at = json_object_iter(metadata); at; at = json_object_iter_next(metadata, at)) {
        const char *key = json_object_iter_key(at);
        const char *text = text_of(json_object_iter_value(at));
        if (!text)
            return error_set(err, STATUS_INVALID, "the metadata \"%.100s\" is not a text", key);
        if (strcmp(key, METADATA_FORMAT_KEY) == 0)
            return error_set(err, STATUS_INVALID, "the metadata key \"%s\" is reserved", key);
        bytes += strlen(key) + strlen(text);
        if (bytes > METADATA_BYTES_MAX)
            return error_set(err, STATUS_INVALID, "the metadata passes the limit of %d MiB",
                             METADATA_BYTES_MAX >> 20);
    }
    declaration->metadata = metadata;
    return STATUS_OK;
}

enum status declaration_new(json_t *json, struct declaration **out, struct error *err)
{
    if (!json_is_object(json))
        return error_set(err, STATUS_INVALID, "the model's declaration is not a map");
    struct declaration *declaration = calloc(1, sizeof *declaration);
    if (!declaration)
        return error_no_memory(err);
    declaration->json = json_incref(json);

    enum status status = read_variables(declaration, err);
    if (status == STATUS_OK)
        status = read_rows(declaration, err);
    if (status == STATUS_OK)
        status = read_metric(declaration, err);
    if (status == STATUS_OK)
        status = read_means(declaration, err);
    if (status == STATUS_OK)
        status = check_digest(json, "first_values", err);
    if (status == STATUS_OK)
        status = check_digest(json, "data", err);
    if (status == STATUS_OK)
        status = read_metadata(declaration, err);
    if (status == STATUS_OK)
        *out = declaration;
    else
        declaration_free(declaration);
    return status;
}

void declaration_free(struct declaration *declaration)
{
    if (!declaration)
        return;
    for (int set = 0; set < SET_COUNT; set++)
        free(declaration->rows[set].parts);
    free(declaration->variables);
    free(declaration->tables);
    json_decref(declaration->json);
    free(declaration);
}

const struct variable *declaration_find(const struct declaration *declaration, const char *name)
{
    for (size_t i = 0; i < declaration->name_count; i++)
        if (strcmp(declaration->variables[i].name, name) == 0)
            return &declaration->variables[i];
    return NULL;
}

int declaration_find_table(const struct declaration *declaration, const char *name)
{
    for (size_t i = 0; i < declaration->table_count; i++)
        if (strcmp(declaration->tables[i].name, name) == 0)
            return (int)i;
    return -1;
}
