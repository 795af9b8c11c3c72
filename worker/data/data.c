#include "worker/data/data.h"

#include <stdlib.h>
#include <string.h>

#include "common/base/util.h"
#include "worker/data/layout.h"
#include "worker/data/loaded.h"

#define PREFETCH_ROWS 4
#define ROWS_A_PROBE 64
#define KEYS_A_LINE (CACHE_LINE_BYTES / sizeof(int64_t))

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

static struct kind_rules rules_of(const struct data *data)
{
    const struct data_config *config = &data->config->data;
    /* An array has every column, and its numbers as they are. */
    bool is_free = !data->options.first_rules && !config->validation.labels && !config->test.labels;
    return (struct kind_rules){.date_order = config->format.date_order,
                               .drops_row_numbers = is_free,
                               .centres = is_free && config->normalize != NORMALIZE_NONE};
}

static enum status load_part(struct data *data, enum data_set set, struct error *err)
{
    const struct survey *training = &data->parts[SET_TRAIN].survey;
    const struct schema *base = data->options.base;
    bool follows = set != SET_TRAIN && !data_set_is_split(data, SET_TRAIN) && !base;
    struct part_options options = {.config = data->config,
                                   .source = data->sources[set],
                                   .task = data->options.task,
                                   .first_rules = data->options.first_rules,
                                   .base = base ? base->columns : NULL,
                                   .settled_by = follows ? training : NULL,
                                   .rules = rules_of(data)};
    return part_load(&data->parts[set], &options, data->schema->columns, err);
}

static enum status load_sets(struct data *data, struct error *err)
{
    const struct config *config = data->config;
    struct schema *schema = data->schema;
    const struct schema *base = data->options.base;
    int task = data->options.task;
    if ((base && !columns_remember_format(schema->columns, &base->columns->format)) ||
        !columns_remember_format(schema->columns, &config->data.format))
        return error_no_memory(err);
    for (int set = 0; set < SET_COUNT; set++) {
        struct part *part = &data->parts[set];
        if (!data->sources[set]->features)
            continue;
        if (load_part(data, set, err) || selection_init(&data->selections[set], part, err))
            return err->status;
        array_drop_zeros(&part->features); /* Before the next set adds to the peak. */
        size_t width = part->targets.header.width;
        if (set == SET_TRAIN)
            schema->target_width = width;
        if (width != schema->target_width)
            return error_set(err, STATUS_INVALID,
                             "%s has %zu labels a row, but the training data has %zu",
                             part->labels_path ? part->labels_path : part_name(part), width,
                             schema->target_width);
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
    if (summary_write(data, err))
        return err->status;
    if (data_is_split(data) && strlen(data->summary) > DATA_SUMMARY_MAX)
        return error_set(err, STATUS_INVALID,
                         "%s: its columns and categories take more than the %d bytes that workers "
                         "can exchange; list some under data.ignore",
                         part_name(&data->parts[SET_TRAIN]), DATA_SUMMARY_MAX);
    return STATUS_OK;
}

enum status data_load(const struct config *config, struct data_options options, struct data **out,
                      struct error *err)
{
    struct data *data = calloc(1, sizeof *data);
    if (!data || !(data->schema = calloc(1, sizeof *data->schema)) ||
        !(data->schema->columns = calloc(1, sizeof *data->schema->columns))) {
        data_free(data);
        schema_free(options.base);
        return error_no_memory(err);
    }
    data->config = config;
    data->options = options;
    data->sources[SET_TRAIN] = &config->data.train;
    data->sources[SET_VALIDATION] = &config->data.validation;
    data->sources[SET_TEST] = &config->data.test;
    data->schema->loss = config->model.loss;
    enum status status = options.task == TASK_AUTO && data_is_split(data)
                             ? error_set(err, STATUS_INVALID,
                                         "{task} in the data's paths leaves no rows for an extra "
                                         "worker; give --task an index")
                             : load_sets(data, err);
    if (status != STATUS_OK && data->parts[SET_TRAIN].paths.count)
        part_explain_failure(&data->parts[SET_TRAIN], err);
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
    schema_free(data->options.base);
    json_decref(data->description);
    json_decref(data->findings);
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
    struct merged merged;
    enum status status = summary_merge(data, split ? offers : &own,
                                       split ? data->config->cluster.workers : 1, &merged, err);
    if (status == STATUS_OK)
        status = settle_data(data, &merged, err);
    merged_fini(&merged);
    if (status != STATUS_OK)
        return status;
    if (data->config->train.shuffle) {
        rows_expect_shuffling(&data->parts[SET_TRAIN].rows);
        rows_expect_shuffling(&data->parts[SET_TRAIN].reread);
    }
    return describe_data(data, err);
}

bool data_departs_from_first_rules(const struct data *data)
{
    bool departs =
        data->options.base || data->has_row_numbers || layout_version(data->schema->columns) > 1;
    for (int set = 0; set < SET_COUNT; set++)
        departs |= data->parts[set].departs;
    return departs && !data->schema->key_count; /* That release had none. */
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

/* Of a table larger than memory, each row would wait for the disk in its turn. Asking for all at
 * once costs a system call each, so a few are tried first. */
static void request_rows(const struct rows *held, const struct selection *selection,
                         const int64_t *rows, size_t count)
{
    bool waits = false;
    for (size_t i = 0; i < count && !waits; i += ROWS_A_PROBE)
        waits = rows_would_wait(held, selection_row(selection, (size_t)rows[i]));
    for (size_t i = 0; i < count && waits; i++)
        rows_request(held, selection_row(selection, (size_t)rows[i]));
}

void data_gather(const struct data *data, enum data_set set, const int64_t *rows, size_t count,
                 float *inputs, float *targets)
{
    const struct schema *schema = data->schema;
    const struct selection *selection = &data->selections[set];
    const struct array *features = &selection->part->features;
    request_rows(&selection->part->rows, selection, rows, count);
    request_rows(&selection->part->reread, selection, rows, count);
    for (size_t i = 0; i < count && features->sparse.words; i++)
        sparse_bytes_locate(&features->sparse, selection_row(selection, (size_t)rows[i]));
    for (size_t i = 0; i < count; i++) {
        if (i + PREFETCH_ROWS < count) {
            size_t ahead = selection_row(selection, (size_t)rows[i + PREFETCH_ROWS]);
            array_prefetch(features, ahead);
            array_prefetch(&selection->part->targets, ahead);
        }
        size_t row = selection_row(selection, (size_t)rows[i]);
        float *values = inputs + schema->input_width - schema->columns->count;
        part_read_features(selection->part, row, values);
        columns_encode(schema->columns, values, inputs);
        part_read_targets(selection->part, row, targets);
        schema_scale(schema, targets);
        inputs += schema->input_width;
        targets += schema->target_width;
    }
}

void data_gather_keys(const struct data *data, enum data_set set, const int64_t *rows, size_t count,
                      int64_t *keys)
{
    const struct selection *selection = &data->selections[set];
    size_t key_count = data->schema->key_count;
    const struct rows *held = &selection->part->rows;
    if (key_count == 0)
        return;
    request_rows(held, selection, rows, count);
    /* A cache line of each column at a time: the columns are often a power of two apart, so storing
     * a row's keys one after another would have them evict each other. */
    for (size_t first = 0; first < count; first += KEYS_A_LINE) {
        size_t size = MIN_OF(count - first, KEYS_A_LINE);
        const unsigned char *from[KEYS_A_LINE];
        for (size_t i = 0; i < size; i++)
            from[i] = rows_at(held, selection_row(selection, (size_t)rows[first + i]));
        for (size_t i = first + size; i < MIN_OF(count, first + 2 * KEYS_A_LINE); i++)
            for (size_t at = 0; at < key_count * sizeof *keys; at += CACHE_LINE_BYTES)
                __builtin_prefetch(rows_at(held, selection_row(selection, (size_t)rows[i])) + at);
        for (size_t column = 0; column < key_count; column++)
            for (size_t i = 0; i < size; i++)
                memcpy(&keys[column * count + first + i], from[i] + column * sizeof *keys,
                       sizeof *keys);
    }
}
