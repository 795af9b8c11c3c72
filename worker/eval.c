/* psd-worker eval: measures a saved model on labelled data. */
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "common/base/text.h"
#include "common/base/util.h"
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

static void tally_classes(struct evaluation *evaluation, const struct outputs *outputs,
                          const float *targets)
{
    enum loss loss = evaluation->schema->loss;
    for (size_t row = 0; row < outputs->rows; row++) {
        size_t actual = loss == LOSS_CROSS_ENTROPY ? (size_t)targets[row] : targets[row] > 0.5f;
        size_t predicted = outputs_class(loss, outputs, row);
        evaluation->classes[actual].rows++;
        evaluation->classes[actual].right += predicted == actual;
        evaluation->classes[predicted].predicted++;
    }
}

static enum status measure(struct evaluation *evaluation, const struct offline *offline,
                           struct error *err)
{
    struct batch batch;
    enum status status;
    while ((status = stream_next(offline->stream, &batch, err)) == STATUS_OK && batch.rows > 0) {
        struct outputs outputs = score_add(
            &evaluation->score, offline->model.net, offline->model.parameters, evaluation->schema,
            &(struct net_batch){batch.inputs, batch.targets, batch.rows});
        if (!isfinite(evaluation->score.loss) || !isfinite(evaluation->score.metric))
            return error_set(err, STATUS_INVALID,
                             "the model overflows on one of rows %" PRId64 " to %" PRId64
                             "; expected values on the scale of the training data",
                             evaluation->score.rows - (int64_t)batch.rows + 1,
                             evaluation->score.rows);
        if (evaluation->schema->class_count > 0)
            tally_classes(evaluation, &outputs, batch.targets);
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

static double mean_loss(const struct evaluation *evaluation)
{
    return evaluation->score.loss / (double)evaluation->score.rows;
}

static double metric(const struct evaluation *evaluation)
{
    double mean = evaluation->score.metric / (double)evaluation->score.rows;
    return evaluation->schema->loss == LOSS_MSE ? sqrt(mean) : mean;
}

static json_t *class_to_json(const char *name, const struct tally *tally)
{
    json_t *json = json_pack("{sssI}", "name", name, "rows", (json_int_t)tally->rows);
    for (enum rate rate = 0; rate < RATE_COUNT; rate++) {
        double value = tally_rate(tally, rate);
        json_object_set_new(json, rate_names[rate], isnan(value) ? json_null() : json_real(value));
    }
    return json;
}

static enum status print_json(const struct evaluation *evaluation, struct error *err)
{
    const struct schema *schema = evaluation->schema;
    json_t *classes = schema->class_count > 0 ? json_array() : NULL;
    for (size_t i = 0; i < schema->class_count; i++)
        json_array_append_new(classes,
                              class_to_json(schema->class_names[i], &evaluation->classes[i]));
    json_t *json = json_pack("{sIsIsfsfso*}", "rows", (json_int_t)evaluation->score.rows,
                             "skipped_rows", (json_int_t)evaluation->skipped_rows, "loss",
                             mean_loss(evaluation), schema->loss == LOSS_MSE ? "rmse" : "accuracy",
                             metric(evaluation), "classes", classes);
    if (!json)
        return error_no_memory(err);
    json_dumpf(json, stdout, JSON_REAL_PRECISION(9));
    putchar('\n');
    json_decref(json);
    return STATUS_OK;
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

static void print_table(const struct evaluation *evaluation)
{
    const struct schema *schema = evaluation->schema;
    printf("rows      %" PRId64 "\nloss      %.4g\n", evaluation->score.rows,
           mean_loss(evaluation));
    if (schema->loss == LOSS_MSE)
        printf("rmse      %.4g\n", metric(evaluation));
    else
        printf("accuracy  %.2f%%\n", 100 * metric(evaluation));
    if (schema->class_count > 0)
        printf("\n%9s  %9s  %9s  %9s  class\n", "rows", rate_names[RATE_PRECISION],
               rate_names[RATE_RECALL], rate_names[RATE_F1]);
    for (size_t i = 0; i < schema->class_count; i++)
        print_class(schema->class_names[i], &evaluation->classes[i]);
}

static enum status evaluate(const struct offline *offline, bool json, struct error *err)
{
    struct evaluation evaluation = {.schema = offline->model.schema};
    evaluation.classes = calloc(MAX_OF(evaluation.schema->class_count, 1), sizeof(struct tally));
    if (!evaluation.classes)
        return error_no_memory(err);
    enum status status = measure(&evaluation, offline, err);
    if (status == STATUS_OK) {
        offline_warn(offline, "left out");
        if (json)
            status = print_json(&evaluation, err);
        else
            print_table(&evaluation);
    }
    free(evaluation.classes);
    return status == STATUS_OK ? offline_flush(err) : status;
}

enum status eval_run(const char *model_path, const char *features, const char *labels, bool json,
                     struct error *err)
{
    struct offline offline;
    struct stream_options options = {.features = features, .labels = labels, .labelled = true};
    enum status status = offline_init(&offline, model_path, options, err);
    if (status == STATUS_OK)
        status = evaluate(&offline, json, err);
    offline_fini(&offline);
    return status;
}
