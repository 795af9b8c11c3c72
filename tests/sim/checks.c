/* The guarantees, as checked after every event and at the end. */
#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "common/job/digest.h"
#include "tests/sim/sim.h"

void check_values(const char *what, const float *values, int64_t first, int64_t count, int64_t step)
{
    const struct scenario *scenario = &world.scenario;
    if (step > scenario->last_step)
        violation("%s is at step %" PRId64 ", past the last", what, step);
    if (scenario->exact &&
        memcmp(values, scenario->versions[step] + first, (size_t)count * sizeof *values) != 0)
        violation("%s differs at step %" PRId64 " from the fault-free run", what, step);
    for (int64_t i = 0; !scenario->exact && i < count; i += COUNTER_STRIDE)
        if (!(fabsf(values[i] - (float)step) < 0.01f))
            violation("%s has had %g updates in %" PRId64 " steps", what, values[i], step);
}

void check_frozen(const char *what, const float *values)
{
    const struct scenario *scenario = &world.scenario;
    if (memcmp(values + scenario->total, scenario->versions[0] + scenario->total,
               (size_t)scenario->frozen * sizeof *values) != 0)
        violation("%s has other frozen values than were declared", what);
}

int64_t kept_step(int64_t step, bool validated)
{
    int64_t best = world.scenario.best_step[validated ? step : MAX_OF(step - 1, 0)];
    return best ? best : step;
}

void check_best(const char *what, const float *values, int64_t first, int64_t count, int64_t step)
{
    const float *unvalidated = world.scenario.versions[kept_step(step, false)] + first;
    if (!world.scenario.exact || memcmp(values, unvalidated, (size_t)count * sizeof *values) != 0)
        check_values(what, values, first, count, kept_step(step, true));
}

void check_best_rows(const char *what, const struct rows *rows, int64_t step, int shard)
{
    if (!rows_are_of(rows, kept_step(step, false), shard) &&
        !rows_are_of(rows, kept_step(step, true), shard))
        violation("%s has other rows than the best up to step %" PRId64, what, step);
}

bool output_has_digest(const char *digest)
{
    char actual[DIGEST_TEXT_SIZE];
    digest_text(world.output,
                (size_t)(world.scenario.total + world.scenario.frozen) * sizeof(float), actual);
    struct table_summary summaries[SIM_TABLES_MAX];
    rows_summarise(&world.output_rows, summaries);
    digest_add_tables(actual, summaries, world.scenario.declaration->table_count);
    return world.has_output && strcmp(digest, actual) == 0;
}

/* The result, the output and the last checkpoint must be of one step, and of the same weights. */
static void check_agreement(const char *digest, int64_t step, bool finished)
{
    const struct scenario *scenario = &world.scenario;
    size_t size = (size_t)(scenario->total + scenario->frozen) * sizeof(float);
    float stored[SIM_VALUES_MAX];
    if (!output_has_digest(digest))
        violation("the output is not the one that the result names");
    check_frozen("the output", world.output);
    if (finished)
        check_values("the output", world.output, 0, scenario->total, kept_step(step, true));
    else if (scenario->config.state.dir || !scenario->config.sync.async)
        check_best("a stopped job's output", world.output, 0, scenario->total, step);
    check_best_rows("the output", &world.output_rows, step, NOBODY);
    if (finished && !rows_are_of(&world.output_rows, kept_step(step, true), NOBODY))
        violation("the output's rows are from before the last validation");
    if (!scenario->config.state.dir || world.has_damage)
        return;
    struct arriving_rows exported = {0};
    rows_summarise(&world.output_rows, exported.promised);
    if (disk_export(stored, &exported.rows) != step)
        violation("the job ended at step %" PRId64 ", and its last checkpoint is not of that step",
                  step);
    if (memcmp(stored, world.output, size) != 0 || !rows_have_arrived(&exported))
        violation("the last checkpoint holds other weights than the output");
    if (finished && scenario->plan.rows[SET_VALIDATION].total > 0 &&
        step % scenario->plan.epoch_steps == 0 && disk_validated_step() != step)
        violation("the last checkpoint is from before the last validation");
}

/* An unknown auc passes only where there can be none. */
static void check_auc(const char *what, double auc, enum data_set set, int64_t step)
{
    double expected = alone_measure(&world.scenario, set, step).auc;
    if (world.scenario.exact && !(fabs(auc - expected) < 1e-8) && !(isnan(auc) && isnan(expected)))
        violation("%s has the auc %g for step %" PRId64 ", not %g", what, auc, step, expected);
}

static void check_norm(const struct history_row *row)
{
    int64_t first = (row->epoch - 1) * world.scenario.plan.epoch_steps;
    double mean = 0;
    for (int64_t step = first; step < row->step; step++)
        mean += world.scenario.norms[step] / (double)(row->step - first);
    if (!(fabs(row->gradient_norm - mean) < 1e-9))
        violation("the history has the norm %g for epoch %" PRId64 ", not %g", row->gradient_norm,
                  row->epoch, mean);
}

void check_history(const struct history *history, bool is_final)
{
    const struct plan *plan = &world.scenario.plan;
    bool is_last = is_final || job_is_over(lead_job()) || lead_job()->node->exiting;
    if (!is_final && world.has_finished && world.scenario.config.state.dir && !world.has_damage)
        violation("a finished job's history is replaced");
    if (!is_final && *outcome_digest(lead_job()->outcome.result))
        violation("the output's history is replaced");
    for (size_t i = 0; i < history->count; i++) {
        const struct history_row *row = &history->rows[i];
        bool may_be_unfinished = is_last && i + 1 == history->count;
        int64_t end = row->epoch * plan->epoch_steps;
        if (row->epoch != (int64_t)i + 1 || row->step > end ||
            row->step <= end - plan->epoch_steps || (row->step < end && !may_be_unfinished))
            violation("row %zu of the history is of another epoch", i);
        if (plan->rows[SET_VALIDATION].total > 0 &&
            !(may_be_unfinished && isnan(row->validation.loss)))
            check_auc("the history", row->validation.auc, SET_VALIDATION, row->step);
        if (world.scenario.config.optimizer.clip_norm > 0)
            check_norm(row);
        world.history_step = row->step;
    }
    world.coverage.last_histories += is_last && !is_final;
}

void check_result(const char *text)
{
    json_t *result = must(json_loads(text, 0, NULL));
    const char *state = json_string_value(json_object_get(result, "state"));
    const char *digest = json_string_value(json_object_get(result, "weights_digest"));
    int64_t step = json_integer_value(json_object_get(result, "steps"));
    bool stopped = strcmp(state, "stopped") == 0, failed = strcmp(state, "failed") == 0;
    if (!stopped && !failed && (step != world.scenario.last_step || !digest))
        violation("the job finished at step %" PRId64 ", not at its last", step);
    if (!world.has_damage && step < world.committed_step)
        violation("the result has fewer steps than a committed checkpoint");
    if (digest)
        check_agreement(digest, step, !stopped);
    const json_t *auc = json_object_get(result, "test_auc");
    if (!stopped && !failed && world.scenario.plan.rows[SET_TEST].total > 0)
        check_auc("the result", json_is_number(auc) ? json_number_value(auc) : NAN, SET_TEST,
                  kept_step(step, true));
    world.coverage.auc_stops += strcmp(state, "early_stopped") == 0 &&
                                world.scenario.config.train.stop_metric == STOP_ON_AUC;
    world.coverage.stops += stopped;
    world.coverage.stops_in_validation +=
        stopped && digest && course_needs_validation(&lead_job()->course, step);
    json_decref(result);
}

static void check_start_barrier(void)
{
    int seen = 0;
    for (int task = 0; task < SIM_WORKERS_MAX; task++)
        seen += world.worker_seen[task];
    if (seen < world.scenario.config.sync.min_workers)
        violation("a step was taken with only %d workers started", seen);
}

static void check_shard(const struct shard *shard, const struct shard *first)
{
    const struct values *values = &shard->barrier->values;
    if (values->version == STEP_INIT || values->range.chunks == 0)
        return;
    check_values("a shard", values->full[values->version & 1]->base, values->range.first,
                 values->range.count, values->version);
    world.furthest_version = MAX_OF(world.furthest_version, values->version);
    if (values->version > 0)
        check_start_barrier();
    int64_t allowed = world.scenario.config.sync.max_staleness + 1;
    if (first && first->barrier && first->generation == shard->generation &&
        llabs(values->version - first->barrier->values.version) > allowed)
        violation("two shards are more than %" PRId64 " steps apart", allowed);
}

static void check_lead(const struct job *job)
{
    int count;
    world.committed_step = MAX_OF(world.committed_step, checkpoints_newest_step(&job->checkpoints));
    if (!world.has_damage && disk_newest_common(&count) < world.committed_step)
        violation("the committed checkpoint of step %" PRId64 " is not on every disk",
                  world.committed_step);
    if (!world.has_damage && job->recovery.phase == RECOVERY_DONE &&
        job->slots.step < world.committed_step)
        violation("the job went back behind the committed step %" PRId64, world.committed_step);
    const struct checkpoints *checkpoints = &job->checkpoints;
    if (!world.has_damage && checkpoints->kept_count > 0 &&
        checkpoints->kept[0].generation == job->recovery.generation &&
        !disk_is_read_first(checkpoints->kept[0]))
        violation("an older state of step %" PRId64 " would be read in place of the committed one",
                  checkpoints->kept[0].step);
    if (job->dealer.max_staleness > world.scenario.config.sync.max_staleness)
        violation("a gradient %" PRId64 " steps old was applied", job->dealer.max_staleness);
}

/* Without a rollback, every step has had exactly the slots that it needs applied. */
static void check_counts(const struct job *job)
{
    const struct scenario *scenario = &world.scenario;
    if (!job_is_over(job) || job->recovery.resumed_from >= 0 || job->recovery.rollbacks > 0 ||
        !job_has_values(job))
        return;
    int64_t needed = 0;
    for (int64_t step = 0; step < job->slots.step; step++) {
        struct slice slices[SIM_SLOTS_MAX];
        int filled = 0;
        plan_slices(&scenario->plan, SET_TRAIN, step, slices);
        for (int slot = 0; slot < scenario->plan.train_slots; slot++)
            filled += slices[slot].rows > 0;
        needed += MAX_OF(1, filled - scenario->config.sync.backup_workers);
    }
    if (job->dealer.verdicts[VERDICT_APPLIED] != needed)
        violation("%" PRId64 " pushes are counted as applied, not %" PRId64,
                  job->dealer.verdicts[VERDICT_APPLIED], needed);
}

void check_event(void)
{
    const struct process *lead = process_find(PROCESS_SHARD, 0);
    if (lead) {
        check_lead(lead->parts.job);
        check_counts(lead->parts.job);
    }
    for (const struct process *it = world.processes; it < world.processes + SIM_PROCESSES_MAX; it++)
        if (it->server && it->parts.shard->barrier)
            check_shard(it->parts.shard, lead ? lead->parts.shard : NULL);
}

void check_end(void)
{
    bool stopped_for_good = world.coverage.stops > 0 && !world.scenario.config.state.dir;
    if (!world.lead_has_left ||
        (world.doom == DOOM_NONE && !world.has_finished && !stopped_for_good))
        violation("the job did not finish");
    if (world.doom != DOOM_NONE && world.has_output)
        violation("a failed job wrote its output");
    for (const struct process *it = world.processes; it < world.processes + SIM_PROCESSES_MAX; it++)
        if (it->alive)
            violation("a process is left");
}
