/* Turns the application's description of its model into the declaration that psd compares. */
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "common/client/handle.h"
#include "common/client/sized.h"
#include "common/job/digest.h"

static json_t *variables_to_json(const psd_model *model)
{
    if (model->variable_count == 0)
        return json_array();
    const psd_variable *end = model->variables + model->variable_count;
    const psd_variable *frozen = end - model->frozen_count;
    const psd_variable *untrained = frozen - model->untrained_count;
    json_t *variables = json_array();
    for (const psd_variable *it = model->variables; it < end; it++) {
        json_t *shape = json_array();
        for (int axis = 0; axis < it->rank; axis++)
            json_array_append_new(shape, json_integer(it->shape[axis]));
        json_t *variable = json_pack("{ss so so* so*}", "name", it->name, "shape", shape, "trained",
                                     it < untrained ? NULL : json_false(), "frozen",
                                     it < frozen ? NULL : json_true());
        if (json_array_append_new(variables, variable) != 0) {
            json_decref(variables);
            return NULL;
        }
    }
    return variables;
}

static json_t *rows_to_json(const psd_rows *rows, int workers)
{
    if (!rows->parts)
        return json_integer(rows->count);
    json_t *parts = json_array();
    for (int task = 0; task < workers; task++)
        json_array_append_new(parts, json_integer(rows->parts[task]));
    return parts;
}

static json_t *metadata_to_json(const char *const *pairs)
{
    json_t *metadata = json_object();
    for (; pairs && pairs[0]; pairs += 2) {
        if (!pairs[1] || json_object_set_new(metadata, pairs[0], json_string(pairs[1])) != 0) {
            json_decref(metadata);
            return NULL;
        }
    }
    return metadata;
}

/* One name too many is enough for the declaration to refuse. */
static bool add_means(json_t *declaration, const char *const *names)
{
    if (!names || !*names)
        return true;
    json_t *list = json_array();
    bool ok = json_object_set_new(declaration, "means", list) == 0;
    for (int i = 0; ok && i <= MEANS_MAX && names[i]; i++)
        ok = json_array_append_new(list, json_string(names[i])) == 0;
    return ok;
}

static bool add_aliases(json_t *declaration, const char *const *pairs)
{
    if (!pairs || !*pairs)
        return true;
    json_t *list = json_array();
    bool ok = json_object_set_new(declaration, "aliases", list) == 0;
    for (; ok && pairs[0]; pairs += 2)
        ok = json_array_append_new(list, json_pack("{ss ss}", "name", pairs[0], "of", pairs[1])) ==
             0;
    return ok;
}

_Static_assert(PSD_TABLES_MAX == TABLES_MAX && PSD_TABLE_WIDTH_MAX == TABLE_WIDTH_MAX,
               "psd.h states the limits");

/* The array's stride is the size of the program's own psd_table. */
static enum status add_tables(json_t *declaration, const psd_model *model,
                              struct first_rows *first_rows, struct error *err)
{
    json_t *list = model->table_count > 0 ? json_array() : NULL;
    if (list && json_object_set_new(declaration, "tables", list) != 0)
        return error_no_memory(err);
    for (size_t i = 0; i < model->table_count; i++) {
        psd_table table;
        if (sized_copy(&sized_table, &table, (const char *)model->tables + i * model->tables->size,
                       err) != STATUS_OK)
            return err->status;
        if (table.count > 0 && (!table.keys || !table.values))
            return error_set(err, STATUS_INVALID, "table %zu has a count, but no keys or values",
                             i);
        first_rows[i] = (struct first_rows){table.keys, table.values, table.count};
        if (json_array_append_new(list,
                                  json_pack("{ss si sf sI sI}", "name", table.name, "width",
                                            table.width, "scale", (double)table.scale, "min_count",
                                            (json_int_t)table.min_count, "expire_steps",
                                            (json_int_t)table.expire_steps)) != 0)
            return error_set(err, STATUS_INVALID,
                             "table %zu needs a name in UTF-8 and a finite scale", i);
    }
    return STATUS_OK;
}

static enum status summarise_first_rows(const struct table_spec *table,
                                        const struct first_rows *first,
                                        struct table_summary *summary, struct error *err)
{
    size_t row_size = (size_t)table->width * sizeof(float);
    int64_t key, last = 0;
    for (size_t i = 0; i < first->count; i++, last = key) {
        float row[TABLE_WIDTH_MAX];
        bool finite = true;
        memcpy(&key, first->keys + i * sizeof key, sizeof key);
        memcpy(row, first->values + i * row_size, row_size);
        for (int at = 0; at < table->width; at++)
            finite &= isfinite(row[at]);
        if (!finite || (i > 0 && key <= last))
            return error_set(err, STATUS_INVALID, "the first rows of \"%s\" %s, at key %" PRId64,
                             table->name, finite ? "do not ascend by key" : "are not all finite",
                             key);
        table_summary_add(summary, key, row, table->width);
    }
    return STATUS_OK;
}

static enum status add_digest(struct declaration *declaration, const float *values,
                              const struct first_rows *first_rows, struct error *err)
{
    char digest[DIGEST_TEXT_SIZE];
    struct table_summary summaries[TABLES_MAX] = {0};
    for (size_t i = 0; i < declaration->table_count; i++)
        if (summarise_first_rows(&declaration->tables[i], &first_rows[i], &summaries[i], err) !=
            STATUS_OK)
            return err->status;
    digest_text(values, (size_t)declaration_size(declaration) * sizeof(float), digest);
    digest_add_tables(digest, summaries, declaration->table_count);
    if (json_object_set_new(declaration->json, "first_values", json_string(digest)) != 0)
        return error_no_memory(err);
    if (json_dumpb(declaration->json, NULL, 0, JSON_COMPACT) > WIRE_DOCUMENT_MAX)
        return error_set(err, STATUS_INVALID, "the model's names and metadata exceed %d MiB",
                         WIRE_DOCUMENT_MAX >> 20);
    return STATUS_OK;
}

static enum status check_arguments(const psd_model *model, struct error *err)
{
    if (model->table_count > TABLES_MAX || (model->table_count > 0 && !model->tables))
        return error_set(err, STATUS_INVALID, "a model may have up to %d tables", TABLES_MAX);
    if (model->variable_count > 0
            ? !model->variables || !model->values || model->variable_count > VARIABLES_MAX
            : model->table_count == 0)
        return error_set(err, STATUS_INVALID,
                         "a model needs its first values, and 1 to %d variables", VARIABLES_MAX);
    if (model->untrained_count > model->variable_count)
        return error_set(err, STATUS_INVALID, "the model has %zu variables, but %zu untrained ones",
                         model->variable_count, model->untrained_count);
    if (model->frozen_count > model->variable_count - model->untrained_count)
        return error_set(err, STATUS_INVALID,
                         "the model has %zu variables, but %zu untrained and %zu frozen ones",
                         model->variable_count, model->untrained_count, model->frozen_count);
    if ((unsigned)model->metric > PSD_RMSE)
        return error_set(err, STATUS_INVALID, "the model's metric is not one of psd_metric");
    for (size_t i = 0; i < model->variable_count; i++) {
        const psd_variable *it = &model->variables[i];
        if (!it->name || it->rank < 0 || it->rank > VARIABLE_RANK_MAX ||
            (it->rank > 0 && !it->shape))
            return error_set(err, STATUS_INVALID,
                             "variable %zu needs a name, and a shape of up to %d dimensions", i,
                             VARIABLE_RANK_MAX);
    }
    return STATUS_OK;
}

enum status declare_model(const struct config *config, const psd_model *model,
                          struct declaration **out, struct first_rows first_rows[TABLES_MAX],
                          struct error *err)
{
    enum status status = check_arguments(model, err);
    if (status != STATUS_OK)
        return status;
    int workers = config->cluster.workers;
    json_t *json =
        json_pack("{so s{so so so} ss ss ss so}", "variables", variables_to_json(model), "rows",
                  "train", rows_to_json(&model->train, workers), "validation",
                  rows_to_json(&model->validation, workers), "test",
                  rows_to_json(&model->test, workers), "metric", metric_names[model->metric],
                  "first_values", "", "data", model->data_digest ? model->data_digest : "",
                  "metadata", metadata_to_json(model->metadata));
    if (!json || !add_means(json, model->mean_names) || !add_aliases(json, model->aliases)) {
        json_decref(json);
        return error_set(err, STATUS_INVALID,
                         "the model's names, data digest and metadata must be UTF-8, and each "
                         "metadata key needs a text, as each alias does a variable");
    }

    struct declaration *declaration = NULL;
    status = add_tables(json, model, first_rows, err);
    if (status == STATUS_OK)
        status = declaration_new(json, &declaration, err);
    if (status == STATUS_OK)
        status = plan_check(config, declaration, err);
    if (status == STATUS_OK)
        status = add_digest(declaration, model->values, first_rows, err);
    json_decref(json);
    if (status == STATUS_OK)
        *out = declaration;
    else
        declaration_free(declaration);
    return status;
}
