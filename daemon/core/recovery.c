/* Starting a generation. The first start and every recovery take the same path: each shard lists
 * its checkpoints, all read the newest that all hold, and all begin there together. */
#include <inttypes.h>
#include <string.h>

#include "daemon/core/parts.h"

void recovery_restart(struct server *server)
{
    struct lead *lead = server->lead;
    lead->recoveries += lead->phase == PHASE_RUNNING;
    lead->phase = PHASE_GATHERING;
    lead->command.active = false;
    lead->abort.status = STATUS_OK;
    lead->ending = JOB_OPEN;
    lead->validation.known = lead->test.known = lead->output_written = false;
    lead->checkpoints = (struct checkpoints){.unsaveable_step = NEVER};
    lead->members_dirty = true;
    model_drop(server);
    /* What they agreed on may not be what the shards turn out to hold. */
    for (int task = 0; task < server->config->cluster.workers && !is_over(server); task++)
        if (lead->members[task].stage == MEMBER_AGREED)
            peer_close(server, lead->members[task].peer, NULL);
    scheduler_reset(server, STEP_INIT);
    /* Hanging up makes a follower drop its model too, and leaves no message of this era in flight.
     */
    for (int task = 0; task < server->config->cluster.shards; task++) {
        lead->shards[task].listed = false;
        lead->shards[task].held_count = 0;
        peer_close(server, lead->shards[task].peer, NULL);
    }
    if (!(is_over(server) && lead->gathered.complete))
        gather_drop(server);
    orders_list_checkpoints(server);
}

static bool holds(const struct shard_seat *seat, struct checkpoint_id id)
{
    for (size_t i = 0; i < seat->held_count; i++)
        if (seat->held[i].generation == id.generation && seat->held[i].step == id.step)
            return true;
    return false;
}

static void find_candidates(struct server *server)
{
    struct lead *lead = server->lead;
    const struct shard_seat *own = &lead->shards[0];
    free(lead->candidates);
    lead->candidates = ALLOC(struct checkpoint_id, own->held_count);
    lead->candidate_count = 0;
    for (size_t i = 0; i < own->held_count; i++) {
        bool common = true;
        for (int task = 1; common && task < server->config->cluster.shards; task++)
            common = holds(&lead->shards[task], own->held[i]);
        if (common)
            lead->candidates[lead->candidate_count++] = own->held[i];
    }
}

/* A shard that holds a step beyond 0 proves that a checkpoint was once committed. Files of step 0
 * alone can be left by a crash before the first commit, and hold nothing that was trained. */
static int shard_with_training(const struct server *server)
{
    for (int task = 0; task < server->config->cluster.shards; task++) {
        const struct shard_seat *seat = &server->lead->shards[task];
        for (size_t i = 0; i < seat->held_count; i++)
            if (seat->held[i].step > 0)
                return task;
    }
    return NOBODY;
}

static void try_next_candidate(struct server *server)
{
    struct lead *lead = server->lead;
    struct checkpoint_id id = lead->candidates[0];
    lead->phase = PHASE_RESTORING;
    order_all(
        server,
        (struct message){.order = ORDER_RESTORE, .generation = id.generation, .step = id.step},
        NULL);
}

/* A finished job stays finished even if its checkpoints are gone. */
static void give_up(struct server *server, const struct error *why)
{
    server->lead->phase = PHASE_EMPTY;
    if (is_over(server))
        say(server, LEVEL_WARNING, "%s", why->text);
    else
        job_abandon(server, why);
}

static void advance_gathering(struct server *server)
{
    struct lead *lead = server->lead;
    for (int task = 0; task < server->config->cluster.shards; task++)
        if (!lead->shards[task].listed)
            return;
    find_candidates(server);
    int witness = shard_with_training(server);
    if (lead->candidate_count > 0) {
        try_next_candidate(server);
    } else if (witness != NOBODY) {
        struct error err;
        error_record(
            &err, STATUS_FAILED,
            "psd %d holds checkpoints, but none that every shard has; nothing was changed. Put the "
            "missing files back in %s, or start afresh with `psctl reset`",
            witness, server->config->state.dir);
        give_up(server, &err);
    } else {
        lead->phase = PHASE_EMPTY;
        lead->members_dirty = true;
    }
}

static void begin(struct server *server, int64_t step)
{
    server->lead->phase = PHASE_BEGINNING;
    if (!is_over(server))
        outcome_reopen(server);
    int64_t generation = server->host.random_id(server->host.context);
    order_all(server,
              (struct message){.order = ORDER_BEGIN, .generation = generation, .step = step},
              server->declaration->json);
}

static enum status take_record(struct server *server, int64_t step, struct error *err)
{
    json_t *record = server->restored_record;
    struct declaration *declaration = NULL;
    enum status status = settings_match_state(server->settings, json_object_get(record, "settings"),
                                              server->options.allow_changes, err);
    if (status != STATUS_OK)
        return status;
    if (!progress_from_json(&server->lead->progress, json_object_get(record, "progress")) ||
        declaration_new(json_object_get(record, "declaration"), &declaration, err) != STATUS_OK)
        return error_set(err, STATUS_FAILED,
                         "the checkpoint of step %" PRId64 " does not describe a job", step);
    status = plan_check(server->config, declaration->rows, err);
    if (status != STATUS_OK) {
        declaration_free(declaration);
        return status;
    }
    model_declare(server, declaration);
    if (step > server->plan.steps)
        return error_set(err, STATUS_REFUSED,
                         "train.epochs or train.steps ends the job at step %" PRId64
                         ", but the state is at step %" PRId64
                         "; raise it again, or start afresh with `psctl reset`",
                         server->plan.steps, step);
    return STATUS_OK;
}

static void advance_restoring(struct server *server)
{
    struct lead *lead = server->lead;
    struct error err;
    int64_t step = lead->candidates[0].step;
    if (lead->command.failure.status != STATUS_OK) {
        say(server, LEVEL_WARNING, "cannot use the checkpoint of step %" PRId64 ": %s", step,
            lead->command.failure.text);
        memmove(lead->candidates, lead->candidates + 1,
                --lead->candidate_count * sizeof *lead->candidates);
        error_record(&err, STATUS_FAILED,
                     "no checkpoint in %s can be read by every shard; nothing was changed. Restore "
                     "the files, or start afresh with `psctl reset`",
                     server->config->state.dir);
        if (lead->candidate_count > 0)
            try_next_candidate(server);
        else
            give_up(server, &err);
        return;
    }
    if (take_record(server, step, &err) != STATUS_OK) {
        give_up(server, &err);
        return;
    }
    struct checkpoints *checkpoints = &lead->checkpoints;
    checkpoints->kept_count = MIN_OF(lead->candidate_count, (size_t)server->config->state.keep);
    memcpy(checkpoints->kept, lead->candidates,
           checkpoints->kept_count * sizeof *checkpoints->kept);
    checkpoints->committed_us = server->now_us;
    lead->resumed_from = step;
    if (!is_over(server))
        say(server, LEVEL_INFO, "resuming from the checkpoint of step %" PRId64, step);
    begin(server, step);
}

static void advance_beginning(struct server *server)
{
    struct lead *lead = server->lead;
    if (lead->command.failure.status != STATUS_OK) {
        give_up(server, &lead->command.failure);
        return;
    }
    lead->phase = PHASE_RUNNING;
    lead->members_dirty = true;
    lead->first_step_us = NEVER;
    scheduler_reset(server, server->barrier->values.version);
}

bool recovery_may_bring_values(const struct server *server)
{
    const struct lead *lead = server->lead;
    if (lead->phase == PHASE_GATHERING)
        return !lead->shards[0].listed || lead->shards[0].held_count > 0;
    return lead->phase == PHASE_RESTORING || lead->phase == PHASE_BEGINNING;
}

void recovery_advance(struct server *server)
{
    struct lead *lead = server->lead;
    if (lead->phase == PHASE_RUNNING || server->outcome.verdict >= JOB_STOPPED)
        return;
    if (lead->phase == PHASE_GATHERING) {
        advance_gathering(server);
    } else if (lead->phase == PHASE_EMPTY) {
        if (!is_over(server) && server->declaration &&
            members_at_least(server, MEMBER_AGREED) >= members_required(server)) {
            progress_fini(&lead->progress);
            progress_start(&lead->progress);
            begin(server, STEP_INIT);
        }
    } else if (lead->command.owed == 0) {
        lead->command.active = false;
        if (lead->phase == PHASE_RESTORING)
            advance_restoring(server);
        else
            advance_beginning(server);
    }
}
