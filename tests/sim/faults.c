/* Harms the cluster until the budget of faults is spent, and plays the supervisor that starts
 * processes again. Only faults that the job is meant to survive are drawn. */
#include "tests/sim/sim.h"

/* Mostly shorter than timeouts.worker, and sometimes well past it. */
static int64_t draw_outage_us(void)
{
    return one_in(3) ? 1 + (int64_t)draw(3 * SECOND) : draw_delay_us(20 * MILLISECOND);
}

void faults_restart_later(enum process_kind kind, int task)
{
    int64_t *start_us =
        kind == PROCESS_SHARD ? &world.shard_start_us[task] : &world.worker_start_us[task];
    *start_us = MIN_OF(*start_us, world.now_us + draw_outage_us());
}

static int count_alive(enum process_kind kind, int task)
{
    int count = 0;
    for (const struct process *it = world.processes; it < world.processes + SIM_PROCESSES_MAX; it++)
        count += it->alive && it->kind == kind && it->task == task;
    return count;
}

static bool extras_are_too_many(void)
{
    bool any = false;
    for (int task = world.scenario.config.cluster.workers; task < SIM_WORKERS_MAX; task++)
        any |= world.has_twin[task];
    return any;
}

static bool is_truthful(const struct process *process, enum status status)
{
    if (process_is_extra(process) && (status == STATUS_OK || status == STATUS_REFUSED))
        return status == STATUS_OK || extras_are_too_many();
    if (process_is_extra(process) && status == STATUS_TIMEOUT)
        return world.lead_has_left && client_facts(process->client)->welcomed;
    if (world.doom != DOOM_NONE)
        return status == STATUS_FAILED ||
               (status == STATUS_TIMEOUT && world.lead_has_left && process->client);
    if (status == STATUS_OK)
        return true;
    if (process->kind == PROCESS_SHARD) /* Only if it missed the whole ending. */
        return status == STATUS_TIMEOUT && world.lead_has_left && !disk_has_outcome(process->task);
    if (status == STATUS_REFUSED)
        return world.has_twin[process->task];
    return world.lead_has_left &&
           status == (world.scenario.config.state.dir || !client_facts(process->client)->welcomed
                          ? STATUS_TIMEOUT
                          : STATUS_FAILED);
}

void faults_note_exit(struct process *process, enum status status, bool finished)
{
    enum process_kind kind = process->kind;
    int task = process->task;
    trace(process, "exits with status %d", (int)status);
    if (!is_truthful(process, status))
        violation("%s %d exited with status %d: %s", kind == PROCESS_SHARD ? "psd" : "worker", task,
                  (int)status,
                  process->server ? process->parts.outcome->error.text
                                  : client_facts(process->client)->error.text);
    /* A follower may leave just before a lead that must write its output again has found it. */
    bool is_needed =
        kind == PROCESS_SHARD && lead_job() && lead_job()->is_repeat && !job_is_over(lead_job());
    finished = (finished && !is_needed) || world.doom != DOOM_NONE;
    world.coverage.fenced += status == STATUS_REFUSED;
    world.lead_has_left = world.lead_has_left || (finished && kind == PROCESS_SHARD && task == 0);
    process_end(process, false);
    if (!finished && !world.lead_has_left && count_alive(kind, task) == 0)
        faults_restart_later(kind, task);
}

/* Under `continue`, any worker but the first may stay away for good once training has begun. */
static bool may_stay_dead(const struct process *process)
{
    const struct scenario *scenario = &world.scenario;
    return process->kind == PROCESS_WORKER && process->task > 0 &&
           scenario->config.sync.on_worker_loss == WORKER_LOSS_CONTINUE &&
           !plan_is_pinned(&scenario->plan, SET_TRAIN) && world.committed_step > 0 &&
           !world.has_damage;
}

static void kill_process(struct process *process, bool silently)
{
    enum process_kind kind = process->kind;
    int task = process->task;
    bool is_extra = process_is_extra(process),
         stays_dead = (is_extra || may_stay_dead(process)) && one_in(3);
    world.coverage.extras_lost += is_extra;
    world.coverage.ending_crashes +=
        kind == PROCESS_SHARD && lead_job() && lead_job()->state >= JOB_SAVING;
    world.coverage.lost_in_measuring += lead_job() && shards_owe(&lead_job()->shards, OWES_SQUARES);
    world.coverage.frozen_sources_lost += kind == PROCESS_WORKER && lead_job() &&
                                          lead_job()->frozen.stage == FROZEN_FETCHING &&
                                          lead_job()->frozen.source == task;
    world.has_deserter = world.has_deserter || (stays_dead && !is_extra);
    trace(process, silently ? "loses power" : "is killed");
    process_end(process, silently);
    if (!stays_dead)
        faults_restart_later(kind, task);
}

static void reset_a_connection(struct process *process)
{
    for (struct endpoint *endpoint = world.endpoints; endpoint; endpoint = endpoint->next) {
        if (endpoint->owner == process && one_in(2)) {
            trace(process, "has a connection reset");
            net_reset(endpoint);
            return;
        }
    }
}

static void damage_checkpoint(struct process *process)
{
    int common;
    int task = process->task;
    for (int shard = 0; shard < world.scenario.config.cluster.shards; shard++) {
        const struct process *other = process_find(PROCESS_SHARD, shard);
        if (!other ||
            other->jobs[LANE_CHECKPOINTS]) /* A prune under way might take the last good one. */
            return;
    }
    if (disk_newest_common(&common) < 0 || common < 2 || world.has_damage || world.has_deserter)
        return;
    world.has_damage = true;
    disk_damage_newest(task);
    kill_process(process, false);
}

/* With every worker gone at once, the step that they were pushing stays as it is. */
static void kill_workers(void)
{
    for (struct process *it = world.processes; it < world.processes + SIM_PROCESSES_MAX; it++)
        if (it->alive && it->kind == PROCESS_WORKER)
            kill_process(it, false);
}

static void stop_job(void)
{
    if (!process_find(PROCESS_USER, SIM_USERS))
        user_start(SIM_USERS, true);
}

/* A checkpoint taken then is of the last step, and yet not of the final state. */
static bool is_in_last_validation(const struct job *job)
{
    return job && job->state == JOB_VALIDATING && job_step(job) == world.scenario.last_step;
}

static void terminate(struct process *shard)
{
    if (shard->frozen_until_us > world.now_us)
        return;
    trace(shard, "gets SIGTERM");
    world.coverage.terminated_in_last_validation += is_in_last_validation(lead_job());
    shard->terminated = true;
    server_set_time(shard->server, world.now_us);
    server_terminate(shard->server);
    process_settle(shard);
}

static void harm(struct process *process)
{
    bool is_shard = process->kind == PROCESS_SHARD;
    switch (draw(10)) {
    case 0:
        process->frozen_until_us = world.now_us + draw_outage_us();
        trace(process, "freezes");
        if (!is_shard && one_in(2)) {
            world.has_twin[process->task] = true;
            faults_restart_later(PROCESS_WORKER, process->task);
        }
        break;
    case 1:
        process->cut_until_us = world.now_us + draw_outage_us();
        trace(process, "is cut off");
        break;
    case 2:
        reset_a_connection(process);
        break;
    case 3:
        kill_process(process, true);
        break;
    case 4:
        if (is_shard)
            terminate(process);
        break;
    case 5:
        if (is_shard)
            damage_checkpoint(process);
        break;
    case 6:
        kill_workers();
        if (one_in(2))
            stop_job();
        break;
    case 7:
        if (one_in(2))
            stop_job();
        break;
    default:
        kill_process(process, false);
    }
}

void faults_inject(void)
{
    const struct config *config = &world.scenario.config;
    const struct job *job = lead_job();
    /* The moment between storing an outcome and reporting it is short, so it draws the fire. */
    bool is_reporting = job && (job->state == JOB_ANNOUNCING || job->state == JOB_REPORTING);
    if (world.faults_left == 0 || world.lead_has_left ||
        !one_in(is_reporting ? 4 : (uint64_t)world.fault_odds))
        return;
    if (world.aims_at_ending && !(job && job_step(job) >= world.scenario.last_step - 1))
        return;
    bool harms_shard = config->state.dir && one_in(3);
    int targets = is_reporting ? 1 : config->cluster.shards;
    struct process *process =
        harms_shard ? process_find(PROCESS_SHARD, (int)draw((uint64_t)targets))
                    : process_find(PROCESS_WORKER, (int)draw((uint64_t)config_max_workers(config)));
    if (!process)
        return;
    world.faults_left--;
    world.coverage.ending_faults += job && job_step(job) == world.scenario.last_step;
    if (config->state.dir && is_in_last_validation(job) && one_in(2))
        terminate(process_find(PROCESS_SHARD, 0));
    else if (config->sync.on_worker_loss != WORKER_LOSS_ABORT)
        harm(process);
    else if (harms_shard || process_is_extra(process)) /* Neither is the loss of a worker. */
        kill_process(process, false);
}
