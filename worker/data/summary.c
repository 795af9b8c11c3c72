/* A worker's summary is JSON:
 *
 *   {"version": 2, "layout": {...}, "target_width": 1,
 *    "tallies": [TALLY, ...],                      for each feature of a table
 *    "spellings": {...},                           as from survey_spellings
 *    "features": MOMENTS, "targets": MOMENTS, "class_rows": {NAME: ROWS},      each if it is needed
 *    "sets": [{"rows": N, "digest": "...", "table": true, "gaps": false,
 *              "labels": [[NAME, ROWS, PLACE], ...], "faults": [[FEATURE, TEXT], ...]}]}
 *
 * Data that is not split takes the same road with one summary, so there is one way to a schema. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/base/text.h"
#include "worker/data/layout.h"
#include "worker/data/loaded.h"

#define SUMMARY_VERSION 2

static json_t *summarise_training(const struct data *data)
{
    const struct schema_columns *columns = data->schema->columns;
    const struct selection *train = &data->selections[SET_TRAIN];
    const struct survey *survey = &train->part->survey;
    json_t *tallies = json_array();
    for (size_t i = 0; tallies && i < survey->count; i++) {
        if (json_array_append_new(tallies, tally_to_json(&survey->features[i].tally))) {
            json_decref(tallies);
            tallies = NULL;
        }
    }
    return json_pack(
        "{si so sI so so so so so s[]}", "version", SUMMARY_VERSION, "layout",
        layout_to_json(columns), "target_width", (json_int_t)data->schema->target_width, "tallies",
        tallies, "spellings", survey_spellings(survey), "features",
        columns_need_statistics(columns) ? moments_measure(train, false) : json_null(), "targets",
        data_scales_targets(data) ? moments_measure(train, true) : json_null(), "class_rows",
        data->config->model.class_weight.balanced ? weighting_count_classes(data) : json_null(),
        "sets");
}

static json_t *summarise_set(const struct data *data, enum data_set set)
{
    const struct part *part = &data->parts[set];
    return json_pack("{sI ss sb sb so so}", "rows", (json_int_t)data->selections[set].count,
                     "digest", part->digest, "table", part->is_table, "gaps",
                     part->met_gap || part->left_out_count, "labels", part_classes_to_json(part),
                     "faults", survey_faults(&part->survey));
}

enum status summary_write(struct data *data, struct error *err)
{
    json_t *summary = summarise_training(data);
    bool ok = summary != NULL;
    for (int set = 0; ok && set < SET_COUNT; set++)
        ok = !json_array_append_new(json_object_get(summary, "sets"), summarise_set(data, set));
    data->summary = ok ? json_dumps(summary, JSON_COMPACT) : NULL;
    json_decref(summary);
    return data->summary ? STATUS_OK : error_no_memory(err);
}

struct merge {
    struct data *data;
    struct merged *merged;
    json_t *layout, *spellings;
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
            rows > DATA_ROWS_MAX || place < 0)
            return malformed(task, err);
        struct sighting sighting = {.source = merge->data->sources[set],
                                    .task = task,
                                    .is_table = is_table,
                                    .place = place,
                                    .training_rows = set == SET_TRAIN ? rows : 0};
        if (census_add(&merge->merged->census, name, sighting, err))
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
    int is_table, has_gaps;
    json_t *labels, *faults;
    if (json_unpack(summary, "{sI ss sb sb so so}", "rows", &rows, "digest", &digest, "table",
                    &is_table, "gaps", &has_gaps, "labels", &labels, "faults", &faults) ||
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
    merge->merged->has_gaps |= has_gaps;
    if (json_array_extend(merge->merged->faults, faults))
        return malformed(task, err);
    return merge_labels(merge, set, task, is_table, labels, err);
}

/* One part may have only 4.1, and another only 4.10. */
static bool merge_spellings(struct merge *merge, json_t *spellings)
{
    const char *column, *number;
    json_t *codes, *spelt;
    json_object_foreach(spellings, column, codes)
    {
        json_object_foreach(codes, number, spelt)
        {
            const json_t *other =
                json_object_get(json_object_get(merge->spellings, column), number);
            if (json_is_string(other) && json_is_string(spelt) && !json_equal(other, spelt))
                snprintf(merge->data->merged_codes, sizeof merge->data->merged_codes,
                         "\"%.24s\" and \"%.24s\"", json_string_value(other),
                         json_string_value(spelt));
        }
    }
    return json_object_update_recursive(merge->spellings, spellings) == 0;
}

static bool merge_columns(struct merge *merge, json_t *summary)
{
    const struct data *data = merge->data;
    struct merged *merged = merge->merged;
    for (size_t i = 0; merged->tallies && i < merged->count; i++)
        if (!tally_merge(&merged->tallies[i],
                         json_array_get(json_object_get(summary, "tallies"), i)))
            return false;
    if (columns_need_statistics(data->schema->columns) &&
        !moments_merge(merged->features, merged->count, json_object_get(summary, "features")))
        return false;
    if (data_scales_targets(data) && !moments_merge(merged->targets, data->schema->target_width,
                                                    json_object_get(summary, "targets")))
        return false;
    return merge_spellings(merge, json_object_get(summary, "spellings")) &&
           json_array_append(merged->class_rows, json_object_get(summary, "class_rows")) == 0;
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
                         part_name(&data->parts[SET_TRAIN]), task);
    for (int set = 0; set < SET_COUNT; set++)
        if (merge_set(merge, set, task, json_array_get(sets, set), err))
            return err->status;
    if ((task == 0 || data_set_is_split(data, SET_TRAIN)) && !merge_columns(merge, summary))
        return malformed(task, err);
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
    digest_text(merge->digests, sizeof merge->digests, data->digest);
    return STATUS_OK;
}

enum status summary_merge(struct data *data, const psd_bytes *offers, int count,
                          struct merged *merged, struct error *err)
{
    const struct schema_columns *columns = data->schema->columns;
    *merged = (struct merged){
        .count = columns->count,
        .tallies = columns->features ? calloc(columns->count + 1, sizeof *merged->tallies) : NULL,
        .features = calloc(columns->count + 1, sizeof *merged->features),
        .targets = calloc(data->schema->target_width, sizeof *merged->targets),
        .census.config = data->config,
        .class_rows = json_array(),
        .faults = json_array(),
    };
    struct merge merge = {.data = data,
                          .merged = merged,
                          .layout = layout_to_json(columns),
                          .spellings = json_object()};
    bool ok = merge.layout && (merged->tallies || !columns->features) && merged->features &&
              merged->targets && merged->class_rows && merged->faults;
    enum status status = ok ? merge_all(&merge, offers, count, err) : error_no_memory(err);
    json_decref(merge.layout);
    json_decref(merge.spellings);
    return status;
}

void merged_fini(struct merged *merged)
{
    for (size_t i = 0; merged->tallies && i < merged->count; i++)
        tally_fini(&merged->tallies[i]);
    free(merged->tallies);
    free(merged->features);
    free(merged->targets);
    census_fini(&merged->census);
    json_decref(merged->class_rows);
    json_decref(merged->faults);
}
