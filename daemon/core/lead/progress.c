#include "daemon/core/lead/progress.h"

#include <math.h>

#include "daemon/core/documents.h"

void progress_start(struct progress *progress)
{
    struct history_row none = {.loss = NAN, .validation = MEASURES_NONE, .gradient_norm = NAN};
    *progress = (struct progress){.last_norm = NAN,
                                  .plateau = PLATEAU_START,
                                  .rate_factor = 1,
                                  .last = none,
                                  .validated = none,
                                  .best = none,
                                  .history_stride = 1};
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

void progress_add_norm(struct progress *progress, double norm)
{
    progress->norm_sum += progress->last_norm = norm;
    progress->norm_steps++;
}

void progress_end_epoch(struct progress *progress, int64_t epoch, int64_t step, double rate)
{
    progress->last = (struct history_row){
        epoch, step, rate, progress_loss(progress), MEASURES_NONE, progress_norm(progress)};
    progress->loss_sum = progress->norm_sum = 0;
    progress->rows = progress->norm_steps = 0;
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
    for (int i = 0; i < validation->mean_count; i++)
        last->validation.means[i] = isfinite(validation->means[i]) ? validation->means[i] : NAN;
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

void progress_review_rate(struct progress *progress, const struct optimizer_config *config)
{
    if (config->schedule == SCHEDULE_PLATEAU)
        progress->rate_factor = plateau_step(&progress->plateau, config, progress->rate_factor,
                                             progress->last.validation.loss);
}

double progress_norm(const struct progress *progress)
{
    return progress->norm_steps > 0 ? progress->norm_sum / (double)progress->norm_steps
                                    : progress->last.gradient_norm;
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

/* The seventh element has what only some jobs measure, and readers may ignore it. json_real leaves
 * out a norm that is NaN. */
static json_t *row_to_json(const struct history_row *row)
{
    const struct measures *validation = &row->validation;
    json_t *means = validation->mean_count ? json_array() : NULL;
    for (int i = 0; i < validation->mean_count; i++)
        json_array_append_new(means, json_finite(validation->means[i]));
    json_t *more = json_pack("{so* so* so* so*}", "auc",
                             validation->is_ranked ? json_finite(validation->auc) : NULL,
                             "one_class", validation->one_class ? json_true() : NULL, "means",
                             means, "gradient_norm", json_real(row->gradient_norm));
    json_t *json = json_pack("[IIooooO*]", (json_int_t)row->epoch, (json_int_t)row->step,
                             json_finite(row->learning_rate), json_finite(row->loss),
                             json_finite(validation->loss), json_finite(validation->metric),
                             json_object_size(more) ? more : NULL);
    json_decref(more);
    return json;
}

static bool row_from_json(struct history_row *row, json_t *json)
{
    json_int_t epoch, step;
    json_t *rate, *loss, *validation_loss, *metric;
    if (json_unpack(json, "[IIoooo]", &epoch, &step, &rate, &loss, &validation_loss, &metric) != 0)
        return false;
    const json_t *more = json_array_get(json, 6), *auc = json_object_get(more, "auc"),
                 *means = json_object_get(more, "means");
    struct measures validation = {number_or_nan(validation_loss),
                                  number_or_nan(metric),
                                  number_or_nan(auc),
                                  auc != NULL,
                                  .one_class = json_is_true(json_object_get(more, "one_class")),
                                  .mean_count = (int)MIN_OF(json_array_size(means), MEANS_MAX)};
    for (int i = 0; i < validation.mean_count; i++)
        validation.means[i] = number_or_nan(json_array_get(means, (size_t)i));
    *row = (struct history_row){epoch,
                                step,
                                number_or_nan(rate),
                                number_or_nan(loss),
                                validation,
                                number_or_nan(json_object_get(more, "gradient_norm"))};
    return true;
}

json_t *progress_to_json(const struct progress *progress)
{
    json_t *history = json_array();
    for (size_t i = 0; i < progress->history_count; i++)
        json_array_append_new(history, row_to_json(&progress->history[i]));
    const struct plateau *plateau = &progress->plateau;
    json_t *norms = progress->norm_steps
                        ? json_pack("[fI]", progress->norm_sum, (json_int_t)progress->norm_steps)
                        : NULL;
    bool is_judged = isfinite(plateau->best_loss) || plateau->bad_epochs ||
                     plateau->cooldown_left || progress->rate_factor != 1;
    json_t *judged =
        !is_judged ? NULL
                   : json_pack("[foII]", progress->rate_factor, json_finite(plateau->best_loss),
                               (json_int_t)plateau->bad_epochs, (json_int_t)plateau->cooldown_left);
    return must(json_pack("{so sI sI so so sI so so* so*}", "loss_sum",
                          json_finite(progress->loss_sum), "rows", (json_int_t)progress->rows,
                          "validated_step", (json_int_t)progress->validated_step, "last",
                          row_to_json(&progress->last), "best", row_to_json(&progress->best),
                          "history_stride", (json_int_t)progress->history_stride, "history",
                          history, "norms", norms, "plateau", judged));
}

/* Both are absent unless the job uses them. */
static bool extras_from_json(struct progress *progress, json_t *norms, json_t *plateau)
{
    json_int_t steps = 0, bad_epochs = 0, cooldown_left = 0;
    json_t *best = NULL;
    if ((norms && json_unpack(norms, "[FI]", &progress->norm_sum, &steps) != 0) ||
        (plateau && json_unpack(plateau, "[FoII]", &progress->rate_factor, &best, &bad_epochs,
                                &cooldown_left) != 0))
        return false;
    progress->norm_steps = steps;
    progress->plateau = (struct plateau){json_is_number(best) ? json_number_value(best) : INFINITY,
                                         bad_epochs, cooldown_left};
    return true;
}

bool progress_from_json(struct progress *progress, json_t *json)
{
    json_int_t rows, validated_step, stride;
    json_t *loss_sum, *last, *best, *history;
    progress->history_count = 0;
    if (json_unpack(json, "{so sI sI so so sI so}", "loss_sum", &loss_sum, "rows", &rows,
                    "validated_step", &validated_step, "last", &last, "best", &best,
                    "history_stride", &stride, "history", &history) != 0 ||
        stride < 1 ||
        !extras_from_json(progress, json_object_get(json, "norms"),
                          json_object_get(json, "plateau")))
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
