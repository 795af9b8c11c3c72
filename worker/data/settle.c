/* From the workers' merged summaries, or from model.init, to the job's schema. */
#include <stdlib.h>
#include <string.h>

#include "common/base/text.h"
#include "worker/data/layout.h"
#include "worker/data/loaded.h"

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

static enum status conform_parts(struct data *data, const size_t *sources, struct error *err)
{
    for (int set = 0; set < SET_COUNT; set++)
        if (data->sources[set]->features &&
            part_conform(&data->parts[set], data->schema->columns, sources, err))
            return err->status;
    return STATUS_OK;
}

static void judge_columns(struct data *data, const struct merged *merged, enum finding *findings)
{
    struct schema_columns *columns = data->schema->columns;
    const struct part *training = &data->parts[SET_TRAIN];
    bool is_new = columns->key_count > 0;
    for (size_t i = 0; i < merged->count; i++) {
        struct column *column = &columns->features[i];
        const struct column_survey *survey = &training->survey.features[i];
        enum column_kind declared = column->kind;
        findings[i] = column_judge(column, &merged->tallies[i], training->options.rules);
        column->verbatim = survey->reading.verbatim;
        data->has_row_numbers |= findings[i] == FOUND_ROW_NUMBERS;
        is_new |= merged->has_gaps || findings[i] != FOUND_USABLE || column->kind != declared;
    }
    /* No older worker could share this job, so there is no need for a hint. */
    if (is_new && columns->missing == MISSING_DEFAULT)
        columns->missing = MISSING_MEAN;
}

/* data.validation_split may take all of a column's few values. */
static void find_held_out(const struct schema_columns *columns, const struct merged *merged,
                          enum finding *findings)
{
    for (size_t i = 0; columns_need_statistics(columns) && i < merged->count; i++)
        if (findings[i] == FOUND_USABLE && columns->features[i].kind == KIND_NUMBER &&
            merged->features[i].count == 0)
            findings[i] = FOUND_EMPTY;
}

static enum status check_columns(const struct data *data, const struct merged *merged,
                                 const enum finding *findings, struct error *err)
{
    size_t usable = data->schema->columns->key_count;
    for (size_t i = 0; i < merged->count; i++)
        usable += findings[i] == FOUND_USABLE;
    if (usable)
        return STATUS_OK;
    error_record(
        err, STATUS_INVALID,
        "%s has no column to learn from: each is empty, or tells rows apart as row numbers and "
        "names do; to use one all the same, list it under data.categorical",
        data->sources[SET_TRAIN]->features);
    problems_suggest_keys(data, merged, findings, FOUND_DISTINCT, "; or, if they are ids, ",
                          err->text, sizeof err->text);
    return STATUS_INVALID;
}

/* Closes up the features that are left out, and notes where each of the others was. */
static void keep_usable(struct data *data, struct merged *merged, const enum finding *findings,
                        size_t *sources)
{
    struct schema_columns *columns = data->schema->columns;
    columns->count = 0;
    for (size_t i = 0; i < merged->count; i++) {
        if (findings[i] == FOUND_USABLE) {
            sources[columns->count] = i;
            columns->features[columns->count++] = columns->features[i];
        } else {
            column_fini(&columns->features[i]);
        }
    }
    for (size_t i = 0; i < columns->count; i++) {
        struct column *column = &columns->features[i];
        struct vocabulary *names = &merged->tallies[sources[i]].names;
        if (column->kind != KIND_CATEGORY)
            continue;
        vocabulary_sort(names);
        column->categories = *names;
        *names = (struct vocabulary){0};
    }
}

/* `sources` is NULL for arrays. */
static enum status settle_scaling(struct data *data, const struct merged *merged,
                                  const size_t *sources, struct error *err)
{
    struct schema_columns *columns = data->schema->columns;
    if (!columns_need_statistics(columns))
        return STATUS_OK;
    if (!(columns->means = calloc(columns->count + 1, sizeof(double))) ||
        !(columns->deviations = calloc(columns->count + 1, sizeof(double))))
        return error_no_memory(err);
    for (size_t i = 0; i < columns->count; i++) {
        struct moments moments = merged->features[sources ? sources[i] : i];
        if (sources && columns->features[i].kind != KIND_NUMBER) {
            moments = (struct moments){.count = 1};
        } else if (sources && columns->features[i].origin != 0) {
            moments = merged->tallies[sources[i]].exact[0];
            moments.mean -= columns->features[i].origin;
        }
        if (moments.count == 0)
            return error_set(err, STATUS_INVALID, "%s: column %zu has no value in any training row",
                             data->sources[SET_TRAIN]->features, i);
        columns->means[i] = moments.mean;
        columns->deviations[i] = moments_deviation(moments.squares, moments.count);
    }
    return STATUS_OK;
}

static enum status settle_table(struct data *data, struct merged *merged, enum finding *findings,
                                size_t *sources, struct error *err)
{
    judge_columns(data, merged, findings);
    if (problems_refuse(data, merged, findings, err) || check_rows(data, err))
        return err->status;
    find_held_out(data->schema->columns, merged, findings);
    if (check_columns(data, merged, findings, err) ||
        describe_findings(data, merged, findings, err))
        return err->status;
    keep_usable(data, merged, findings, sources);
    if (settle_scaling(data, merged, sources, err))
        return err->status;
    return conform_parts(data, sources, err);
}

static enum status settle_features(struct data *data, struct merged *merged, struct error *err)
{
    if (!merged->tallies)
        return check_rows(data, err) ? err->status : settle_scaling(data, merged, NULL, err);
    enum finding *findings = calloc(merged->count + 1, sizeof *findings);
    size_t *sources = calloc(merged->count + 1, sizeof *sources);
    enum status status = findings && sources ? settle_table(data, merged, findings, sources, err)
                                             : error_no_memory(err);
    free(findings);
    free(sources);
    return status;
}

/* The model's columns replace those of the file, but for the label's name, the format and what
 * becomes of gaps, which are this job's. */
static enum status inherit_features(struct data *data, const struct merged *merged,
                                    struct error *err)
{
    struct schema_columns *own = data->schema->columns, *kept = data->options.base->columns;
    if (problems_refuse(data, merged, NULL, err) || check_rows(data, err))
        return err->status;
    if (!columns_remember_format(kept, &own->format))
        return error_no_memory(err);
    if (own->label.name && kept->label.name) {
        char *name = kept->label.name;
        kept->label.name = own->label.name;
        own->label.name = name;
    }
    kept->missing = own->missing == MISSING_DEFAULT ? MISSING_MEAN : own->missing;
    if (kept->missing == MISSING_MEAN && !kept->means) {
        if (merged->has_gaps)
            return error_set(err, STATUS_INVALID,
                             "%s has gaps, but model.init has no means to fill them with; set "
                             "data.missing to drop",
                             data->sources[SET_TRAIN]->features);
        kept->missing = MISSING_ERROR;
    }
    data->schema->columns = kept;
    data->options.base->columns = own;
    if (conform_parts(data, NULL, err) == STATUS_OK)
        return STATUS_OK;
    text_append(err->text, sizeof err->text, " (the columns are those of model.init)");
    return err->status;
}

static enum status renumber_classes(struct data *data, struct error *err)
{
    for (int set = 0; set < SET_COUNT; set++)
        if (part_conform_classes(&data->parts[set], &data->schema->columns->classes, err))
            return err->status;
    return STATUS_OK;
}

static size_t last_units(const struct config *config)
{
    return (size_t)config->model.layers[config->model.layer_count - 1].units;
}

static enum status settle_targets(struct data *data, const struct merged *merged, struct error *err)
{
    struct schema *schema = data->schema;
    size_t units = last_units(data->config);
    double *means = calloc(schema->target_width, sizeof *means), squares = 0, count = 0;
    if (!(schema->columns->target_means = means))
        return error_no_memory(err);
    for (size_t i = 0; i < schema->target_width; i++) {
        means[i] = merged->targets[i].mean;
        squares += merged->targets[i].squares;
        count += merged->targets[i].count;
    }
    schema->target_deviation = data_scales_targets(data) ? moments_deviation(squares, count) : 1;

    if (label_kind_of(schema->loss, schema->target_width) == LABEL_CLASS)
        return classes_settle(&merged->census, schema->loss, units, &schema->columns->classes, err);
    if (units && units != schema->target_width)
        return error_set(err, STATUS_INVALID,
                         "the last layer has %zu units, but a row's label is %zu number%s; set "
                         "`units: auto`",
                         units, schema->target_width, schema->target_width == 1 ? "" : "s");
    return STATUS_OK;
}

static enum status inherit_targets(struct data *data, const struct merged *merged,
                                   struct error *err)
{
    struct schema *schema = data->schema;
    const struct schema *base = data->options.base;
    size_t units = last_units(data->config);
    bool alike = schema->loss == base->loss ||
                 (loss_is_regression(schema->loss) && loss_is_regression(base->loss));
    if (!alike || schema->target_width != base->target_width) { /* The outputs get a new meaning. */
        vocabulary_fini(&schema->columns->classes);
        free(schema->columns->target_means);
        return settle_targets(data, merged, err);
    }
    if (units && units != base->output_width)
        return error_set(
            err, STATUS_INVALID,
            "the last layer has %zu units, but that of model.init has %zu; set `units: auto`",
            units, base->output_width);
    schema->target_deviation = base->target_deviation;
    if (classes_check(&merged->census, &schema->columns->classes, "model.init's", err) == STATUS_OK)
        return STATUS_OK;
    text_append(
        err->text, sizeof err->text,
        "; a model cannot gain a new class, so leave such rows out, or train without model.init");
    return err->status;
}

enum status settle_data(struct data *data, struct merged *merged, struct error *err)
{
    if (data->options.base
            ? inherit_features(data, merged, err) || inherit_targets(data, merged, err)
            : settle_features(data, merged, err) || settle_targets(data, merged, err))
        return err->status;
    if ((data->schema->columns->classes.count && renumber_classes(data, err)) ||
        weighting_settle(data, merged->class_rows, err))
        return err->status;
    return layout_derive_widths(data->schema, err);
}
