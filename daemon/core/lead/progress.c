#include "daemon/core/lead/progress.h"

#include <math.h>

#include "daemon/core/documents.h"

void progress_start(struct progress *progress)
{
    struct history_row none = {.loss = NAN, .validation = MEASURES_NONE};
    *progress =
        (struct progress){.last = none, .validated = none, .best = none, .history_stride = 1};
}

void progress_fini(struct progress *progress)
{
    free(progress->history);
    progress->history = NULL;
}

static void thin_history(struct progress *progress)
{
    size_t kept = 0;
    progress->history_stride *= 2;
    for (size_t i = 0; i < progress->history_count; i++)
        if (progress->history[i].epoch % progress->history_stride == 0)
            progress->history[kept++] = progress->history[i];
    progress->history_count = kept;
}

static void append_row(struct progress *progress, const struct history_row *row)
{
    RESERVE(progress->history, progress->history_count, progress->history_capacity);
    progress->history[progress->history_count++] = *row;
}

void progress_add_loss(struct progress *progress, double loss, int64_t rows)
{
    progress->loss_sum += loss * (double)rows;
    progress->rows += rows;
}

void progress_end_epoch(struct progress *progress, int64_t epoch, int64_t step, double rate)
{
    progress->last =
        (struct history_row){epoch, step, rate, progress_loss(progress), MEASURES_NONE};
    progress->loss_sum = 0;
    progress->rows = 0;
    if (progress->history_count >= HISTORY_ROWS_MAX)
        thin_history(progress);
    if (epoch % progress->history_stride == 0)
        append_row(progress, &progress->last);
}

bool progress_validate(struct progress *progress, const struct measures *validation,
                       enum stop_metric by)
{
    struct history_row *last = &progress->last;
    last->validation = *validation;
    /* As a checkpoint would have them. */
    last->validation.loss = isfinite(validation->loss) ? validation->loss : NAN;
    last->validation.metric = isfinite(validation->metric) ? validation->metric : NAN;
    progress->validated = *last;
    progress->validated_step = last->step;
    size_t count = progress->history_count;
    if (count > 0 && progress->history[count - 1].epoch == last->epoch)
        progress->history[count - 1] = *last;

    bool improved = measures_improve(&last->validation, &progress->best.validation, by);
    if (improved)
        progress->best = *last;
    return improved;
}

double progress_loss(const struct progress *progress)
{
    return progress->rows > 0 ? progress->loss_sum / (double)progress->rows : progress->last.loss;
}

struct history progress_history(const struct progress *progress, const struct history_row *last,
                                const struct history_row *unfinished)
{
    struct history history = {.rows = ALLOC(struct history_row, progress->history_count + 2)};
    for (size_t i = 0; i < progress->history_count && progress->history[i].step < last->step; i++)
        history.rows[history.count++] = progress->history[i];
    if (last->epoch > 0)
        history.rows[history.count++] = *last;
    if (unfinished && unfinished->step > last->step)
        history.rows[history.count++] = *unfinished;
    return history;
}

static double number_or_nan(const json_t *json)
{
    return json_is_number(json) ? json_number_value(json) : NAN;
}

/* Only a model of classes can have the seventh element, which readers may ignore. */
static json_t *row_to_json(const struct history_row *row)
{
    const struct measures *validation = &row->validation;
    json_t *json = json_pack("[IIoooo]", (json_int_t)row->epoch, (json_int_t)row->step,
                             json_finite(row->learning_rate), json_finite(row->loss),
                             json_finite(validation->loss), json_finite(validation->metric));
    if (validation->is_ranked || validation->one_class)
        json_array_append_new(json,
                              json_pack("{so* so*}", "auc",
                                        validation->is_ranked ? json_finite(validation->auc) : NULL,
                                        "one_class", validation->one_class ? json_true() : NULL));
    return json;
}

static bool row_from_json(struct history_row *row, json_t *json)
{
    json_int_t epoch, step;
    json_t *rate, *loss, *validation_loss, *metric;
    if (json_unpack(json, "[IIoooo]", &epoch, &step, &rate, &loss, &validation_loss, &metric) != 0)
        return false;
    const json_t *classes = json_array_get(json, 6), *auc = json_object_get(classes, "auc");
    struct measures validation = {number_or_nan(validation_loss), number_or_nan(metric),
                                  number_or_nan(auc), auc != NULL,
                                  json_is_true(json_object_get(classes, "one_class"))};
    *row = (struct history_row){epoch, step, number_or_nan(rate), number_or_nan(loss), validation};
    return true;
}

json_t *progress_to_json(const struct progress *progress)
{
    json_t *history = json_array();
    for (size_t i = 0; i < progress->history_count; i++)
        json_array_append_new(history, row_to_json(&progress->history[i]));
    return must(json_pack(
        "{so sI sI so so sI so}", "loss_sum", json_finite(progress->loss_sum), "rows",
        (json_int_t)progress->rows, "validated_step", (json_int_t)progress->validated_step, "last",
        row_to_json(&progress->last), "best", row_to_json(&progress->best), "history_stride",
        (json_int_t)progress->history_stride, "history", history));
}

bool progress_from_json(struct progress *progress, json_t *json)
{
    json_int_t rows, validated_step, stride;
    json_t *loss_sum, *last, *best, *history;
    progress->history_count = 0;
    if (json_unpack(json, "{so sI sI so so sI so}", "loss_sum", &loss_sum, "rows", &rows,
                    "validated_step", &validated_step, "last", &last, "best", &best,
                    "history_stride", &stride, "history", &history) != 0 ||
        stride < 1)
        return false;
    progress->loss_sum = number_or_nan(loss_sum);
    progress->rows = rows;
    progress->validated_step = validated_step;
    progress->history_stride = stride;
    for (size_t i = 0; i < json_array_size(history); i++) {
        struct history_row row;
        if (!row_from_json(&row, json_array_get(history, i)))
            return false;
        append_row(progress, &row);
        if (row.step <= validated_step)
            progress->validated = row;
    }
    if (!row_from_json(&progress->last, last) || !row_from_json(&progress->best, best))
        return false;
    if (progress->last.step == validated_step)
        progress->validated = progress->last;
    return true;
}
