/* psd-worker eval: measures a saved model on labelled data. */
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "common/base/log.h"
#include "common/base/text.h"
#include "common/base/util.h"
#include "common/job/measures.h"
#include "worker/commands.h"
#include "worker/offline.h"
#include "worker/score.h"

#define NAME_SIZE 256 /* Of a class's name in the table for people. */

struct tally {
    int64_t rows, predicted, right;
};

struct evaluation {
    const struct schema *schema;
    struct score score;
    struct tally *classes;
    int64_t skipped_rows;
};

static void tally_classes(struct evaluation *evaluation, const struct batch *batch)
{
    for (size_t row = 0; row < batch->rows; row++) {
        uint32_t actual = score_actual_class(evaluation->schema, batch->targets[row]);
        uint32_t predicted = evaluation->score.predicted[row];
        evaluation->classes[actual].rows++;
        evaluation->classes[actual].right += predicted == actual;
        evaluation->classes[predicted].predicted++;
    }
}

static enum status measure(struct evaluation *evaluation, struct offline *offline,
                           struct error *err)
{
    struct batch batch;
    enum status status;
    while ((status = offline_next(offline, &batch, err)) == STATUS_OK && batch.rows > 0) {
        score_add(&evaluation->score, offline->model.net, offline->model.parameters,
                  evaluation->schema,
                  &(struct net_batch){batch.inputs, batch.targets, batch.rows, NULL});
        if (!isfinite(evaluation->score.loss) || !isfinite(evaluation->score.metric))
            return error_set(err, STATUS_INVALID,
                             "the model overflows on one of rows %" PRId64 " to %" PRId64
                             "; expected values on the scale of the training data",
                             evaluation->score.rows - (int64_t)batch.rows + 1,
                             evaluation->score.rows);
        if (evaluation->schema->class_count > 0)
            tally_classes(evaluation, &batch);
    }
    evaluation->skipped_rows = stream_counts(offline->stream).unusable_rows;
    return status;
}

enum rate { RATE_PRECISION, RATE_RECALL, RATE_F1, RATE_COUNT };
static const char *const rate_names[RATE_COUNT] = {"precision", "recall", "f1"};

/* NaN where there is nothing to divide by. */
static double tally_rate(const struct tally *tally, enum rate rate)
{
    double predicted = (double)tally->predicted, rows = (double)tally->rows;
    const double wholes[RATE_COUNT] = {predicted, rows, (predicted + rows) / 2};
    return wholes[rate] > 0 ? (double)tally->right / wholes[rate] : NAN;
}

static json_t *number_or_null(double value)
{
    return isnan(value) ? json_null() : json_real(value);
}

/* All but the classes. NULL when out of memory. */
static json_t *summarise(const struct evaluation *evaluation)
{
    const struct score *score = &evaluation->score;
    bool is_regression = loss_is_regression(evaluation->schema->loss);
    double metric = score->metric / (double)score->rows;
    return json_pack("{sI sI sf sf so*}", "rows", (json_int_t)score->rows, "skipped_rows",
                     (json_int_t)evaluation->skipped_rows, "loss",
                     score->loss / (double)score->rows, is_regression ? "rmse" : "accuracy",
                     is_regression ? sqrt(metric) : metric, "auc",
                     score->ranking ? number_or_null(ranking_auc(score->ranking)) : NULL);
}

static json_t *class_to_json(const char *name, const struct tally *tally)
{
    json_t *json = json_pack("{sssI}", "name", name, "rows", (json_int_t)tally->rows);
    for (enum rate rate = 0; rate < RATE_COUNT; rate++)
        json_object_set_new(json, rate_names[rate], number_or_null(tally_rate(tally, rate)));
    return json;
}

static void print_json(const struct evaluation *evaluation, json_t *summary)
{
    const struct schema *schema = evaluation->schema;
    if (schema->class_count > 0)
        json_object_set_new(summary, "classes", json_array());
    for (size_t i = 0; i < schema->class_count; i++)
        json_array_append_new(json_object_get(summary, "classes"),
                              class_to_json(schema->class_names[i], &evaluation->classes[i]));
    json_dumpf(summary, stdout, JSON_REAL_PRECISION(9));
    putchar('\n');
}

/* The name comes last, where neither its length nor its script can upset the columns. */
static void print_class(const char *name, const struct tally *tally)
{
    printf("%9" PRId64, tally->rows);
    for (enum rate rate = 0; rate < RATE_COUNT; rate++) {
        double value = tally_rate(tally, rate);
        if (isnan(value))
            printf("  %9s", "-");
        else
            printf("  %8.1f%%", 100 * value);
    }
    char printable[NAME_SIZE];
    text_printable(printable, sizeof printable, name);
    printf("  %s\n", printable);
}

static void print_table(const struct evaluation *evaluation, const json_t *summary)
{
    const struct schema *schema = evaluation->schema;
    printf("rows      %" PRId64 "\n", evaluation->score.rows);
    for (const char *const *name = measure_names; *name; name++) {
        const json_t *value = json_object_get(summary, *name);
        if (json_is_number(value))
            printf("%-10s%s\n", *name, measure_figure(*name, json_number_value(value)).text);
    }
    if (schema->class_count > 0)
        printf("\n%9s  %9s  %9s  %9s  class\n", "rows", rate_names[RATE_PRECISION],
               rate_names[RATE_RECALL], rate_names[RATE_F1]);
    for (size_t i = 0; i < schema->class_count; i++)
        print_class(schema->class_names[i], &evaluation->classes[i]);
}

/* Rows that all have that class are no reason to doubt the model. */
static void warn_of_one_class(const struct evaluation *evaluation)
{
    const struct score *score = &evaluation->score;
    if (evaluation->schema->class_count > 0 && !score->varied &&
        evaluation->classes[score->first_predicted].rows < score->rows)
        log_line(LEVEL_WARNING,
                 "the model predicts only one class, \"%.100s\", for all %" PRId64
                 " rows; " ONE_CLASS_ADVICE,
                 evaluation->schema->class_names[score->first_predicted], score->rows);
}

static enum status print_evaluation(const struct evaluation *evaluation, bool json,
                                    struct error *err)
{
    json_t *summary = summarise(evaluation);
    if (!summary)
        return error_no_memory(err);
    warn_of_one_class(evaluation);
    if (json)
        print_json(evaluation, summary);
    else
        print_table(evaluation, summary);
    json_decref(summary);
    return offline_flush(err);
}

static enum status evaluate(struct offline *offline, bool json, struct error *err)
{
    struct evaluation evaluation = {.schema = offline->model.schema};
    evaluation.classes = calloc(MAX_OF(evaluation.schema->class_count, 1), sizeof(struct tally));
    if (!evaluation.classes)
        return error_no_memory(err);
    enum status status =
        score_ranking_new(evaluation.schema, INT64_MAX, &evaluation.score.ranking, err);
    if (status == STATUS_OK)
        status = measure(&evaluation, offline, err);
    if (status == STATUS_OK) {
        offline_warn(offline, "left out");
        status = print_evaluation(&evaluation, json, err);
    }
    ranking_free(evaluation.score.ranking);
    free(evaluation.classes);
    return status;
}

enum status eval_run(const char *model_path, struct stream_options options, bool json,
                     struct error *err)
{
    struct offline offline;
    options.labelled = true;
    enum status status = offline_init(&offline, model_path, options, err);
    if (status == STATUS_OK)
        status = evaluate(&offline, json, err);
    offline_fini(&offline);
    return status;
}
