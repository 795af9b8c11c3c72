/* Hosts a server core. */
#include <string.h>

#include "tests/sim/sim.h"

#define DISK_US (2 * MILLISECOND)

static size_t host_send(void *connection, const struct message *message)
{
    return net_send(connection, message);
}

static void host_spill(void *connection)
{
    net_spill(connection);
}

static void host_close(void *connection)
{
    net_close(connection, true, false);
}

static void host_dial_lead(void *context, int failures)
{
    ((struct process *)context)->dial_us = world.now_us + draw_delay_us(world.latency_us) +
                                           (int64_t)MIN_OF(failures * failures, 500) * MILLISECOND;
}

static void host_disk(void *context, struct disk_job *job)
{
    struct process *process = context;
    int lane = disk_lane_of(job->work);
    if (job->work == DISK_RESULT) {
        trace(process, "%s", job->result);
        check_result(job->result);
    }
    if (job->work == DISK_OUTPUT || job->work == DISK_HISTORY)
        check_history(&job->history, job->work == DISK_OUTPUT);
    struct disk_job **end = &process->jobs[lane];
    if (!*end)
        process->job_us[lane] = world.now_us + draw_delay_us(DISK_US);
    while (*end)
        end = &(*end)->next;
    *end = job;
}

static void host_log(void *context, enum log_level level, const char *line)
{
    (void)level;
    trace(context, "%s", line);
    if (strstr(line, "dropped"))
        violation("a well-behaved peer was dropped: %s", line);
    world.coverage.shards_apart += strstr(line, "which other shards have closed") != NULL;
    world.coverage.stops_rolled_back += strstr(line, "is partly applied and") != NULL;
    world.coverage.fallbacks += strstr(line, "cannot use the checkpoint") != NULL;
}

static bool host_output_is_intact(void *context, const struct declaration *model,
                                  const char *digest)
{
    (void)context, (void)model;
    /* It is lost only before any worker is released, as the repeated ending may need them. */
    world.has_output = world.has_output && (world.has_finished || world.has_deserter);
    bool is_intact = output_has_digest(digest);
    world.coverage.rewrites += !is_intact;
    /* Writing it again needs the followers too, which may have left a job that they knew finished.
     */
    for (int task = 1; !is_intact && task < world.scenario.config.cluster.shards; task++)
        if (!process_find(PROCESS_SHARD, task))
            faults_restart_later(PROCESS_SHARD, task);
    return is_intact;
}

static int64_t host_random_id(void *context)
{
    (void)context;
    return 1 + (int64_t)draw(INT64_MAX);
}

/* Backwards, as threads may finish in any order. */
static void run_all(void *context, void (*work)(void *, size_t), void *argument, size_t count,
                    size_t elements)
{
    (void)context, (void)elements;
    while (count > 0)
        work(argument, --count);
}

void shard_start(int task)
{
    const struct config *config = &world.scenario.config;
    struct process *process = process_new(PROCESS_SHARD, task);
    struct server_host host = {
        process,        host_send,
        host_spill,     host_close,
        host_dial_lead, host_disk,
        host_log,       host_output_is_intact,
        host_random_id, config->cluster.shared_memory ? &sim_shareable : &sim_unshared,
        &sim_unshared,  {run_all, NULL}};
    process->server = server_new(config, &(struct server_options){.task = task}, &host);
    process->parts = server_inspect(process->server);
    struct error err;
    json_t *journal = world.disks[task].journal;
    for (void *at = json_object_iter(journal); at; at = json_object_iter_next(journal, at))
        if (server_recall(process->server, json_object_iter_key(at),
                          json_string_value(json_object_iter_value(at)), &err) != STATUS_OK)
            violation("%s", err.text);
    if (server_start(process->server, world.now_us, &err) != STATUS_OK)
        violation("%s", err.text);
    shard_settle(process);
}

static void finish_job(struct process *process, int lane)
{
    struct disk_job *job = process->jobs[lane];
    process->jobs[lane] = job->next;
    process->job_us[lane] = job->next ? world.now_us + draw_delay_us(DISK_US) : NEVER;
    disk_perform(process->task, job);
    server_disk_done(process->server, job);
}

static void finish_dial(struct process *process)
{
    process->dial_us = NEVER;
    struct endpoint *endpoint =
        process->parts.shard->node->exiting ? NULL : net_connect(process, 0, false);
    if (endpoint)
        endpoint->peer = server_dialled(process->server, endpoint);
    else
        server_dial_failed(process->server, &(struct error){STATUS_FAILED, "nothing listens"});
}

void shard_step(struct process *process)
{
    server_set_time(process->server, world.now_us);
    int lane = 0;
    while (lane < LANE_COUNT && process->job_us[lane] > world.now_us)
        lane++;
    if (lane < LANE_COUNT)
        finish_job(process, lane);
    else if (process->dial_us <= world.now_us)
        finish_dial(process);
    shard_settle(process);
}

void shard_settle(struct process *process)
{
    enum status status;
    /* A turn of long work takes time, and the events of that time come as one batch. */
    if (process->is_in_turn && world.now_us < process->wake_us)
        return;
    int64_t idle_us = server_advance(process->server);
    process->is_in_turn = idle_us == 0;
    process->wake_us = world.now_us + (idle_us > 0 ? idle_us : draw_delay_us(2 * world.latency_us));
    const struct barrier *barrier = process->parts.shard->barrier;
    world.coverage.copies_overtaken +=
        barrier && barrier->values.copy.to &&
        (barrier->values.written > 0 || barrier->values.version > barrier->values.copy.to->id.step);
    if (process->parts.job)
        world.has_finished |=
            process->parts.job->state == JOB_RELEASED && outcome_is_final(process->parts.outcome);
    if (!server_has_ended(process->server, &status))
        return;
    for (const struct endpoint *endpoint = world.endpoints; endpoint; endpoint = endpoint->next)
        if (endpoint->owner == process && endpoint->peer)
            violation("a shard ended with a connection open");
    const struct outcome *outcome = process->parts.outcome;
    const struct job *job = process->parts.job;
    bool is_over = job ? job->state == JOB_RELEASED || outcome->ending == ENDING_FAILED
                       : outcome->ending != ENDING_NONE;
    if ((status == STATUS_INTERRUPTED) != (process->terminated && !is_over))
        violation("a shard's exit does not tell whether it was terminated in mid-job");
    if (job && world.scenario.config.train.history && course_has_stepped(&job->course) &&
        world.history_step != job->slots.step)
        violation("the lead left a history that ends before its last step");
    /* A stopped job is started again if it can resume. */
    bool is_for_good = outcome_is_final(outcome) ||
                       (outcome->ending == ENDING_STOPPED && !world.scenario.config.state.dir);
    faults_note_exit(process, status == STATUS_INTERRUPTED ? STATUS_OK : status,
                     is_for_good && !process->terminated);
}
