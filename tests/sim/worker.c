/* Hosts a client core, and plays the application: it takes its time over a slot, reads the values
 * as it goes, and pushes the gradient in pieces. */
#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "common/client/core_state.h"
#include "tests/sim/sim.h"

#define COMPUTE_US MILLISECOND
#define DONE_PATIENCE_US (5 * SECOND)

static void host_dial(void *context, int shard, int failures)
{
    struct process *process = context;
    process->dial_shard = shard;
    process->dial_us = world.now_us + draw_delay_us(world.latency_us) +
                       (int64_t)MIN_OF(failures * failures, 500) * MILLISECOND;
}

static size_t host_send(void *context, int shard, const struct message *message)
{
    const struct process *process = context;
    const struct gradient *whole = process->client->sum.whole;
    world.coverage.sums_abandoned += message->type == MSG_SKIP && whole &&
                                     whole->step == message->step &&
                                     message->slot == whole->slot + whole->slots - 1;
    return net_send(process->links[shard], message);
}

static void host_close(void *context, int shard)
{
    struct process *process = context;
    if (process->links[shard])
        net_close(process->links[shard], true, false);
    else
        process->dial_us = NEVER;
    process->links[shard] = NULL;
}

static void host_log(void *context, enum log_level level, const char *line)
{
    (void)level;
    trace(context, "%s", line);
}

void worker_start(int task)
{
    struct process *process = process_new(PROCESS_WORKER, task);
    struct client_host host = {process,  host_dial,      host_send,    host_close,
                               host_log, &sim_shareable, &sim_unshared};
    bool roams = world.extras_roam && process_is_extra(process);
    process->client = must(client_new(&world.scenario.config, roams ? TASK_AUTO : task,
                                      process->agent.instance, &host, world.now_us));
    process->act_us = world.now_us + draw_delay_us(5 * MILLISECOND);
    world.worker_seen[task] = !process_is_extra(process);
    worker_settle(process);
}

static void declare(struct process *process)
{
    struct error err;
    if (client_declare(process->client, scenario_declare(&world.scenario),
                       world.scenario.versions[0], world.scenario.first_rows, "sim",
                       &err) != STATUS_OK)
        violation("%s", err.text);
    process->app = APP_WAITING;
}

static void finish_loading(struct process *process)
{
    struct error err;
    if (!plan_is_pinned(&world.scenario.plan, SET_TRAIN)) {
        declare(process);
        return;
    }
    if (client_offer(process->client, &process->task, sizeof process->task, &err) != STATUS_OK)
        violation("%s", err.text);
    process->app = APP_EXCHANGING;
}

static void finish_exchange(struct process *process, const psd_bytes *offers)
{
    for (int task = 0; task < world.scenario.config.cluster.workers; task++)
        if (offers[task].size != sizeof task || memcmp(offers[task].data, &task, sizeof task) != 0)
            violation("worker %d's offer arrived changed", task);
    declare(process);
}

static void check_staleness(const struct process *process)
{
    const struct scenario *scenario = &world.scenario;
    const struct work *work = &process->work;
    for (int64_t i = 0; scenario->config.sync.async && i < scenario->total; i += COUNTER_STRIDE)
        if (work->values[i] < (float)(work->step - scenario->config.sync.max_staleness) - 0.01f)
            violation("step %" PRId64 " is computed from values %g updates old", work->step,
                      (double)work->step - work->values[i]);
}

static void finish_evaluation(struct process *process)
{
    const struct work *work = &process->work;
    struct ranking *ranking = must(ranking_new(work->rows));
    struct findings findings = {0};
    double right = 0;
    for (int64_t row = work->first; row < work->first + work->rows; row++) {
        /* A score from rows that were given up on must not count, and would show if it did. */
        float odds = process->read_zeros ? (float)row : scenario_log_odds(work->values, row);
        ranking_add(ranking, odds, row % 2);
        right += (odds > 0) == row % 2;
    }
    if (world.scenario.ranks)
        findings.ranking = ranking_encode(ranking, &findings.ranking_size);
    client_finish(process->client, scenario_loss(work), right / (double)work->rows, &findings);
    ranking_free(ranking);
}

static void ask_for_rows(struct process *process, const struct work *work, size_t table)
{
    struct error err;
    struct slot_rows *slot = &process->rows[table];
    rows_choose_keys(work, table, slot);
    if (slot->count > 0 &&
        client_ask_rows(process->client, table, slot->keys, slot->count, &err) != STATUS_OK)
        violation("%s", err.text);
}

/* Returns whether the table's rows are here. */
static bool look_up(struct process *process, size_t table)
{
    const struct work *work = &process->work;
    struct slot_rows *slot = &process->rows[table];
    const struct reading *reading = &process->client->tables[table].reading;
    int64_t forecast_id = reading->id;
    if (!process->awaits_rows) {
        ask_for_rows(process, work, table);
        world.coverage.forecast_reads +=
            slot->count > 0 && forecast_id && reading->id == forecast_id;
    }
    if ((process->awaits_rows = slot->count > 0 && !client_has_rows(process->client, table)))
        return false;
    client_copy_rows(process->client, table, slot->count, slot->values[0], SIM_WIDTH_MAX);
    bool is_best = process->client->current.view == VIEW_BEST,
         is_useless = slot->count > 0 && !reading->id;
    /* Lent rows may be overwritten once the slot is stale, and only its gradient could tell. */
    bool may_be_stale = work->kind == WORK_TRAIN && world.scenario.config.cluster.shared_memory &&
                        world.furthest_version >= work->step + 2;
    if (!is_useless && !may_be_stale)
        rows_check_read(work, table, is_best ? kept_step(work->step, true) : work->step, slot);
    process->read_zeros |= is_useless;
    world.coverage.useless_reads += is_useless && !process->client->current_is_void;
    world.coverage.best_reads += is_best && kept_step(work->step, true) < work->step;
    return true;
}

/* Whether it is a row's gradient that diverges. That of a key without a row would do no harm. */
static bool poisons_rows(void)
{
    const struct declaration *model = world.scenario.declaration;
    return model->total == 0 ||
           (model->table_count > 0 && model->tables[0].min_count == 1 && world.seed % 2);
}

static void push_rows(struct process *process)
{
    const struct work *work = &process->work;
    struct error err;
    for (size_t table = 0; table < world.scenario.declaration->table_count; table++) {
        struct slot_rows *slot = &process->rows[table];
        rows_gradient(work, table, slot);
        if (world.doom == DOOM_DIVERGENCE && work->step == world.doom_step && poisons_rows())
            *slot = (struct slot_rows){1, {rows_key(0)}, {{NAN}}};
        for (size_t done = 0, count; done < slot->count; done += count) {
            count = 1 + draw(slot->count - done);
            if (client_add_rows(process->client, table, slot->keys + done, count,
                                slot->values[done], SIM_WIDTH_MAX, &err) != STATUS_OK)
                violation("%s", err.text);
        }
    }
}

static void finish_training(struct process *process)
{
    struct work next;
    push_rows(process);
    client_finish(process->client, scenario_loss(&process->work), 0, NULL);
    for (size_t table = 0; table < world.scenario.declaration->table_count; table++)
        if (client_forecast(process->client, &next) && !one_in(4))
            ask_for_rows(process, &next, table);
}

static void compute(struct process *process)
{
    const struct work *work = &process->work;
    for (; process->tables_read < world.scenario.declaration->table_count; process->tables_read++)
        if (!look_up(process, process->tables_read))
            return;
    int64_t from = work->kind == WORK_TRAIN && process->uncomputed > 0 && one_in(2)
                       ? (int64_t)draw((uint64_t)process->uncomputed)
                       : 0;
    if (work->kind == WORK_TRAIN) {
        check_staleness(process);
        scenario_gradient(work, from, process->uncomputed);
        int64_t poisoned = (int64_t)(world.seed % (uint64_t)MAX_OF(world.scenario.total, 1));
        if (world.doom == DOOM_DIVERGENCE && work->step == world.doom_step && !poisons_rows() &&
            poisoned >= from && poisoned < process->uncomputed)
            work->gradient[poisoned] = NAN;
    }
    if ((process->uncomputed = from) > 0) {
        client_push_from(process->client, from);
        process->act_us = world.now_us + draw_delay_us(COMPUTE_US);
    } else {
        if (work->kind == WORK_TRAIN)
            finish_training(process);
        else
            finish_evaluation(process);
        process->app = APP_WAITING;
    }
}

static void finish_dial(struct process *process)
{
    int shard = process->dial_shard;
    bool shared = world.scenario.config.cluster.shared_memory &&
                  (process->task + shard + world.seed) % 4 != 0;
    process->dial_us = NEVER;
    if ((process->links[shard] = net_connect(process, shard, shared)))
        client_dialled(process->client, shard, shared);
    else
        client_dial_failed(process->client, shard,
                           &(struct error){STATUS_FAILED, "nothing listens"});
}

/* Some workers push single slots, as released ones do. */
void worker_deliver(struct process *process, int shard, const struct message *message)
{
    struct message heard = *message;
    heard.sums = heard.sums && process->agent.instance % 4 != 0;
    client_deliver(process->client, shard, &heard);
}

void worker_step(struct process *process)
{
    client_set_time(process->client, world.now_us);
    if (process->dial_us <= world.now_us) {
        finish_dial(process);
    } else if (process->agent.retry_us <= world.now_us) {
        agent_step(process);
    } else if (process->act_us <= world.now_us) {
        process->act_us = NEVER;
        if (process->app == APP_LOADING)
            finish_loading(process);
        else if (process->app == APP_COMPUTING)
            compute(process);
    }
    worker_settle(process);
}

static void leave(struct process *process, const struct client_facts *facts)
{
    bool finished =
        facts->result && facts->error.status == STATUS_OK && !strstr(facts->result, "\"stopped\"");
    if (!facts->result && facts->error.status == STATUS_OK) {
        if (!process_is_extra(process) || !world.lead_has_left || facts->welcomed)
            violation("a worker ended well without an outcome, though the job needs it");
        world.coverage.extras_too_late++;
    }
    if (process->app != APP_LEAVING && facts->result) {
        if (finished &&
            (!world.has_output || (world.scenario.config.state.dir && !disk_has_outcome(0))))
            violation("a worker was released before the output and the outcome were stored");
        if (finished && facts->progress.step != world.scenario.last_step)
            violation("a worker saw step %" PRId64 " as the last", facts->progress.step);
        process->app = APP_LEAVING;
        process->leave_by_us = world.now_us + DONE_PATIENCE_US;
        if (!process_is_extra(process))
            agent_ask(process, (struct message){.op = OP_DONE, .task = process->task});
    }
    if (!process->agent.active || world.now_us >= process->leave_by_us) {
        trace(process, "%s", facts->error.status ? facts->error.text : "released");
        /* A stopped job is started again if it can resume. */
        faults_note_exit(process, facts->error.status,
                         finished || (facts->result && !world.scenario.config.state.dir));
    }
}

void worker_settle(struct process *process)
{
    const struct client_facts *facts = client_facts(process->client);
    if (process->app == APP_EXCHANGING && facts->offers)
        finish_exchange(process, facts->offers);
    process->wake_us = world.now_us + MAX_OF(client_advance(process->client), 1);
    if (process->app == APP_WAITING && client_take(process->client, &process->work)) {
        process->app = APP_COMPUTING;
        process->uncomputed = world.scenario.total;
        process->tables_read = 0;
        process->read_zeros = false;
        bool is_slow = world.seed % 5 == 0 && process->task == 1;
        process->act_us = world.now_us + draw_delay_us(is_slow ? 20 * COMPUTE_US : COMPUTE_US);
    }
    if (process->awaits_rows && process->act_us == NEVER &&
        client_has_rows(process->client, process->tables_read))
        process->act_us = world.now_us + draw_delay_us(COMPUTE_US / 4);
    if (facts->over && process->app != APP_COMPUTING && process->app != APP_LOADING)
        leave(process, facts);
}
