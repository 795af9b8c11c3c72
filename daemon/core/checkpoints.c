/* When checkpoints are taken, and when one counts as committed. The lead holds the next step back
 * until every shard has copied its state; the writing then goes on beside the training. */
#include <inttypes.h>
#include <string.h>

#include "daemon/core/parts.h"

int64_t checkpoints_newest_step(const struct server *server)
{
    const struct checkpoints *checkpoints = &server->lead->checkpoints;
    return checkpoints->kept_count ? checkpoints->kept[0].step : -1;
}

static bool is_requested(const struct server *server, int64_t covered)
{
    for (const struct peer *peer = server->peers; peer && server->lead->waiting_requests;
         peer = peer->next)
        if (peer->request.stage == REQUEST_WAITING && peer->request.op == OP_SAVE &&
            peer->request.step > covered)
            return true;
    return false;
}

bool checkpoints_due(const struct server *server, int64_t step)
{
    const struct lead *lead = server->lead;
    const struct checkpoints *checkpoints = &lead->checkpoints;
    int64_t covered =
        checkpoints->owed ? checkpoints->writing.step : checkpoints_newest_step(server);
    if (!is_durable(server) || step <= covered || step == checkpoints->unsaveable_step)
        return false;
    int64_t every = server->config->state.every_steps;
    if (covered < 0 || (every && step % every == 0))
        return true;
    if (!checkpoints->owed &&
        server->now_us - checkpoints->committed_us >= server->config->state.every_us)
        return true;
    return lead->ending != JOB_OPEN || is_terminating(server) || is_requested(server, covered);
}

void checkpoints_begin(struct server *server, int64_t step)
{
    struct lead *lead = server->lead;
    lead->checkpoints.writing = (struct checkpoint_id){server->generation, step};
    lead->checkpoints.owed = server->config->cluster.shards;
    for (int task = 0; task < server->config->cluster.shards; task++)
        lead->shards[task].owes_checkpoint = true;
    order_all(server, (struct message){.order = ORDER_COPY, .step = step}, NULL);
}

void checkpoints_copied(struct server *server)
{
    struct lead *lead = server->lead;
    if (lead->command.failure.status == STATUS_INTERRUPTED) {
        lead->checkpoints.unsaveable_step = lead->checkpoints.writing.step;
        lead->checkpoints.owed = 0;
    } else if (lead->command.failure.status != STATUS_OK) {
        job_fail(server, &lead->command.failure);
    }
}

static void commit(struct server *server)
{
    struct checkpoints *checkpoints = &server->lead->checkpoints;
    memmove(checkpoints->kept + 1, checkpoints->kept,
            checkpoints->kept_count * sizeof *checkpoints->kept);
    checkpoints->kept[0] = checkpoints->writing;
    checkpoints->kept_count =
        MIN_OF(checkpoints->kept_count + 1, (size_t)server->config->state.keep);
    checkpoints->committed_us = server->now_us;
    struct message prune = {.order = ORDER_PRUNE,
                            .payload = checkpoints->kept,
                            .size = (int64_t)(checkpoints->kept_count * sizeof *checkpoints->kept)};
    for (int task = 0; task < server->config->cluster.shards; task++)
        order_one(server, task, prune, NULL);
}

void checkpoints_stored(struct server *server, int shard, struct checkpoint_id id)
{
    struct checkpoints *checkpoints = &server->lead->checkpoints;
    struct shard_seat *seat = &server->lead->shards[shard];
    if (checkpoints->owed == 0 || !seat->owes_checkpoint ||
        id.generation != checkpoints->writing.generation || id.step != checkpoints->writing.step)
        return;
    seat->owes_checkpoint = false;
    if (--checkpoints->owed == 0)
        commit(server);
}
