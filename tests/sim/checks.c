/* The guarantees, as checked after every event and at the end. */
#include <inttypes.h>
#include <math.h>
#include <string.h>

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

static void check_start_barrier(void)
{
    int seen = 0;
    for (int task = 0; task < SIM_WORKERS_MAX; task++)
        seen += world.worker_seen[task];
    if (seen < world.scenario.config.sync.min_workers)
        violation("a step was taken with only %d workers started", seen);
}

static void check_shard(const struct server *server, const struct server *lead)
{
    const struct values *values = &server->barrier->values;
    if (values->version == STEP_INIT || values->range.count == 0)
        return;
    check_values("a shard", values->full[values->version & 1]->base, values->range.first,
                 values->range.count, values->version);
    if (values->version > 0)
        check_start_barrier();
    int64_t allowed = server->config->sync.max_staleness + 1;
    if (lead && lead->barrier && lead->generation == server->generation &&
        llabs(values->version - lead->barrier->values.version) > allowed)
        violation("two shards are more than %" PRId64 " steps apart", allowed);
}

static void check_lead(const struct server *server)
{
    int count;
    world.committed_step = MAX_OF(world.committed_step, checkpoints_newest_step(server));
    if (!world.has_damage && disk_newest_common(&count) < world.committed_step)
        violation("the committed checkpoint of step %" PRId64 " is not on every disk",
                  world.committed_step);
    if (!world.has_damage && server->lead->phase == PHASE_RUNNING &&
        server->barrier->values.version < world.committed_step && world.committed_step >= 0)
        violation("the job went back behind the committed step %" PRId64, world.committed_step);
    if (server->lead->max_staleness > server->config->sync.max_staleness)
        violation("a gradient %" PRId64 " steps old was applied", server->lead->max_staleness);
}

/* Without a rollback, every step has had exactly the slots that it needs applied. */
static void check_counts(const struct server *server)
{
    const struct scenario *scenario = &world.scenario;
    if (!is_over(server) || server->lead->resumed_from >= 0 || server->lead->recoveries > 0 ||
        !server->barrier)
        return;
    int64_t needed = 0;
    for (int64_t step = 0; step < steps_closed(server); step++) {
        struct slice slices[5];
        int filled = 0;
        plan_slices(&scenario->plan, SET_TRAIN, step, slices);
        for (int slot = 0; slot < scenario->plan.train_slots; slot++)
            filled += slices[slot].rows > 0;
        needed += MAX_OF(1, filled - scenario->config.sync.backup_workers);
    }
    if (server->verdicts[VERDICT_APPLIED] != needed)
        violation("%" PRId64 " pushes are counted as applied, not %" PRId64,
                  server->verdicts[VERDICT_APPLIED], needed);
}

void check_event(void)
{
    const struct process *lead = process_find(PROCESS_SHARD, 0);
    if (lead) {
        check_lead(lead->server);
        check_counts(lead->server);
    }
    for (const struct process *it = world.processes; it < world.processes + SIM_PROCESSES_MAX; it++)
        if (it->server && it->server->barrier)
            check_shard(it->server, lead ? lead->server : NULL);
}

void check_end(void)
{
    if (world.has_output != (world.doom == DOOM_NONE) || !world.lead_has_left)
        violation("%s", world.doom == DOOM_NONE ? "the job did not finish"
                                                : "a failed job wrote its output");
    for (const struct process *it = world.processes; it < world.processes + SIM_PROCESSES_MAX; it++)
        if (it->alive)
            violation("a process is left");
}
