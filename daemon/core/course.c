/* The course of training. Steps follow one another without a pause until something needs every
 * shard to stand at the same step: a validation, a checkpoint, a copy of the model or the end. The
 * lead then hands out nothing more until that is done. */
#include <inttypes.h>
#include <math.h>

#include "common/base/text.h"
#include "daemon/core/parts.h"

/* A job of more epochs than this logs at most one a second. */
#define EPOCHS_ALL_LOGGED 100

void describe_score(const struct server *server, const char *set, const struct score *score,
                    char *text, size_t capacity)
{
    if (!score->known)
        return;
    text_append(text, capacity, ", %s loss %.4g", set, score->loss);
    if (server->declaration->metric == METRIC_ACCURACY)
        text_append(text, capacity, ", %s accuracy %.2f%%", set, 100 * score->metric);
    else if (server->declaration->metric == METRIC_RMSE)
        text_append(text, capacity, ", %s rmse %.4g", set, score->metric);
}

static void log_epoch(struct server *server, const struct score *validation)
{
    struct lead *lead = server->lead;
    const struct history_row *row = &lead->progress.last;
    int64_t epochs = plan_epochs(&server->plan);
    if (epochs > EPOCHS_ALL_LOGGED && server->now_us - lead->epoch_logged_us < SECOND)
        return;
    lead->epoch_logged_us = server->now_us;
    char scores[128] = "";
    describe_score(server, "validation", validation, scores, sizeof scores);
    say(server, LEVEL_INFO, "epoch %" PRId64 " of %" PRId64 ", step %" PRId64 ": loss %.4g%s",
        row->epoch, epochs, row->step, row->loss, scores);
}

static bool has_validation(const struct server *server)
{
    return server->declaration->rows[SET_VALIDATION].total > 0;
}

void course_step_closed(struct server *server, const struct tally *tally)
{
    struct lead *lead = server->lead;
    const struct plan *plan = &server->plan;
    for (int slot = 0; slot < tally->slot_count; slot++) {
        if (!tally->slots[slot].used)
            continue;
        lead->progress.loss_sum += tally->slots[slot].loss * (double)tally->slices[slot].rows;
        lead->progress.rows += tally->slices[slot].rows;
        lead->max_staleness = MAX_OF(lead->max_staleness, tally->step - tally->slots[slot].base);
    }
    if (lead->first_step_us == NEVER) {
        lead->first_step = tally->step;
        lead->first_step_us = server->now_us;
        say(server, LEVEL_INFO,
            "step %" PRId64 " of %" PRId64 " taken: %" PRId64 " parameters, %d worker%s",
            tally->step + 1, plan->steps, server->declaration->total, lead->ready_count,
            lead->ready_count == 1 ? "" : "s");
    }
    lead->last_step_us = server->now_us;

    int64_t steps = tally->step + 1;
    if (steps % plan->epoch_steps != 0)
        return;
    double rate =
        optimizer_rate(&server->config->optimizer, tally->step, plan->epoch_steps, plan->steps);
    progress_end_epoch(&lead->progress, steps / plan->epoch_steps, steps, rate);
    if (!has_validation(server))
        log_epoch(server, &(struct score){0});
}

static bool validation_due(const struct server *server, int64_t step)
{
    return has_validation(server) && step % server->plan.epoch_steps == 0 &&
           server->lead->progress.validated_step < step;
}

static void epoch_validated(struct server *server, const struct score *score)
{
    struct lead *lead = server->lead;
    const struct history_row *row = &lead->progress.last;
    bool improved = progress_validate(&lead->progress, score->loss, score->metric);
    log_epoch(server, score);
    struct message news = {.type = MSG_EPOCH,
                           .epoch = row->epoch,
                           .step = row->step,
                           .loss = row->loss,
                           .validation_loss = score->loss,
                           .metric = score->metric};
    for (int task = 0; task < server->config->cluster.workers; task++)
        if (lead->members[task].stage == MEMBER_READY)
            peer_send(server, lead->members[task].peer, &news);
    if (improved && server->config->train.patience)
        order_all(server, (struct message){.order = ORDER_KEEP_BEST, .step = row->step}, NULL);
}

static void take_results(struct server *server)
{
    struct lead *lead = server->lead;
    struct score score;
    if (!lead->command.active && scheduler_take_score(server, &score)) {
        const struct round *round = &lead->scheduler.evaluation;
        if (round->kind == WORK_VALIDATION && validation_due(server, round->step))
            epoch_validated(server, &score);
        else
            *(round->kind == WORK_TEST ? &lead->test : &lead->validation) = score;
    }
    if (lead->command.active && lead->command.owed == 0) {
        lead->command.active = false;
        if (lead->command.order == ORDER_COPY)
            checkpoints_copied(server);
        else if (lead->command.failure.status != STATUS_OK)
            job_fail(server, &(struct error){.status = STATUS_FAILED,
                                             .text = "a shard cannot keep the best values"});
    }
}

static enum verdict_of_job ending_at(const struct server *server, int64_t step)
{
    const struct progress *progress = &server->lead->progress;
    int64_t patience = server->config->train.patience;
    bool can_finish = step >= server->plan.steps && server->lead->ready_count > 0 &&
                      server->lead->ending != JOB_STOPPED;
    if (server->lead->stop_wanted && !can_finish)
        return JOB_STOPPED;
    if (validation_due(server, step))
        return JOB_OPEN;
    if (patience && progress->last.epoch - progress->best.epoch >= patience &&
        progress->validated_step == step)
        return JOB_EARLY_STOPPED;
    return step >= server->plan.steps ? JOB_FINISHED : JOB_OPEN;
}

/* Whether step `step` must wait for something other than workers. */
static bool must_pause(const struct server *server, int64_t step)
{
    const struct lead *lead = server->lead;
    if (step == STEP_INIT)
        return false;
    /* A worker drops its first values when it begins to train, so they must be safe by then. */
    bool first_values_unsafe = is_durable(server) && checkpoints_newest_step(server) < 0;
    return first_values_unsafe || lead->command.active || lead->gathered.owed > 0 ||
           lead->scheduler.evaluation.open || is_terminating(server) ||
           validation_due(server, step) || ending_at(server, step) != JOB_OPEN ||
           checkpoints_due(server, step) ||
           (requests_find(server, OP_MODEL, REQUEST_WAITING) && !gather_is_in_use(server));
}

static void serve_model_request(struct server *server)
{
    const struct gathered *gathered = &server->lead->gathered;
    const struct request *request = requests_find(server, OP_MODEL, REQUEST_WAITING);
    if (request && gathered->owed == 0 && !gather_is_in_use(server) &&
        !request_is_covered(server, request))
        gather_begin(server, server->lead->scheduler.closed, request->view);
}

/* With workers missing in mid-step, a checkpoint or a copy is still worth a try. */
static void use_pause(struct server *server, bool between_steps)
{
    struct lead *lead = server->lead;
    int64_t step = lead->scheduler.closed;
    if (between_steps || lead->stop_wanted)
        lead->ending = ending_at(server, step);
    if (between_steps && lead->ending == JOB_OPEN && validation_due(server, step) &&
        !lead->scheduler.evaluation.open && !is_terminating(server))
        scheduler_open_evaluation(server, WORK_VALIDATION, VIEW_EXACT);
    if (lead->scheduler.evaluation.open && !dealer_is_starved(server) &&
        lead->ending != JOB_STOPPED && !is_terminating(server))
        return;

    int64_t version = server->barrier->values.version;
    if (checkpoints_due(server, version) && lead->checkpoints.owed == 0) {
        checkpoints_begin(server, version);
        return;
    }
    serve_model_request(server);
    if (requests_find(server, OP_MODEL, REQUEST_WAITING))
        return; /* The finale would gather another view over it. */
    if (lead->ending != JOB_OPEN && lead->checkpoints.owed == 0 && !is_terminating(server) &&
        lead->phase == PHASE_RUNNING)
        finale_advance(server);
}

void course_advance(struct server *server)
{
    struct lead *lead = server->lead;
    struct scheduler *scheduler = &lead->scheduler;
    bool has_values = lead->phase == PHASE_RUNNING && scheduler->closed != STEP_INIT;
    if (is_over(server)) {
        if (has_values && server->outcome.verdict != JOB_FAILED)
            serve_model_request(server);
        return;
    }
    if (lead->stop_wanted && !has_values && !recovery_may_bring_values(server)) {
        say(server, LEVEL_INFO, "stopped");
        outcome_set(server, JOB_STOPPED);
        server->outcome.hurried = true;
        return;
    }
    if (lead->phase != PHASE_RUNNING)
        return;

    take_results(server);
    bool between_steps = scheduler->closed == scheduler->next_step;
    if (has_values && !is_over(server) && !lead->command.active &&
        (between_steps || dealer_is_starved(server)))
        use_pause(server, between_steps);
    if (is_over(server))
        return;
    while (scheduler_has_room(server) && !must_pause(server, scheduler->next_step) &&
           members_suffice(server))
        scheduler_open_step(server);
    dealer_advance(server);
}
