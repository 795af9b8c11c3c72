#include "worker/data/data.h"

#include <stdlib.h>
#include <string.h>

#include "worker/data/loaded.h"

#define PREFETCH_ROWS 4

bool data_set_is_split(const struct data *data, enum data_set set)
{
    bool carved = set == SET_VALIDATION && data->config->data.validation_split > 0;
    return data->sources[carved ? SET_TRAIN : set]->per_task;
}

bool data_is_split(const struct data *data)
{
    for (int set = 0; set < SET_COUNT; set++)
        if (data->sources[set]->per_task)
            return true;
    return false;
}

static bool has_table(const struct data *data)
{
    for (int set = 0; set < SET_COUNT; set++)
        if (data->parts[set].is_table)
            return true;
    return false;
}

static enum status load_sets(struct data *data, int task, struct error *err)
{
    const struct config *config = data->config;
    struct schema *schema = data->schema;
    for (int set = 0; set < SET_COUNT; set++) {
        struct part *part = &data->parts[set];
        if (!data->sources[set]->features)
            continue;
        if (part_load(part, data->sources[set], task, config, schema->columns, err) ||
            selection_init(&data->selections[set], part, err))
            return err->status;
        array_drop_zeros(&part->features); /* Before the next set adds to the peak. */
        size_t width = part->targets.header.width;
        if (set == SET_TRAIN)
            schema->target_width = width;
        if (width != schema->target_width)
            return error_set(
                err, STATUS_INVALID, "%s has %zu labels a row, but the training data has %zu",
                part->labels_path ? part->labels_path : part->path, width, schema->target_width);
    }
    if (columns_are_named(&config->data) && !has_table(data))
        return error_set(err, STATUS_INVALID,
                         "data.label, data.ignore and data.categorical name columns of a table, "
                         "but every set is an array; remove them");
    if (config->data.validation_split > 0 &&
        selection_split(&data->selections[SET_TRAIN], config->data.validation_split,
                        config->train.seed, data_set_is_split(data, SET_TRAIN) ? task : 0,
                        &data->selections[SET_VALIDATION], err))
        return err->status;
    return summary_write(data, err);
}

enum status data_load(const struct config *config, int task, struct data **out, struct error *err)
{
    struct data *data = calloc(1, sizeof *data);
    if (!data || !(data->schema = calloc(1, sizeof *data->schema)) ||
        !(data->schema->columns = calloc(1, sizeof *data->schema->columns))) {
        data_free(data);
        return error_no_memory(err);
    }
    data->config = config;
    data->sources[SET_TRAIN] = &config->data.train;
    data->sources[SET_VALIDATION] = &config->data.validation;
    data->sources[SET_TEST] = &config->data.test;
    data->schema->loss = config->model.loss;
    enum status status = load_sets(data, task, err);
    if (status == STATUS_OK)
        *out = data;
    else
        data_free(data);
    return status;
}

void data_free(struct data *data)
{
    if (!data)
        return;
    for (int set = 0; set < SET_COUNT; set++) {
        part_fini(&data->parts[set]);
        selection_fini(&data->selections[set]);
        free(data->rows_by_task[set]);
    }
    free(data->class_weights);
    free(data->summary);
    schema_free(data->schema);
    json_decref(data->description);
    free(data);
}

psd_bytes data_summary(const struct data *data)
{
    return (psd_bytes){data->summary, strlen(data->summary)};
}

enum status data_finish(struct data *data, const psd_bytes *offers, struct error *err)
{
    psd_bytes own = data_summary(data);
    bool split = data_is_split(data);
    if (summary_merge(data, split ? offers : &own, split ? data->config->cluster.workers : 1, err))
        return err->status;
    data->any_categorical = columns_any_categorical(data->schema->columns);
    return describe_data(data, err);
}

psd_rows data_rows(const struct data *data, enum data_set set)
{
    if (data_set_is_split(data, set))
        return (psd_rows){.parts = data->rows_by_task[set]};
    return (psd_rows){.count = data->total_rows[set]};
}

const struct schema *data_schema(const struct data *data)
{
    return data->schema;
}

const char *data_digest(const struct data *data)
{
    return data->digest;
}

const char *data_description(const struct data *data, size_t line)
{
    return json_string_value(json_array_get(data->description, line));
}

void data_gather(const struct data *data, enum data_set set, const int64_t *rows, size_t count,
                 float *inputs, float *targets)
{
    const struct schema *schema = data->schema;
    const struct selection *selection = &data->selections[set];
    const struct array *features = &selection->part->features;
    for (size_t i = 0; i < count && features->sparse.words; i++)
        sparse_bytes_prefetch_index(&features->sparse, selection_row(selection, (size_t)rows[i]));
    for (size_t i = 0; i < count; i++) {
        if (i + PREFETCH_ROWS < count)
            array_prefetch(features, selection_row(selection, (size_t)rows[i + PREFETCH_ROWS]));
        size_t row = selection_row(selection, (size_t)rows[i]);
        const float *values = inputs;
        if (data->any_categorical) /* Then it is a table, which is held as floats. */
            values = (const float *)features->data + row * features->header.width;
        else
            array_read_features(features, row, inputs);
        columns_encode(schema->columns, values, inputs);
        array_read(&selection->part->targets, row, targets);
        schema_scale(schema, targets);
        inputs += schema->input_width;
        targets += schema->target_width;
    }
}
