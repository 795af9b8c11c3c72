#include "daemon/core/lead/course.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>

#include "common/base/text.h"
#include "common/job/schedule.h"

/* A job of more epochs than this logs at most one a second. */
#define EPOCHS_ALL_LOGGED 100
#define RATE_WINDOW_US (2 * SECOND)
#define RATE_WINDOW_STEPS 10

void course_init(struct course *course, const struct slots *slots, const struct members *members)
{
    *course = (struct course){.node = slots->node, .slots = slots, .members = members};
    course_restart(course, NULL);
}

bool course_restart(struct course *course, json_t *progress)
{
    course->scores[SET_VALIDATION].known = course->scores[SET_TEST].known = false;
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
    return schedule_rate(&course->node->config->optimizer, step, plan->epoch_steps, plan->steps);
}

static void describe(const struct course *course, enum data_set set, const struct score *score,
                     char *text, size_t capacity)
{
    if (!score->known)
        return;
    text_append(text, capacity, ", %s loss %.4g", data_set_names[set], score->loss);
    if (metric_of(course) == METRIC_ACCURACY)
        text_append(text, capacity, ", %s accuracy %.2f%%", data_set_names[set],
                    100 * score->metric);
    else if (metric_of(course) == METRIC_RMSE)
        text_append(text, capacity, ", %s rmse %.4g", data_set_names[set], score->metric);
}

static void log_epoch(struct course *course, const struct score *validation)
{
    const struct history_row *row = &course->progress.last;
    int64_t epochs = plan_epochs(&course->slots->model->plan);
    if (epochs > EPOCHS_ALL_LOGGED && course->node->now_us - course->epoch_logged_us < SECOND)
        return;
    course->epoch_logged_us = course->node->now_us;
    char scores[128] = "";
    describe(course, SET_VALIDATION, validation, scores, sizeof scores);
    say(course->node, LEVEL_INFO, "epoch %" PRId64 " of %" PRId64 ", step %" PRId64 ": loss %.4g%s",
        row->epoch, epochs, row->step, row->loss, scores);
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
    if (course->first_step_us == NEVER) {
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
        log_epoch(course, &(struct score){0});
}

bool course_needs_validation(const struct course *course, int64_t step)
{
    const struct plan *plan = &course->slots->model->plan;
    return plan->rows[SET_VALIDATION].total > 0 && step % plan->epoch_steps == 0 &&
           course->progress.validated_step < step;
}

bool course_validate(struct course *course, const struct score *score)
{
    const struct history_row *row = &course->progress.last;
    bool improved = progress_validate(&course->progress, score->loss, score->metric);
    log_epoch(course, score);
    struct message news = {.type = MSG_EPOCH,
                           .epoch = row->epoch,
                           .step = row->step,
                           .loss = row->loss,
                           .validation_loss = score->loss,
                           .metric = score->metric};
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
        course->scores[SET_VALIDATION] =
            (struct score){true, row->validation_loss, row->validation_metric};
    for (enum data_set set = SET_VALIDATION; set < SET_COUNT; set++)
        if (course->slots->model->plan.rows[set].total > 0 && !course->scores[set].known)
            return set;
    return SET_TRAIN;
}

void course_set_score(struct course *course, enum data_set set, const struct score *score)
{
    course->scores[set] = *score;
}

struct history course_history(const struct course *course)
{
    const struct score *validation = &course->scores[SET_VALIDATION];
    bool validated = validation->known && !course_keeps_best(course);
    struct history_row unfinished = {
        .epoch = course->progress.last.epoch + 1,
        .step = course->slots->step,
        .learning_rate = rate_at(course, MAX_OF(course->slots->step - 1, 0)),
        .loss = progress_loss(&course->progress),
        .validation_loss = validated ? validation->loss : NAN,
        .validation_metric = validated ? validation->metric : NAN,
    };
    struct history history = progress_history(&course->progress, &unfinished);
    history.metric = metric_of(course);
    history.best_epoch = course_keeps_best(course) ? course->progress.best.epoch : 0;
    return history;
}

void course_log_ending(const struct course *course, enum ending ending)
{
    const struct node *node = course->node;
    char scores[256] = "";
    for (enum data_set set = SET_VALIDATION; set < SET_COUNT; set++)
        describe(course, set, &course->scores[set], scores, sizeof scores);
    if (course_keeps_best(course))
        say(node, LEVEL_INFO, "keeping the weights of epoch %" PRId64 ", the best",
            course->progress.best.epoch);
    say(node, LEVEL_INFO, "%s at step %" PRId64 ": loss %.4g%s",
        ending == ENDING_EARLY ? "stopped early" : ending_names[ending], course->slots->step,
        progress_loss(&course->progress), scores);
    if (node->config->train.output)
        say(node, LEVEL_INFO, "wrote %s", node->config->train.output);
}

static void add_figure(json_t *result, enum data_set set, const char *name, bool known,
                       double value)
{
    char key[32];
    snprintf(key, sizeof key, "%s_%s", data_set_names[set], name);
    json_object_set_new(result, key, json_finite(known ? value : NAN));
}

void course_add_to_result(const struct course *course, json_t *result)
{
    int64_t best_epoch = course->progress.best.epoch;
    json_object_set_new(result, "loss", json_finite(progress_loss(&course->progress)));
    for (enum data_set set = SET_VALIDATION; set < SET_COUNT; set++) {
        const struct score *score = &course->scores[set];
        add_figure(result, set, "loss", score->known, score->loss);
        if (metric_of(course) != METRIC_NONE)
            add_figure(result, set, metric_names[metric_of(course)], score->known, score->metric);
    }
    json_object_set_new(result, "best_epoch", json_integer_if(best_epoch > 0, best_epoch));
    json_object_set_new(result, "steps_per_second", json_finite(course_steps_per_second(course)));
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
