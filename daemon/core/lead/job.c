#include "daemon/core/lead/job.h"

#include <assert.h>
#include <inttypes.h>
#include <string.h>

#include "common/base/text.h"
#include "daemon/core/journal_queue.h"

#define RESULT_DIGITS 9
#define FAILURE_REPORT_US SECOND /* The disk may be what has failed. */

#define TO(state) (1u << JOB_##state)

/* Beside these, a lost shard leads back to JOB_RECOVERING from any state before JOB_WRITING, and a
 * failure to JOB_RECORDING from any before JOB_RELEASED. */
static const unsigned transitions[] = {
    [JOB_RECOVERING] = TO(TRAINING),
    [JOB_TRAINING] = TO(VALIDATING) | TO(DRAINING) | TO(SAVING),
    [JOB_VALIDATING] = TO(TRAINING) | TO(DRAINING),
    [JOB_DRAINING] = TO(TRAINING) | TO(SAVING),
    [JOB_SAVING] = TO(DRAINING) | TO(TESTING),
    [JOB_TESTING] = TO(GATHERING),
    [JOB_GATHERING] = TO(SAVING) | TO(WRITING),
    [JOB_WRITING] = 0,
    [JOB_RECORDING] = TO(ANNOUNCING),
    [JOB_ANNOUNCING] = TO(REPORTING),
    [JOB_REPORTING] = TO(RELEASED),
    [JOB_RELEASED] = 0,
};

/* Every shard stands where the newest committed checkpoint has it. */
static bool is_saved(const struct job *job)
{
    return !is_durable(job->node) ||
           (checkpoints_hold(&job->checkpoints, job->slots.step) && slots_are_level(&job->slots));
}

static bool enter(struct job *job, enum job_state state)
{
    assert(transitions[job->state] >> state & 1 ||
           (state == JOB_RECOVERING && job->state < JOB_WRITING) ||
           (state == JOB_RECORDING && job->state < JOB_RELEASED));
    assert((state != JOB_TESTING && state != JOB_WRITING) || is_saved(job));
    assert((state >= JOB_RECORDING) == (job->outcome.ending != ENDING_NONE));
    job->state = state;
    dealer_note_news(&job->dealer);
    return true;
}

void job_init(struct job *job, struct node *node)
{
    *job = (struct job){.node = node};
    shards_init(&job->shards, node);
    members_init(&job->members, node, &job->model);
    slots_init(&job->slots, node, &job->model);
    course_init(&job->course, &job->slots, &job->members);
    dealer_init(&job->dealer, &job->slots, &job->members, &job->shards, &job->course.progress);
    checkpoints_init(&job->checkpoints, &job->shards, &job->course.progress);
    frozen_init(&job->frozen, &job->members);
    gather_init(&job->gather, &job->shards, &job->model, &job->frozen);
    job->output.gather = &job->gather;
    recovery_init(&job->recovery, &job->model, &job->course, &job->checkpoints);
}

void job_fini(struct job *job)
{
    recovery_fini(&job->recovery);
    gather_fini(&job->gather);
    frozen_fini(&job->frozen);
    dealer_fini(&job->dealer);
    progress_fini(&job->course.progress);
    slots_fini(&job->slots);
    free(job->members.all);
    shards_fini(&job->shards);
    outcome_fini(&job->outcome);
    model_set(&job->model, job->node, NULL);
}

int64_t job_step(const struct job *job)
{
    return job_is_over(job) ? outcome_steps(&job->outcome) : MAX_OF(job->slots.step, 0);
}

char *job_result_text(const struct job *job)
{
    return must(json_dumps(job->outcome.result, JSON_COMPACT | JSON_REAL_PRECISION(RESULT_DIGITS)));
}

/* ---- Outcomes ---- */

static bool conclude(struct job *job, enum ending ending, const struct error *failure)
{
    const struct recovery *recovery = &job->recovery;
    bool has_begun = job->slots.step != STEP_INIT || job_is_over(job);
    int64_t step = has_begun ? job_step(job) : recovery_newest_listed(recovery);
    json_t *result =
        must(json_pack("{ss sI sI so}", "state", ending_names[ending], "steps", (json_int_t)step,
                       "epochs", (json_int_t)model_epoch(&job->model, step), "resumed_from",
                       json_integer_if(recovery->resumed_from >= 0, recovery->resumed_from)));
    course_add_to_result(&job->course, result);
    bool has_output = job->state == JOB_WRITING && !failure;
    json_object_set_new(result, "weights_digest",
                        has_output ? json_string(gather_digest(&job->gather)) : json_null());
    json_object_set_new(result, "cluster", dealer_result(&job->dealer, recovery->rollbacks));
    if (job->abandoned_steps > 0 && ending == ENDING_STOPPED)
        json_object_set_new(result, "abandoned_steps", json_integer(job->abandoned_steps));
    if (failure) {
        char text[2 * ERROR_TEXT_MAX];
        text_printable(text, sizeof text, failure->text);
        json_object_set_new(result, "error", json_string(text));
    }
    outcome_set(&job->outcome, job->node, result, failure);
    if (outcome_is_final(&job->outcome))
        outcome_store(&job->outcome, job->node, job->model.declaration->json);
    return enter(job, JOB_RECORDING);
}

static bool fail(struct job *job, const struct error *why)
{
    say(job->node, LEVEL_ERROR, "%s", why->text);
    return conclude(job, ENDING_FAILED, why);
}

void job_fail(struct job *job, const struct error *why)
{
    if (job->state < JOB_WRITING)
        fail(job, why);
}

static void hurry(struct job *job)
{
    if (!job->hurried)
        outcome_await_absent(&job->outcome, job->node, true);
    job->hurried = true;
}

void job_abandon(struct job *job, const struct error *why)
{
    if (job->state == JOB_RELEASED || job->outcome.ending == ENDING_FAILED)
        say(job->node, job->outcome.ending == ENDING_FAILED ? LEVEL_WARNING : LEVEL_ERROR, "%s",
            why->text);
    else
        fail(job, why);
    hurry(job);
}

void job_stop(struct job *job)
{
    job->stop_wanted = true;
    if (job->state == JOB_RELEASED || !job->node->config->train.enabled)
        hurry(job);
}

enum status job_start(struct job *job, struct error *err)
{
    const struct server_host *host = &job->node->host;
    struct declaration *declaration = NULL;
    json_t *result;
    enum status status = outcome_find_stored(&job->outcome, job->node, &result, err);
    if (!result)
        return status;
    if (declaration_new(json_object_get(job->outcome.stored, "declaration"), &declaration, err) !=
        STATUS_OK) {
        status = error_set(err, STATUS_FAILED, "the journal in %s has a damaged outcome",
                           job->node->config->state.dir);
    } else if (!host->output_is_intact(host->context, declaration, outcome_digest(result))) {
        declaration_free(declaration);
        job->is_repeat = true;
    } else {
        model_set(&job->model, job->node, declaration);
        outcome_set(&job->outcome, job->node, json_incref(result), NULL);
        enter(job, JOB_RECORDING);
        say(job->node, LEVEL_INFO,
            "the job finished earlier, at step %" PRId64
            ", and is not trained again; `psctl reset` starts afresh",
            job_step(job));
    }
    json_decref(result);
    return status;
}

/* ---- Generations ---- */

void job_declare(struct job *job, struct declaration *declaration)
{
    assert(job->state == JOB_RECOVERING && job->recovery.phase == RECOVERY_EMPTY);
    model_set(&job->model, job->node, declaration);
    if (model_has_tables(&job->model) && !job->node->config->train.output && !is_durable(job->node))
        say(job->node, LEVEL_WARNING,
            "without train.output or state.dir, the embedding tables are lost when the job ends");
}

static bool roll_back(struct job *job)
{
    recovery_restart(&job->recovery);
    slots_abandon(&job->slots, true);
    members_restart(&job->members, STEP_INIT);
    gather_end_rows(&job->gather);
    if (job->state < JOB_WRITING || job->gather.stage != GATHER_WHOLE)
        gather_drop(&job->gather);
    if (job->state >= JOB_WRITING)
        return true;
    /* What they agreed on may not be what the shards turn out to hold. */
    for (int task = 0; task < job->members.count; task++)
        if (job->members.all[task].stage == MEMBER_AGREED)
            peer_close(job->members.all[task].peer, NULL);
    job->ending = ENDING_NONE;
    return enter(job, JOB_RECOVERING);
}

void job_lose_shard(struct job *job, int task, const char *why)
{
    struct error err;
    shards_unseat(&job->shards, task);
    recovery_forget_listing(&job->recovery, task);
    if (!why || job->shards.seats[task].dismissed || job->node->exiting)
        return;
    if (!is_durable(job->node) && job->recovery.phase >= RECOVERY_BEGINNING) {
        shards_dismiss(&job->shards, task); /* Nothing will restart it. */
        error_record(&err, STATUS_FAILED,
                     "psd %d %s at step %" PRId64 ", and without state.dir the job cannot recover",
                     task, why, job_step(job));
        if (job->state < JOB_WRITING)
            fail(job, &err);
        return;
    }
    if (job->outcome.ending != ENDING_FAILED)
        say(job->node, LEVEL_WARNING, "psd %d %s; waiting for it to come back", task, why);
    if (!job_is_over(job))
        node_note_progress(job->node);
    if (job->recovery.phase != RECOVERY_LISTING)
        roll_back(job);
}

/* A finished job recovers too, to serve its model, and stays finished if that fails. */
static bool recover(struct job *job)
{
    struct error err;
    enum recovery_phase was = job->recovery.phase;
    enum status status = recovery_advance(&job->recovery, &err);
    if (was != RECOVERY_DONE && job->recovery.phase == RECOVERY_DONE) {
        slots_restart(&job->slots, job->recovery.step);
        members_restart(&job->members, job->recovery.step);
        status = frozen_begin(&job->frozen, job->recovery.step != STEP_INIT, &err);
    }
    if (status != STATUS_OK && job_is_over(job))
        say(job->node, LEVEL_WARNING, "%s", err.text);
    else if (status == STATUS_FAILED) /* Lost state; workers yet to start should hear of it. */
        fail(job, &err);
    else if (status != STATUS_OK)
        job_abandon(job, &err);
    return job->recovery.phase != was;
}

/* There are no values to keep. */
static bool stop_at_once(struct job *job)
{
    say(job->node, LEVEL_INFO, "stopped");
    return conclude(job, ENDING_STOPPED, NULL);
}

static void remark_on_slots(const struct node *node)
{
    const struct config *config = node->config;
    struct error why;
    bool are_kept = node->slots != config->sync.slots;
    if (are_kept)
        say(node, LEVEL_INFO, "sync.slots stays %d, as the job was stored", node->slots);
    if ((are_kept || config->cluster.max_workers > config->cluster.workers) &&
        plan_lacks_slots(config, node->slots, &why))
        say(node, LEVEL_WARNING, "%s", why.text);
}

static bool advance_recovering(struct job *job)
{
    struct recovery *recovery = &job->recovery;
    if (job->stop_wanted && !recovery_may_bring_values(recovery))
        return stop_at_once(job);
    if (recovery->phase == RECOVERY_EMPTY && job->model.declaration &&
        members_at_least(&job->members, MEMBER_AGREED) >= members_required(&job->members))
        recovery_begin_afresh(recovery);
    if (recovery->phase != RECOVERY_DONE)
        return recover(job);
    if (recovery->step != STEP_INIT)
        say(job->node, LEVEL_INFO, "resuming from the checkpoint of step %" PRId64, recovery->step);
    if (recovery->rollbacks == 0)
        remark_on_slots(job->node);
    if (!job->is_repeat)
        outcome_unstore(&job->outcome, job->node);
    return enter(job, JOB_TRAINING);
}

/* ---- Training ---- */

/* Unlike the variables, the tables are not copied, so they must stand still until they are read. */
static bool rows_are_wanted(const struct job *job)
{
    return model_has_tables(&job->model) && job->gather.stage == GATHER_WHOLE;
}

/* Steps follow one another without a pause until something needs every shard to stand at the same
 * step: a validation, a checkpoint, a copy of the model or the end. */
static bool must_pause(const struct job *job, int64_t step)
{
    if (step == STEP_INIT)
        return false;
    /* A worker drops its first values when it begins to train, so they must be safe by then. */
    bool first_values_unsafe =
        is_durable(job->node) && checkpoints_newest_step(&job->checkpoints) < 0;
    return first_values_unsafe || shards_owe(&job->shards, OWES_REPORT | OWES_VALUES) ||
           job->gather.stage == GATHER_WANTED || rows_are_wanted(job) ||
           is_terminating(job->node) || course_needs_validation(&job->course, step) ||
           course_ending_at(&job->course, step) != ENDING_NONE ||
           checkpoints_due(&job->checkpoints, step);
}

static bool can_checkpoint(const struct job *job)
{
    return job->checkpoints.stage == CHECKPOINT_NONE && !shards_owe(&job->shards, OWES_REPORT);
}

/* With workers missing in mid-round, a checkpoint or a copy is still worth a try. */
static void use_pause(struct job *job)
{
    bool is_still =
        job->slots.is_evaluating ? is_terminating(job->node) : slots_are_at_rest(&job->slots);
    if (!job_has_values(job) || !(is_still || dealer_is_starved(&job->dealer)))
        return;
    if (checkpoints_due(&job->checkpoints, job->slots.step) && can_checkpoint(job))
        checkpoints_begin(&job->checkpoints, job->recovery.generation, job->slots.step);
    gather_pull(&job->gather, job->slots.step);
}

static bool has_steps_left(const struct job *job)
{
    return job->slots.step < job->model.plan.steps;
}

static bool advance_training(struct job *job)
{
    struct slots *slots = &job->slots;
    if (job->stop_wanted && has_steps_left(job))
        return job_has_values(job) ? enter(job, JOB_DRAINING) : stop_at_once(job);
    if (job->frozen.stage != FROZEN_SAFE)
        return false;
    if (job_has_values(job) && slots_are_at_rest(slots) && !is_terminating(job->node)) {
        if (course_needs_validation(&job->course, slots->step)) {
            slots_open_evaluation(slots, WORK_VALIDATION, VIEW_EXACT);
            return enter(job, JOB_VALIDATING);
        }
        if ((job->ending = course_ending_at(&job->course, slots->step)) != ENDING_NONE)
            return enter(job, JOB_SAVING);
    }
    use_pause(job);
    while (slots_have_room(slots) && !must_pause(job, slots->next_step) &&
           members_start(&job->members)) {
        slots_open_step(slots);
        dealer_note_news(&job->dealer);
    }
    dealer_advance(&job->dealer);
    return false;
}

/* A stop after the last step lets the job finish, unless the workers for that are missing. */
static bool stop_evaluation(struct job *job)
{
    if (!job->stop_wanted || !job->slots.is_evaluating ||
        !(dealer_is_starved(&job->dealer) || (job->state == JOB_VALIDATING && has_steps_left(job))))
        return false;
    slots_abandon(&job->slots, false);
    job->ending = ENDING_STOPPED;
    return true;
}

static bool advance_validating(struct job *job)
{
    struct shards *shards = &job->shards;
    struct measures score;
    bool is_free = !shards_owe(shards, OWES_REPORT | OWES_VALUES) && !rows_are_wanted(job);
    if (is_free && !job->slots.is_evaluating)
        return shards->order == ORDER_KEEP_BEST && shards->failure.status != STATUS_OK
                   ? fail(job, &(struct error){STATUS_FAILED,
                                               "a shard has no memory for the best values"})
                   : enter(job, JOB_TRAINING);
    if (is_free && slots_take_score(&job->slots, &score)) {
        struct error err;
        if (course_check_validation(&job->course, &score, &err) != STATUS_OK)
            return fail(job, &err);
        double factor = job->course.progress.rate_factor;
        bool is_best = course_validate(&job->course, &score);
        checkpoints_note_validation(&job->checkpoints, job->slots.step);
        if (factor != job->course.progress.rate_factor)
            shards_ask(
                shards,
                (struct message){.order = ORDER_RATE, .factor = job->course.progress.rate_factor},
                NULL);
        if (is_best) {
            gather_drop(&job->gather);
            shards_ask(shards, (struct message){.order = ORDER_KEEP_BEST, .step = job->slots.step},
                       NULL);
        }
        return true;
    }
    if (stop_evaluation(job))
        return enter(job, JOB_DRAINING);
    if (job->slots.is_evaluating)
        use_pause(job);
    dealer_advance(&job->dealer);
    return false;
}

/* ---- The ending ---- */

static bool is_drained(const struct job *job)
{
    return slots_are_at_rest(&job->slots) || dealer_is_starved(&job->dealer);
}

static bool advance_draining(struct job *job)
{
    if (!has_steps_left(job) && job->ending == ENDING_NONE)
        return enter(job, JOB_TRAINING);
    dealer_advance(&job->dealer);
    if (!is_drained(job))
        return false;
    job->ending = ENDING_STOPPED;
    return enter(job, JOB_SAVING);
}

static bool advance_saving(struct job *job)
{
    int64_t step = job->slots.step;
    if (!is_drained(job))
        return enter(job, JOB_DRAINING);
    if (!can_checkpoint(job))
        return false;
    if (is_saved(job))
        return enter(job, JOB_TESTING);
    if (job->checkpoints.spoilt_step != step && slots_are_level(&job->slots)) {
        checkpoints_begin(&job->checkpoints, job->recovery.generation, step);
        return false;
    }
    int64_t saved = checkpoints_newest_step(&job->checkpoints);
    job->abandoned_steps += step - saved;
    say(job->node, LEVEL_WARNING,
        "step %" PRId64 " %s; going back to the checkpoint of step %" PRId64, step,
        slots_are_at_rest(&job->slots)
            ? "must be saved again, as validated"
            : "is partly applied and the workers to finish it are missing",
        saved);
    return roll_back(job);
}

static bool advance_testing(struct job *job)
{
    struct measures score;
    if (slots_take_score(&job->slots, &score))
        course_set_score(&job->course, data_set_of(job->slots.evaluation.kind), &score);
    if (!job->slots.is_evaluating) {
        enum data_set set = course_next_unscored(&job->course);
        if (set == SET_TRAIN || job->ending == ENDING_STOPPED)
            return enter(job, JOB_GATHERING);
        slots_open_evaluation(&job->slots, set == SET_TEST ? WORK_TEST : WORK_VALIDATION,
                              course_keeps_best(&job->course) ? VIEW_BEST : VIEW_EXACT);
        dealer_note_news(&job->dealer);
    }
    gather_pull(&job->gather, job->slots.step);
    dealer_advance(&job->dealer);
    return stop_evaluation(job);
}

static bool write_output(struct job *job)
{
    struct error err;
    bool has_rows;
    if (output_write_rows(&job->output, &has_rows, &err) != STATUS_OK)
        return fail(job, &err);
    if (has_rows)
        output_write_rest(&job->output, course_history(&job->course, true));
    return has_rows && enter(job, JOB_WRITING);
}

/* After a stop without its workers, a push that was in flight can still move the job on. */
static bool advance_gathering(struct job *job)
{
    struct gather *gather = &job->gather;
    struct error err;
    if (!is_saved(job))
        return enter(job, JOB_SAVING);
    if (gather->view != VIEW_BEST ||
        (gather->stage > GATHER_WANTED && gather->step != job->slots.step))
        gather_drop(gather);
    if (gather->stage == GATHER_WHOLE)
        return write_output(job);
    if (gather_want(gather, VIEW_BEST, &err) != STATUS_OK)
        return fail(job, &err);
    gather_pull(gather, job->slots.step);
    return false;
}

static struct message record_order(const struct job *job)
{
    const struct error *error = &job->outcome.error;
    return (struct message){.order = ORDER_RECORD, .status = error->status, .text = error->text};
}

void job_brief_follower(struct job *job, int task)
{
    if (job->state >= JOB_ANNOUNCING)
        shards_order(&job->shards, task, record_order(job), job->outcome.result);
    else
        shards_order(&job->shards, task, (struct message){.order = ORDER_RECORD}, NULL);
}

static bool advance_recording(struct job *job)
{
    if (!outcome_is_stored(&job->outcome, job->node))
        return false;
    struct message order = shards_expect_reports(&job->shards, 1, record_order(job));
    for (int task = 1; task < job->shards.count; task++)
        shards_order(&job->shards, task, order, job->outcome.result);
    return enter(job, JOB_ANNOUNCING);
}

static bool advance_announcing(struct job *job)
{
    if (outcome_is_final(&job->outcome) && shards_owe(&job->shards, OWES_REPORT))
        return false;
    job->results_owed++;
    job->report_by_us =
        job->outcome.ending == ENDING_FAILED ? job->node->now_us + FAILURE_REPORT_US : NEVER;
    node_submit(job->node, (struct disk_job){.work = DISK_RESULT, .result = job_result_text(job)});
    return enter(job, JOB_REPORTING);
}

static bool advance_reporting(struct job *job)
{
    if (job->results_owed > 0 && !node_time_has_come(job->node, job->report_by_us))
        return false;
    outcome_await_absent(&job->outcome, job->node, job->hurried);
    return enter(job, JOB_RELEASED);
}

static bool advance_released(struct job *job)
{
    if (job_has_values(job))
        gather_pull(&job->gather, job->slots.step);
    return outcome_is_final(&job->outcome) && recover(job);
}

bool job_advance(struct job *job)
{
    static bool (*const advance[])(struct job *) = {
        [JOB_RECOVERING] = advance_recovering, [JOB_TRAINING] = advance_training,
        [JOB_VALIDATING] = advance_validating, [JOB_DRAINING] = advance_draining,
        [JOB_SAVING] = advance_saving,         [JOB_TESTING] = advance_testing,
        [JOB_GATHERING] = advance_gathering,   [JOB_RECORDING] = advance_recording,
        [JOB_ANNOUNCING] = advance_announcing, [JOB_REPORTING] = advance_reporting,
        [JOB_RELEASED] = advance_released,
    };
    struct error err;
    if (job->state < JOB_WRITING && job->members.abort.status != STATUS_OK &&
        node_time_has_come(job->node, job->members.abort_us))
        return fail(job, &job->members.abort);
    if (job->state < JOB_WRITING && checkpoints_advance(&job->checkpoints, &err) != STATUS_OK)
        return fail(job, &err);
    if (job->state > JOB_RECOVERING && job->state < JOB_WRITING &&
        frozen_advance(&job->frozen, &err) != STATUS_OK)
        return fail(job, &err);
    return advance[job->state] && advance[job->state](job);
}

void job_disk_done(struct job *job, struct disk_job *done)
{
    if (done->work == DISK_RESULT)
        job->results_owed--;
    else
        gather_return(&job->gather);
    if (done->status != STATUS_OK && done->work == DISK_RESULT) {
        job_abandon(job, &done->error);
    } else if (done->status != STATUS_OK && job->state == JOB_WRITING) {
        fail(job, &done->error);
    } else if (job->state == JOB_WRITING && !job->node->exiting) {
        course_log_ending(&job->course, job->ending);
        conclude(job, job->ending, NULL);
    }
}
