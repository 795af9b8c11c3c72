/* psd-worker predict: CSV with the kept columns, the predictions and then any probabilities. */
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/base/log.h"
#include "common/base/util.h"
#include "worker/commands.h"
#include "worker/data/cell.h"
#include "worker/offline.h"
#include "worker/score.h"

struct predictor {
    const struct schema *schema;
    size_t keep_count, answer_count, probability_count;
    size_t top;   /* How many of the probabilities are written, each after its class; 0 for all. */
    char **names; /* Of the answers' and the probabilities' columns. */
    float *probabilities;
    size_t *likeliest; /* `top` of them. */
    uint32_t *classes; /* By row of a batch. */
    int64_t overflows;
};

static size_t column_count(const struct predictor *predictor)
{
    return predictor->answer_count +
           (predictor->top ? 2 * predictor->top : predictor->probability_count);
}

/* NULL when out of memory. */
static char *column_name(const struct predictor *predictor, size_t column)
{
    char *name;
    int length;
    if (column < predictor->answer_count) {
        if (predictor->answer_count == 1)
            return strdup("prediction");
        length = asprintf(&name, "prediction_%zu", column);
    } else if (predictor->top) {
        size_t index = column - predictor->answer_count;
        length = asprintf(&name, "%s_%zu", index % 2 ? "probability" : "class", index / 2 + 1);
    } else {
        size_t index = column - predictor->answer_count;
        length = predictor->schema->class_count > 0
                     ? asprintf(&name, "probability_%s", predictor->schema->class_names[index])
                     : asprintf(&name, "probability_%zu", index);
    }
    return length < 0 ? NULL : name;
}

static enum status predictor_init(struct predictor *predictor, const struct schema *schema,
                                  size_t keep_count, size_t top, struct error *err)
{
    *predictor = (struct predictor){.schema = schema, .keep_count = keep_count};
    size_t classes = schema->class_count;
    predictor->answer_count = classes > 0 ? 1 : schema->output_width;
    if (!loss_is_regression(schema->loss))
        predictor->probability_count = classes > 0 ? classes : schema->output_width;
    if (top && predictor->probability_count == 0)
        return error_set(err, STATUS_INVALID,
                         "--top needs a model of classes, but this one predicts a number");
    predictor->top = MIN_OF(top, predictor->probability_count);
    if (predictor->top) /* They would be as many as the outputs, and the classes say it all. */
        predictor->answer_count = classes > 0;
    predictor->likeliest = calloc(predictor->top + 1, sizeof *predictor->likeliest);
    predictor->classes = calloc(SCORE_BLOCK_ROWS, sizeof *predictor->classes);
    predictor->names = calloc(column_count(predictor) + 1, sizeof *predictor->names);
    predictor->probabilities = calloc(predictor->probability_count + 1, sizeof(float));
    if (!predictor->names || !predictor->probabilities || !predictor->likeliest ||
        !predictor->classes)
        return error_no_memory(err);
    for (size_t i = 0; i < column_count(predictor); i++)
        if (!(predictor->names[i] = column_name(predictor, i)))
            return error_no_memory(err);
    return STATUS_OK;
}

static void predictor_fini(struct predictor *predictor)
{
    for (size_t i = 0; predictor->names && i < column_count(predictor); i++)
        free(predictor->names[i]);
    free(predictor->names);
    free(predictor->probabilities);
    free(predictor->likeliest);
    free(predictor->classes);
}

static enum status write_kept_name(const struct predictor *predictor, const char *name,
                                   struct error *err)
{
    bool taken = false;
    for (size_t i = 0; i < column_count(predictor); i++)
        taken |= strcmp(name, predictor->names[i]) == 0;
    char *shown;
    if (asprintf(&shown, "%s%s", taken ? "input_" : "", name) < 0)
        return error_no_memory(err);
    cell_write(stdout, shown);
    putchar(',');
    free(shown);
    return STATUS_OK;
}

static enum status write_header(const struct predictor *predictor, const struct stream *stream,
                                struct error *err)
{
    for (size_t i = 0; i < predictor->keep_count; i++) {
        enum status status = write_kept_name(predictor, stream_kept_name(stream, i), err);
        if (status != STATUS_OK)
            return status;
    }
    for (size_t i = 0; i < column_count(predictor); i++) {
        cell_write(stdout, predictor->names[i]);
        putchar(i + 1 < column_count(predictor) ? ',' : '\n');
    }
    return STATUS_OK;
}

static void write_answers(const struct predictor *predictor, const struct outputs *outputs,
                          size_t row)
{
    const struct schema *schema = predictor->schema;
    if (schema->class_count > 0) {
        cell_write(stdout, schema->class_names[predictor->classes[row]]);
        return;
    }
    for (size_t unit = 0; unit < predictor->answer_count; unit++) {
        float output = outputs_at(outputs, row, unit);
        double answer =
            loss_is_regression(schema->loss) ? schema_unscale(schema, unit, output) : output > 0;
        printf("%s%.9g", unit ? "," : "", answer);
    }
}

/* Of equals, the first class comes first. */
static void write_likeliest(const struct predictor *predictor)
{
    const float *probabilities = predictor->probabilities;
    size_t *likeliest = predictor->likeliest, count = 0;
    for (size_t next = 0; next < predictor->probability_count; next++) {
        size_t place = count;
        for (; place > 0 && probabilities[likeliest[place - 1]] < probabilities[next]; place--)
            likeliest[place] = likeliest[place - 1];
        likeliest[place] = next;
        count += count < predictor->top;
    }
    for (size_t i = 0; i < count; i++) {
        if (i + predictor->answer_count > 0)
            putchar(',');
        if (predictor->schema->class_count > 0)
            cell_write(stdout, predictor->schema->class_names[likeliest[i]]);
        else
            printf("%zu", likeliest[i]);
        printf(",%.6g", probabilities[likeliest[i]]);
    }
}

static void write_probabilities(const struct predictor *predictor, const struct outputs *outputs,
                                size_t row)
{
    const struct schema *schema = predictor->schema;
    if (schema->loss == LOSS_BINARY_CROSS_ENTROPY && schema->class_count > 0) {
        /* A softmax against 0 is the sigmoid, and gives the other class's share as exactly. */
        const float logits[] = {0, outputs_at(outputs, row, 0)};
        outputs_probabilities(LOSS_CROSS_ENTROPY, &(struct outputs){logits, 2, 1}, 0,
                              predictor->probabilities);
    } else if (!loss_is_regression(schema->loss)) {
        outputs_probabilities(schema->loss, outputs, row, predictor->probabilities);
    }
    if (predictor->top)
        write_likeliest(predictor);
    for (size_t i = 0; !predictor->top && i < predictor->probability_count; i++)
        printf(",%.6g", predictor->probabilities[i]);
}

static bool row_is_finite(const struct outputs *outputs, size_t row)
{
    for (size_t unit = 0; unit < outputs->units; unit++)
        if (!isfinite(outputs_at(outputs, row, unit)))
            return false;
    return true;
}

static void write_row(struct predictor *predictor, const struct batch *batch,
                      const struct outputs *outputs, size_t row)
{
    size_t kept = predictor->keep_count;
    for (size_t i = 0; i < kept; i++) {
        cell_write(stdout, batch->kept[row * kept + i]);
        putchar(',');
    }
    if (batch->usable[row] && row_is_finite(outputs, row)) {
        write_answers(predictor, outputs, row);
        write_probabilities(predictor, outputs, row);
    } else {
        predictor->overflows += batch->usable[row];
        if (kept + column_count(predictor) == 1)
            fputs("\"\"", stdout); /* Readers would skip a blank line. */
        for (size_t i = 1; i < column_count(predictor); i++)
            putchar(',');
    }
    putchar('\n');
}

static enum status write_table(struct predictor *predictor, struct offline *offline,
                               struct error *err)
{
    /* Reads first, so that a wrong file leaves no header behind. */
    struct batch batch;
    enum status status = offline_next(offline, &batch, err);
    if (status == STATUS_OK)
        status = write_header(predictor, offline->stream, err);
    while (status == STATUS_OK && batch.rows > 0) {
        struct outputs outputs =
            net_forward(offline->model.net, offline->model.parameters, batch.inputs, batch.rows);
        if (predictor->schema->class_count > 0)
            outputs_classes(predictor->schema->loss, &outputs, predictor->classes);
        for (size_t row = 0; row < batch.rows; row++)
            write_row(predictor, &batch, &outputs, row);
        status = offline_flush(err);
        if (status == STATUS_OK)
            status = offline_next(offline, &batch, err);
    }
    if (status != STATUS_OK)
        return status;
    offline_warn(offline, "given an empty prediction");
    if (predictor->overflows > 0)
        log_line(LEVEL_WARNING,
                 "rows on which the model overflows, given an empty prediction: %" PRId64,
                 predictor->overflows);
    return offline_flush(err);
}

enum status predict_run(const char *model_path, struct stream_options options, size_t top,
                        struct error *err)
{
    struct offline offline;
    struct predictor predictor = {0};
    enum status status = offline_init(&offline, model_path, options, err);
    if (status == STATUS_OK)
        status = predictor_init(&predictor, offline.model.schema, options.keep_count, top, err);
    if (status == STATUS_OK)
        status = write_table(&predictor, &offline, err);
    predictor_fini(&predictor);
    offline_fini(&offline);
    return status;
}
