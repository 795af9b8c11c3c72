#include "daemon/core/lead/course.h"

#include <inttypes.h>
#include <math.h>

#include "common/base/text.h"
#include "common/job/plateau.h"
#include "common/job/schedule.h"

/* A job of more epochs than this logs at most one a second. */
#define EPOCHS_ALL_LOGGED 100
#define RATE_WINDOW_US (2 * SECOND)
#define RATE_WINDOW_STEPS 10

static const char *const prefixes[] = {[SET_VALIDATION] = "validation_", [SET_TEST] = "test_"};

void course_init(struct course *course, const struct slots *slots, const struct members *members)
{
    *course = (struct course){.node = slots->node, .slots = slots, .members = members};
    course_restart(course, NULL);
}

bool course_restart(struct course *course, json_t *progress)
{
    course->scores[SET_VALIDATION] = course->scores[SET_TEST] =
        (struct score){false, MEASURES_NONE};
    course->first_step_us = NEVER;
    progress_fini(&course->progress);
    progress_start(&course->progress);
    return !progress || progress_from_json(&course->progress, progress);
}

static enum metric metric_of(const struct course *course)
{
    const struct declaration *declaration = course->slots->model->declaration;
    return declaration ? declaration->metric : METRIC_NONE;
}

static double rate_at(const struct course *course, int64_t step)
{
    const struct plan *plan = &course->slots->model->plan;
    const struct optimizer_config *optimizer = &course->node->config->optimizer;
    return schedule_rate(optimizer, step, plan->epoch_steps, plan->steps) *
           plateau_floored(optimizer, course->progress.rate_factor);
}

static void log_epoch(struct course *course)
{
    int64_t epochs = plan_epochs(&course->slots->model->plan);
    if (epochs > EPOCHS_ALL_LOGGED && course->node->now_us - course->epoch_logged_us < SECOND)
        return;
    course->epoch_logged_us = course->node->now_us;
    char line[HISTORY_LINE_MAX + 1];
    history_describe(&course->progress.last, epochs, metric_of(course), line);
    say(course->node, LEVEL_INFO, "%s", line);
}

void course_end_step(struct course *course, const struct round *round)
{
    const struct model *model = course->slots->model;
    int64_t steps = round->step + 1;
    if (round->kind != WORK_TRAIN)
        return;
    for (int slot = 0; slot < round->slot_count; slot++)
        if (round->slots[slot].scored)
            progress_add_loss(&course->progress, round->slots[slot].loss, round->slices[slot].rows);
    if (!isnan(round->norm))
        progress_add_norm(&course->progress, round->norm);
    if (!course_has_stepped(course)) {
        int workers = course->members->ready_count;
        course->first_step = steps;
        course->first_step_us = course->node->now_us;
        say(course->node, LEVEL_INFO,
            "step %" PRId64 " of %" PRId64 " taken: %" PRId64 " parameters, %d worker%s", steps,
            model->plan.steps, model->declaration->total, workers, workers == 1 ? "" : "s");
    }
    course->last_step_us = course->node->now_us;
    if (steps % model->plan.epoch_steps != 0)
        return;
    progress_end_epoch(&course->progress, model_epoch(model, steps), steps,
                       rate_at(course, round->step));
    if (!course_needs_validation(course, steps))
        log_epoch(course);
}

bool course_needs_validation(const struct course *course, int64_t step)
{
    const struct plan *plan = &course->slots->model->plan;
    return plan->rows[SET_VALIDATION].total > 0 && step % plan->epoch_steps == 0 &&
           course->progress.validated_step < step;
}

enum status course_check_validation(const struct course *course, const struct measures *validation,
                                    struct error *err)
{
    if (course->node->config->train.stop_metric != STOP_ON_AUC || !isnan(validation->auc) ||
        !isfinite(validation->loss))
        return STATUS_OK;
    return error_set(err, STATUS_INVALID,
                     "train.early_stopping.metric is auc, which needs %s; use loss or accuracy",
                     validation->is_ranked ? "both classes among the validation rows"
                                           : "workers that rank two classes, as psd-worker does");
}

bool course_validate(struct course *course, const struct measures *validation)
{
    const struct history_row *row = &course->progress.last;
    bool improved =
        progress_validate(&course->progress, validation, course->node->config->train.stop_metric);
    log_epoch(course);
    double rate = rate_at(course, row->step);
    progress_review_rate(&course->progress, &course->node->config->optimizer);
    if (rate_at(course, row->step) != rate)
        say(course->node, LEVEL_INFO,
            "the validation loss has levelled off; the learning rate falls to %s",
            text_figure(rate_at(course, row->step)).text);
    struct message news = {.type = MSG_EPOCH,
                           .epoch = row->epoch,
                           .step = row->step,
                           .loss = row->loss,
                           .validation_loss = validation->loss,
                           .metric = validation->metric};
    for (int task = 0; task < course->members->count; task++)
        if (course->members->all[task].stage == MEMBER_READY)
            peer_send(course->members->all[task].peer, &news);
    return improved && course->node->config->train.patience;
}

enum ending course_ending_at(const struct course *course, int64_t step)
{
    const struct progress *progress = &course->progress;
    int64_t patience = course->node->config->train.patience;
    if (patience && progress->last.epoch - progress->best.epoch >= patience &&
        progress->validated_step == step)
        return ENDING_EARLY;
    return step >= course->slots->model->plan.steps ? ENDING_FINISHED : ENDING_NONE;
}

bool course_keeps_best(const struct course *course)
{
    return course->node->config->train.patience && course->progress.best.epoch > 0;
}

enum data_set course_next_unscored(struct course *course)
{
    /* An epoch's end may have given the validation of these very weights. */
    const struct progress *progress = &course->progress;
    const struct history_row *row = course_keeps_best(course) ? &progress->best : &progress->last;
    if (course_keeps_best(course) ||
        (row->epoch > 0 && progress->validated_step == course->slots->step))
        course->scores[SET_VALIDATION] = (struct score){true, row->validation};
    for (enum data_set set = SET_VALIDATION; set < SET_COUNT; set++)
        if (course->slots->model->plan.rows[set].total > 0 && !course->scores[set].known)
            return set;
    return SET_TRAIN;
}

void course_set_score(struct course *course, enum data_set set, const struct measures *measures)
{
    course->scores[set] = (struct score){true, *measures};
}

static const struct history_row *settled_row(const struct course *course)
{
    const struct progress *progress = &course->progress;
    return course_needs_validation(course, progress->last.step) ? &progress->validated
                                                                : &progress->last;
}

int64_t course_settled_epoch(const struct course *course)
{
    return settled_row(course)->epoch;
}

struct history course_history(const struct course *course, bool with_unfinished)
{
    const struct progress *progress = &course->progress;
    struct history_row unfinished = {
        .epoch = progress->last.epoch + 1,
        .step = course->slots->step,
        .learning_rate = rate_at(course, MAX_OF(course->slots->step - 1, 0)),
        .loss = progress_loss(progress),
        .validation =
            course_keeps_best(course) ? MEASURES_NONE : course->scores[SET_VALIDATION].measures,
        .gradient_norm = progress_norm(progress),
    };
    struct history history = with_unfinished
                                 ? progress_history(progress, &progress->last, &unfinished)
                                 : progress_history(progress, settled_row(course), NULL);
    history.metric = metric_of(course);
    history.means = course->slots->model->declaration->means;
    history.has_norm = course->node->config->optimizer.clip_norm > 0;
    history.best_epoch = course_keeps_best(course) ? progress->best.epoch : 0;
    return history;
}

/* Rows that all have that class are no reason to doubt the model. */
static bool predicts_one_class(const struct course *course)
{
    bool errs = false;
    for (const struct score *it = course->scores + SET_VALIDATION; it < course->scores + SET_COUNT;
         it++) {
        if (it->known && !it->measures.one_class)
            return false;
        errs |= it->known && it->measures.metric < 1;
    }
    return errs;
}

void course_log_ending(const struct course *course, enum ending ending)
{
    const struct node *node = course->node;
    say(node, LEVEL_INFO, "%s at step %" PRId64 ": loss %s",
        ending == ENDING_EARLY ? "stopped early" : ending_names[ending], course->slots->step,
        text_figure(progress_loss(&course->progress)).text);
    if (course_keeps_best(course))
        say(node, LEVEL_INFO, "keeping the weights of epoch %" PRId64 ", the best by validation %s",
            course->progress.best.epoch, stop_metric_names[node->config->train.stop_metric]);
    json_t *result = must(json_object());
    course_add_to_result(course, result);
    for (enum data_set set = SET_VALIDATION; set < SET_COUNT; set++) {
        char measures[MEASURES_TEXT_MAX] = "";
        measures_append(measures, sizeof measures, result, prefixes[set]);
        if (measures[0])
            say(node, LEVEL_INFO, "%s: %s", data_set_names[set], measures);
    }
    json_decref(result);
    if (predicts_one_class(course))
        say(node, LEVEL_WARNING, "the model predicts only one class; " ONE_CLASS_ADVICE);
    if (node->config->train.output)
        say(node, LEVEL_INFO, "wrote %s", node->config->train.output);
}

static void add_best_epoch(const struct course *course, json_t *object)
{
    int64_t epoch = course->progress.best.epoch;
    json_object_set_new(object, "best_epoch", json_integer_if(epoch > 0, epoch));
}

void course_add_to_result(const struct course *course, json_t *result)
{
    const struct score *scores = course->scores;
    json_object_set_new(result, "loss", json_finite(progress_loss(&course->progress)));
    for (enum data_set set = SET_VALIDATION; set < SET_COUNT; set++) {
        struct measures measures = scores[set].measures;
        measures.is_ranked = scores[SET_VALIDATION].measures.is_ranked ||
                             scores[SET_TEST].measures.is_ranked ||
                             course->progress.validated.validation.is_ranked;
        measures_to_json(&measures, course->slots->model->declaration, prefixes[set], result);
    }
    add_best_epoch(course, result);
    json_object_set_new(result, "steps_per_second", json_finite(course_steps_per_second(course)));
}

void course_add_to_status(const struct course *course, json_t *status)
{
    const struct history_row *row = &course->progress.validated;
    json_object_set_new(status, "validation_epoch", json_integer_if(row->epoch > 0, row->epoch));
    measures_to_json(&row->validation, course->slots->model->declaration, prefixes[SET_VALIDATION],
                     status);
    add_best_epoch(course, status);
    if (course->node->config->optimizer.clip_norm > 0)
        json_object_set_new(status, "gradient_norm", json_finite(course->progress.last_norm));
}

void course_tick(struct course *course)
{
    int64_t elapsed_us = course->node->now_us - course->recent.since_us,
            steps = course->slots->step - course->recent.from_step;
    if (elapsed_us < MAX_OF(RATE_WINDOW_US, RATE_WINDOW_STEPS * course->slots->step_us))
        return;
    bool fell_in_training = course->first_step_us <= course->recent.since_us;
    course->recent.steps_per_second =
        fell_in_training ? (double)steps / in_seconds(elapsed_us) : NAN;
    course->recent.since_us = course->node->now_us;
    course->recent.from_step = course->slots->step;
}

double course_steps_per_second(const struct course *course)
{
    if (course->first_step_us >= course->last_step_us)
        return NAN;
    return (double)(course->slots->step - course->first_step) /
           in_seconds(course->last_step_us - course->first_step_us);
}

double course_recent_steps_per_second(const struct course *course)
{
    bool known = course->recent.since_us > 0 && !isnan(course->recent.steps_per_second);
    return known ? course->recent.steps_per_second : course_steps_per_second(course);
}
