/* The event loop: whichever actor is due first acts, and the guarantees are then checked. */
#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "tests/sim/sim.h"

#define EVENTS_MAX 400000

struct world world;

uint64_t draw(uint64_t below)
{
    uint64_t bits = world.random += 0x9e3779b97f4a7c15u; /* SplitMix64 */
    bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9u;
    bits = (bits ^ bits >> 27) * 0x94d049bb133111ebu;
    return (bits ^ bits >> 31) % below;
}

bool one_in(uint64_t odds)
{
    return draw(odds) == 0;
}

int64_t draw_delay_us(int64_t usual_us)
{
    return 1 + (int64_t)draw((uint64_t)usual_us * (one_in(40) ? 40 : 2));
}

void violation(const char *format, ...)
{
    va_list args;
    va_start(args, format);
    fflush(stdout);
    fprintf(stderr, "seed %" PRIu64 " fails at %.6f s: ", world.seed, in_seconds(world.now_us));
    vfprintf(stderr, format, args);
    fprintf(stderr, "\nreplay it with: make sim SEED=%" PRIu64 " SCHEDULES=1\n", world.seed);
    va_end(args);
    _Exit(1);
}

void trace(const struct process *process, const char *format, ...)
{
    static const char *const kinds[] = {"psd", "worker", "user"};
    if (!world.verbose)
        return;
    va_list args;
    va_start(args, format);
    printf("%10.6f %s %d: ", in_seconds(world.now_us), kinds[process->kind], process->task);
    vprintf(format, args);
    putchar('\n');
    va_end(args);
}

struct process *process_new(enum process_kind kind, int task)
{
    struct process *process = world.processes;
    while (process->alive)
        if (++process == world.processes + SIM_PROCESSES_MAX)
            violation("too many processes");
    *process =
        (struct process){.alive = true,
                         .kind = kind,
                         .task = task,
                         .wake_us = NEVER,
                         .dial_us = NEVER,
                         .act_us = NEVER,
                         .job_us = {NEVER, NEVER, NEVER, NEVER},
                         .agent = {.instance = 1 + (int64_t)draw(INT64_MAX), .retry_us = NEVER}};
    trace(process, "starts");
    return process;
}

struct process *process_find(enum process_kind kind, int task)
{
    for (struct process *it = world.processes; it < world.processes + SIM_PROCESSES_MAX; it++)
        if (it->alive && it->kind == kind && it->task == task)
            return it;
    return NULL;
}

bool process_is_extra(const struct process *process)
{
    return process->kind == PROCESS_WORKER &&
           config_is_extra(&world.scenario.config, process->task);
}

const struct job *lead_job(void)
{
    const struct process *lead = process_find(PROCESS_SHARD, 0);
    return lead ? lead->parts.job : NULL;
}

void process_settle(struct process *process)
{
    if (process->alive && process->kind == PROCESS_SHARD)
        shard_settle(process);
    else if (process->alive && process->kind == PROCESS_WORKER)
        worker_settle(process);
}

void process_end(struct process *process, bool silently)
{
    for (struct endpoint *endpoint = world.endpoints; endpoint; endpoint = endpoint->next) {
        if (endpoint->owner == process)
            net_close(endpoint, false, silently);
        if (endpoint->mapper == process)
            endpoint->mapper = NULL;
    }
    for (int lane = 0; lane < LANE_COUNT; lane++) {
        if (process->jobs[lane] && one_in(2)) /* It got that far. */
            disk_perform(process->task, process->jobs[lane]);
        for (struct disk_job *job = process->jobs[lane], *next; job; job = next) {
            next = job->next;
            disk_job_free(job);
        }
    }
    if (process->parts.job) {
        world.coverage.orphans += process->parts.job->dealer.orphans_dealt;
        world.coverage.overdue += process->parts.job->dealer.overdue_dealt;
        world.coverage.rollbacks += process->parts.job->recovery.rollbacks;
        const struct members *members = &process->parts.job->members;
        for (int task = members->regular; task < members->count; task++)
            world.coverage.extra_slots += process->parts.job->dealer.accounts[task].slots_done;
    }
    server_free(process->server);
    client_free(process->client);
    *process = (struct process){0};
}

static int64_t process_due_us(const struct process *process)
{
    int64_t due_us = MIN_OF(MIN_OF(process->wake_us, process->dial_us),
                            MIN_OF(process->act_us, process->agent.retry_us));
    for (int lane = 0; lane < LANE_COUNT; lane++)
        due_us = MIN_OF(due_us, process->job_us[lane]);
    return MAX_OF(due_us, process->frozen_until_us);
}

struct event {
    int64_t due_us;
    struct process *process;
    struct endpoint *endpoint;
    int64_t *start_us;
};

static void consider(struct event *first, struct event event)
{
    if (event.due_us < first->due_us)
        *first = event;
}

static struct event next_event(void)
{
    struct event first = {.due_us = NEVER};
    for (struct endpoint *it = world.endpoints; it; it = it->next)
        consider(&first, (struct event){net_due_us(it), .endpoint = it});
    for (struct process *it = world.processes; it < world.processes + SIM_PROCESSES_MAX; it++)
        if (it->alive)
            consider(&first, (struct event){process_due_us(it), .process = it});
    for (int task = 0; task < SIM_SHARDS_MAX; task++)
        consider(&first, (struct event){world.shard_start_us[task],
                                        .start_us = &world.shard_start_us[task]});
    for (int task = 0; task < SIM_WORKERS_MAX; task++)
        consider(&first, (struct event){world.worker_start_us[task],
                                        .start_us = &world.worker_start_us[task]});
    return first;
}

static void start_process(int64_t *start_us)
{
    *start_us = NEVER;
    for (int task = 0; task < SIM_SHARDS_MAX; task++)
        if (start_us == &world.shard_start_us[task])
            shard_start(task);
    for (int task = 0; task < SIM_WORKERS_MAX; task++)
        if (start_us == &world.worker_start_us[task] &&
            (!world.lead_has_left || config_is_extra(&world.scenario.config, task)))
            worker_start(task);
}

static void run_event(struct event event)
{
    world.now_us = MAX_OF(world.now_us, event.due_us);
    if (event.endpoint)
        net_step(event.endpoint);
    else if (event.start_us)
        start_process(event.start_us);
    else if (event.process->kind == PROCESS_SHARD)
        shard_step(event.process);
    else if (event.process->kind == PROCESS_WORKER)
        worker_step(event.process);
    else
        user_step(event.process);
}

static void world_init(uint64_t seed, bool verbose)
{
    world = (struct world){.seed = seed,
                           .random = seed * 0x2545f4914f6cdd1du,
                           .verbose = verbose,
                           .decoder = must(decoder_new()),
                           .committed_step = -1};
    scenario_draw(&world.scenario);
    const struct config *config = &world.scenario.config;
    world.latency_us = one_in(2) ? 50 : 1000;
    world.byte_weight = one_in(2) ? 1 : 4096;
    world.faults_left = one_in(20) ? 0 : 1 + (int)draw(8);
    world.aims_at_ending = one_in(4);
    world.fault_odds = world.aims_at_ending ? 4 << draw(4) : 20 << draw(5);
    if (world.faults_left == 0 && !one_in(3)) {
        world.doom = config->state.dir && one_in(2) ? DOOM_FULL_DISK : DOOM_DIVERGENCE;
        const struct declaration *model = world.scenario.declaration;
        if (world.doom == DOOM_DIVERGENCE && model->total == 0 && model->tables[0].min_count > 1)
            world.doom = DOOM_NONE;
        world.doom_step = (int64_t)draw((uint64_t)world.scenario.last_step);
        world.coverage.doomed += world.doom != DOOM_NONE;
    }
    for (int task = 0; task < SIM_SHARDS_MAX; task++) {
        world.disks[task].journal = must(json_object());
        world.shard_start_us[task] =
            task < config->cluster.shards ? draw_delay_us(20 * MILLISECOND) : NEVER;
    }
    for (int task = 0; task < SIM_WORKERS_MAX; task++)
        world.worker_start_us[task] =
            task < config->cluster.workers                    ? draw_delay_us(20 * MILLISECOND)
            : task < config_max_workers(config) && !one_in(6) ? draw_delay_us(50 * MILLISECOND)
                                                              : NEVER;
    world.extras_roam = one_in(2);
    for (int task = 0; task < SIM_USERS; task++)
        if (one_in(2))
            user_start(task, false);
}

struct coverage world_run(uint64_t seed, bool verbose)
{
    world_init(seed, verbose);
    for (struct event event = next_event(); event.due_us < NEVER; event = next_event()) {
        if (++world.coverage.events > EVENTS_MAX)
            violation("the job does not end");
        run_event(event);
        check_event();
        faults_inject();
        net_sweep();
    }
    check_end();
    for (int task = 0; task < SIM_SHARDS_MAX; task++)
        disk_clear(&world.disks[task]);
    declaration_free(world.scenario.declaration);
    decoder_free(world.decoder);
    return world.coverage;
}
