/* A worker's summary is JSON:
 *
 *   {"version": 1, "layout": {...}, "target_width": 1,
 *    "categories": [[NAME, ...], ...],      for each categorical feature
 *    "features": MOMENTS, "targets": MOMENTS,      each only if it is needed
 *    "sets": [{"rows": N, "digest": "...", "table": true, "labels": [[NAME, ROWS, PLACE], ...]}]}
 *
 * Data that is not split takes the same road with one summary, so there is one way to a schema. */
#include <stdlib.h>
#include <string.h>

#include "common/base/text.h"
#include "worker/data/classes.h"
#include "worker/data/layout.h"
#include "worker/data/loaded.h"
#include "worker/data/moments.h"
#include "worker/data/reader.h"

#define SUMMARY_VERSION 1

static bool scales_targets(const struct data *data)
{
    return loss_is_regression(data->schema->loss) && data->schema->columns->standardise;
}

static json_t *summarise_training(const struct data *data)
{
    const struct schema_columns *columns = data->schema->columns;
    const struct selection *train = &data->selections[SET_TRAIN];
    json_t *categories = json_array();
    bool ok = true;
    for (size_t i = 0; ok && i < columns->count; i++)
        if (columns_is_categorical(columns, i))
            ok =
                !json_array_append_new(categories, vocabulary_to_json(&train->part->categories[i]));
    if (!ok) {
        json_decref(categories);
        return NULL;
    }
    return json_pack(
        "{si so sI so so so s[]}", "version", SUMMARY_VERSION, "layout", layout_to_json(columns),
        "target_width", (json_int_t)data->schema->target_width, "categories", categories,
        "features", columns_need_statistics(columns) ? moments_measure(train, false) : json_null(),
        "targets", scales_targets(data) ? moments_measure(train, true) : json_null(), "sets");
}

static json_t *summarise_set(const struct data *data, enum data_set set)
{
    const struct part *part = &data->parts[set];
    json_t *labels = json_array();
    for (size_t i = 0; labels && i < part->classes.count; i++) {
        const struct class_use *use = &part->class_uses[i];
        if (json_array_append_new(labels,
                                  json_pack("[sII]", part->classes.names[i], (json_int_t)use->rows,
                                            (json_int_t)use->place))) {
            json_decref(labels);
            labels = NULL;
        }
    }
    return json_pack("{sI ss sb so}", "rows", (json_int_t)data->selections[set].count, "digest",
                     part->digest, "table", part->is_table, "labels", labels);
}

enum status summary_write(struct data *data, struct error *err)
{
    json_t *summary = summarise_training(data);
    bool ok = summary != NULL;
    for (int set = 0; ok && set < SET_COUNT; set++)
        ok = !json_array_append_new(json_object_get(summary, "sets"), summarise_set(data, set));
    if (ok && data->config->model.class_weight.balanced)
        ok = !json_object_set_new(summary, "class_rows", weighting_count_classes(data));
    data->summary = ok ? json_dumps(summary, JSON_COMPACT) : NULL;
    json_decref(summary);
    if (!data->summary)
        return error_no_memory(err);
    if (data_is_split(data) && strlen(data->summary) > DATA_SUMMARY_MAX)
        return error_set(err, STATUS_INVALID,
                         "%s: its columns and categories take more than the %d bytes that workers "
                         "can exchange; list some under data.ignore",
                         data->parts[SET_TRAIN].path, DATA_SUMMARY_MAX);
    return STATUS_OK;
}

struct merge {
    struct data *data;
    json_t *layout, *class_rows;
    struct vocabulary *categories; /* By feature. */
    struct moments *features, *targets;
    struct census census;
    char digests[SET_COUNT][DIGEST_TEXT_SIZE]; /* Each chains the digests of the set's parts. */
};

static enum status malformed(int task, struct error *err)
{
    return error_set(err, STATUS_REFUSED,
                     "worker %d's summary of its data is unreadable; run one version of psd-worker "
                     "everywhere",
                     task);
}

static enum status merge_labels(struct merge *merge, enum data_set set, int task, bool is_table,
                                const json_t *labels, struct error *err)
{
    for (size_t i = 0; i < json_array_size(labels); i++) {
        const char *name;
        json_int_t rows, place;
        if (json_unpack(json_array_get(labels, i), "[sII!]", &name, &rows, &place) || rows < 1 ||
            rows > DATA_ROWS_MAX)
            return malformed(task, err);
        struct sighting sighting = {.source = merge->data->sources[set],
                                    .task = task,
                                    .is_table = is_table,
                                    .place = place,
                                    .training_rows = set == SET_TRAIN ? rows : 0};
        if (census_add(&merge->census, name, sighting, err))
            return err->status;
    }
    return STATUS_OK;
}

static enum status merge_set(struct merge *merge, enum data_set set, int task, json_t *summary,
                             struct error *err)
{
    struct data *data = merge->data;
    json_int_t rows;
    const char *digest;
    int is_table;
    json_t *labels;
    if (json_unpack(summary, "{sI ss sb so}", "rows", &rows, "digest", &digest, "table", &is_table,
                    "labels", &labels) ||
        rows < 0 || rows > DATA_ROWS_MAX)
        return malformed(task, err);
    if (!data_set_is_split(data, set)) {
        if (strcmp(digest, data->parts[set].digest) != 0)
            return error_set(err, STATUS_REFUSED,
                             "data.%s differs between this worker and worker %d; give every worker "
                             "the same file",
                             data_set_names[set], task);
        if (task > 0)
            return STATUS_OK;
    }
    char chain[2 * DIGEST_TEXT_SIZE] = "";
    text_append(chain, sizeof chain, "%s%s", merge->digests[set], digest);
    digest_text(chain, strlen(chain), merge->digests[set]);
    data->rows_by_task[set][task] = rows;
    data->total_rows[set] += rows;
    return merge_labels(merge, set, task, is_table, labels, err);
}

static bool merge_columns(struct merge *merge, const json_t *summary)
{
    const struct schema *schema = merge->data->schema;
    const struct schema_columns *columns = schema->columns;
    const json_t *categories = json_object_get(summary, "categories");
    for (size_t i = 0, next = 0; i < columns->count; i++)
        if (columns_is_categorical(columns, i) &&
            !vocabulary_add_json(&merge->categories[i], json_array_get(categories, next++)))
            return false;
    if (columns_need_statistics(columns) &&
        !moments_merge(merge->features, columns->count, json_object_get(summary, "features")))
        return false;
    return !scales_targets(merge->data) ||
           moments_merge(merge->targets, schema->target_width, json_object_get(summary, "targets"));
}

static enum status merge_summary(struct merge *merge, int task, json_t *summary, struct error *err)
{
    const struct data *data = merge->data;
    int version;
    json_int_t target_width;
    json_t *layout, *sets;
    if (json_unpack(summary, "{si so sI so}", "version", &version, "layout", &layout,
                    "target_width", &target_width, "sets", &sets) ||
        version != SUMMARY_VERSION)
        return malformed(task, err);
    if (!json_equal(layout, merge->layout) || (size_t)target_width != data->schema->target_width)
        return error_set(err, STATUS_INVALID,
                         "%s and worker %d's training data have different columns; every part "
                         "needs the same columns in the same order, and the same header or none",
                         data->parts[SET_TRAIN].path, task);
    for (int set = 0; set < SET_COUNT; set++)
        if (merge_set(merge, set, task, json_array_get(sets, set), err))
            return err->status;
    if (task > 0 && !data_set_is_split(data, SET_TRAIN))
        return STATUS_OK;
    if (!merge_columns(merge, summary) ||
        (data->config->model.class_weight.balanced &&
         json_array_append(merge->class_rows, json_object_get(summary, "class_rows"))))
        return malformed(task, err);
    return STATUS_OK;
}

static enum status check_rows(const struct data *data, struct error *err)
{
    for (int set = 0; set < SET_COUNT; set++) {
        const struct data_source *source = data->sources[set];
        if (source->features && data->total_rows[set] == 0)
            return error_set(err, STATUS_INVALID, "%s has no rows%s", source->features,
                             data->parts[set].left_out_count
                                 ? " without a gap; list empty columns under data.ignore"
                                 : "");
    }
    if (data->config->data.validation_split > 0 && data->total_rows[SET_VALIDATION] == 0)
        return error_set(err, STATUS_INVALID, "%s has too few rows for data.validation_split",
                         data->sources[SET_TRAIN]->features);
    return STATUS_OK;
}

static enum status settle_categories(struct merge *merge, size_t feature, struct error *err)
{
    struct data *data = merge->data;
    struct column *column = &data->schema->columns->features[feature];
    struct vocabulary merged = merge->categories[feature];
    char title[COLUMN_TITLE_SIZE];
    if (merged.count > DATA_CATEGORIES_MAX)
        return error_set(err, STATUS_INVALID, "%s: column %s is over the limit of %d categories",
                         data->sources[SET_TRAIN]->features, column_title(column, title),
                         DATA_CATEGORIES_MAX);
    vocabulary_sort(&merged);
    column->categories = merged;
    merge->categories[feature] = (struct vocabulary){0};
    for (int set = 0; set < SET_COUNT; set++) {
        struct part *part = &data->parts[set];
        if (part->is_table && !part_renumber(&part->features, feature, &part->categories[feature],
                                             &merged, &part->unknown_categories))
            return error_no_memory(err);
    }
    return STATUS_OK;
}

static enum status settle_features(struct merge *merge, struct error *err)
{
    struct schema_columns *columns = merge->data->schema->columns;
    bool statistics = columns_need_statistics(columns);
    if (statistics && (!(columns->means = calloc(columns->count, sizeof(double))) ||
                       !(columns->deviations = calloc(columns->count, sizeof(double)))))
        return error_no_memory(err);
    for (size_t i = 0; i < columns->count; i++) {
        bool categorical = columns_is_categorical(columns, i);
        if (categorical ? merge->categories[i].count == 0
                        : statistics && merge->features[i].count == 0) {
            char title[COLUMN_TITLE_SIZE];
            return error_set(
                err, STATUS_INVALID,
                "%s: column %s has no value in any training row; list it under data.ignore",
                merge->data->sources[SET_TRAIN]->features,
                column_title(columns->features ? &columns->features[i]
                                               : &(struct column){.position = i},
                             title));
        }
        if (categorical && settle_categories(merge, i, err))
            return err->status;
        if (statistics) {
            struct moments moments =
                categorical ? (struct moments){.count = 1} : merge->features[i];
            columns->means[i] = moments.mean;
            columns->deviations[i] = moments_deviation(moments.squares, moments.count);
        }
    }
    return STATUS_OK;
}

static enum status settle_classes(struct merge *merge, size_t units, struct error *err)
{
    struct data *data = merge->data;
    struct vocabulary *classes = &data->schema->columns->classes;
    if (classes_settle(&merge->census, data->schema->loss, units, classes, err))
        return err->status;
    for (int set = 0; set < SET_COUNT; set++) {
        struct part *part = &data->parts[set];
        int64_t lost = 0;
        if (!part_renumber(&part->targets, 0, &part->classes, classes, &lost))
            return error_no_memory(err);
        if (lost) /* What came back as this worker's summary is not what it offered. */
            return error_set(err, STATUS_REFUSED, "%s has changed since the job began", part->path);
    }
    return STATUS_OK;
}

static enum status settle_targets(struct merge *merge, struct error *err)
{
    const struct config *config = merge->data->config;
    struct schema *schema = merge->data->schema;
    size_t units = (size_t)config->model.layers[config->model.layer_count - 1].units;
    double *means = calloc(schema->target_width, sizeof *means), squares = 0, count = 0;
    if (!(schema->columns->target_means = means))
        return error_no_memory(err);
    for (size_t i = 0; i < schema->target_width; i++) {
        means[i] = merge->targets[i].mean;
        squares += merge->targets[i].squares;
        count += merge->targets[i].count;
    }
    schema->target_deviation = scales_targets(merge->data) ? moments_deviation(squares, count) : 1;

    if (label_kind_of(schema->loss, schema->target_width) == LABEL_CLASS)
        return settle_classes(merge, units, err);
    if (units && units != schema->target_width)
        return error_set(err, STATUS_INVALID,
                         "the last layer has %zu units, but a row's label is %zu number%s; set "
                         "`units: auto`",
                         units, schema->target_width, schema->target_width == 1 ? "" : "s");
    return STATUS_OK;
}

static enum status merge_all(struct merge *merge, const psd_bytes *offers, int count,
                             struct error *err)
{
    struct data *data = merge->data;
    for (int set = 0; set < SET_COUNT; set++)
        if (!(data->rows_by_task[set] = calloc((size_t)count, sizeof(int64_t))))
            return error_no_memory(err);
    for (int task = 0; task < count; task++) {
        json_t *summary = json_loadb(offers[task].data, offers[task].size, 0, NULL);
        enum status status = merge_summary(merge, task, summary, err);
        json_decref(summary);
        if (status != STATUS_OK)
            return status;
    }
    if (check_rows(data, err) || settle_features(merge, err) || settle_targets(merge, err) ||
        weighting_settle(data, merge->class_rows, err))
        return err->status;
    digest_text(merge->digests, sizeof merge->digests, data->digest);
    return layout_derive_widths(data->schema, err);
}

enum status summary_merge(struct data *data, const psd_bytes *offers, int count, struct error *err)
{
    const struct schema_columns *columns = data->schema->columns;
    struct merge merge = {
        .data = data,
        .layout = layout_to_json(columns),
        .class_rows = json_array(),
        .categories = calloc(columns->count, sizeof *merge.categories),
        .features = calloc(columns->count, sizeof *merge.features),
        .targets = calloc(data->schema->target_width, sizeof *merge.targets),
    };
    enum status status =
        merge.layout && merge.class_rows && merge.categories && merge.features && merge.targets
            ? merge_all(&merge, offers, count, err)
            : error_no_memory(err);
    for (size_t i = 0; merge.categories && i < columns->count; i++)
        if (columns_is_categorical(columns, i))
            vocabulary_fini(&merge.categories[i]);
    json_decref(merge.layout);
    json_decref(merge.class_rows);
    free(merge.categories);
    free(merge.features);
    free(merge.targets);
    census_fini(&merge.census);
    return status;
}
