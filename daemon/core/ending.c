/* The done-counter, and when a shard exits. */
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "daemon/core/parts.h"

#define DONE_PREFIX "done/"
#define HURRIED_GRACE_US SECOND

static void store_done(struct server *server, int task, bool done)
{
    char key[32];
    snprintf(key, sizeof key, DONE_PREFIX "%d", task);
    ledger_record(server, key, done ? json_true() : NULL);
    server->done_stored[task] = done;
}

void done_count(struct server *server, int task)
{
    if (server->done[task])
        return;
    server->done[task] = true;
    server->done_count++;
    note_progress(server);
    if (server->outcome.verdict != JOB_FAILED) /* The cause should stay the last line. */
        say(server, LEVEL_INFO, "worker %d is done (%d of %d)", task, server->done_count,
            server->config->cluster.workers);
    if (!server->lead)
        return;
    if (!is_over(server))
        store_done(server, task, true);
    for (int shard = 1; shard < server->config->cluster.shards; shard++)
        peer_send(server, server->lead->shards[shard].peer,
                  &(struct message){.type = MSG_DONE, .task = task});
    server->lead->members_dirty = server->lead->scheduler.dirty = true;
}

bool done_recall(struct server *server, const char *key)
{
    if (strncmp(key, DONE_PREFIX, strlen(DONE_PREFIX)) != 0)
        return false;
    long task = strtol(key + strlen(DONE_PREFIX), NULL, 10);
    if (task >= 0 && task < server->config->cluster.workers && !server->done[task]) {
        server->done[task] = server->done_stored[task] = true;
        server->done_count++;
    }
    return true;
}

static void unstore_done(struct server *server)
{
    for (int task = 0; task < server->config->cluster.workers; task++)
        if (server->done_stored[task])
            store_done(server, task, false);
}

void done_forget(struct server *server)
{
    unstore_done(server);
    memset(server->done, 0, (size_t)server->config->cluster.workers * sizeof *server->done);
    server->done_count = 0;
}

void ending_exit(struct server *server, enum status status)
{
    if (server->exiting)
        return;
    server->exiting = true;
    server->exit_status = status;
    for (struct peer *peer = server->peers; peer; peer = peer->next)
        peer_close(server, peer, NULL);
}

/* Whether SIGTERM's attempt at a checkpoint has nothing left to wait for. */
static bool is_saved(const struct server *server)
{
    const struct lead *lead = server->lead;
    if (!is_durable(server) || !server->barrier || is_over(server))
        return true;
    if (!lead)
        return server->save_answered;
    int64_t step = server->barrier->values.version;
    bool settled =
        checkpoints_newest_step(server) >= step || lead->checkpoints.unsaveable_step == step;
    return lead->phase != PHASE_RUNNING ||
           (settled && lead->checkpoints.owed == 0 && lead->waiting_requests == 0);
}

static void advance_termination(struct server *server)
{
    wake_by(server, server->terminate_by_us);
    if (!is_saved(server) && server->now_us < server->terminate_by_us)
        return;
    int64_t kept = server->lead ? checkpoints_newest_step(server) : -1;
    if (kept >= 0 && !is_over(server))
        say(server, LEVEL_INFO,
            "terminated at step %" PRId64 "; the job will resume from step %" PRId64,
            steps_closed(server), kept);
    else
        say(server, LEVEL_INFO, "terminated");
    ending_exit(server, STATUS_OK);
}

/* Whether the time that absent processes get after the outcome has run out. */
static bool absent_are_excused(struct server *server)
{
    const struct config *config = server->config;
    int64_t patience_us = MIN_OF(config->timeouts.worker_us, config->timeouts.connect_us);
    int64_t excused_us = server->outcome.since_us + (server->outcome.hurried ? 0 : patience_us);
    if (server->now_us < excused_us)
        wake_by(server, excused_us);
    return server->now_us >= excused_us;
}

static bool workers_are_through(struct server *server)
{
    const struct config *config = server->config;
    const struct outcome *outcome = &server->outcome;
    if (is_over(server) ? !outcome->released : server->lead->phase == PHASE_RUNNING)
        return false;
    if (server->done_count == config->cluster.workers)
        return true;
    if (!is_over(server) || !absent_are_excused(server))
        return false;

    int64_t limit_us = outcome->hurried ? outcome->since_us + HURRIED_GRACE_US
                                        : server->progress_us + config->timeouts.connect_us;
    for (int task = 0; task < config->cluster.workers && server->now_us < limit_us; task++) {
        if (server->lead->members[task].peer && !server->done[task]) {
            wake_by(server, limit_us);
            return false;
        }
    }
    return true;
}

/* A follower that has yet to start would otherwise wait in vain for a lead. */
static bool dismiss_followers(struct server *server)
{
    bool all = true;
    for (int task = 1; task < server->config->cluster.shards; task++) {
        struct shard_seat *seat = &server->lead->shards[task];
        if (seat->peer && !seat->dismissed) {
            order_one(server, task, (struct message){.order = ORDER_EXIT}, NULL);
            seat->dismissed = true;
        }
        all = all && seat->dismissed;
    }
    return all || (is_over(server) && absent_are_excused(server));
}

static void advance_lead(struct server *server)
{
    const struct config *config = server->config;
    struct lead *lead = server->lead;
    if (config->never_shut_down && !lead->stop_wanted && !server->outcome.hurried)
        return;
    bool deserted = server->done_count == config->cluster.workers && lead->phase == PHASE_RUNNING &&
                    !is_over(server) && !lead->stop_wanted;
    if (deserted) {
        say(server, LEVEL_WARNING, "every worker is done before the training is; stopping");
        lead->stop_wanted = true;
        wake_by(server, server->now_us);
    }
    if (!server->ledger.broken && server->ledger.committed < server->ledger.recorded)
        return; /* Somebody is owed an answer. */
    if (!workers_are_through(server) || !dismiss_followers(server))
        return;
    for (int task = 0; task < config->cluster.workers; task++)
        if (!server->done[task] && !server->outcome.hurried)
            say(server, LEVEL_WARNING, "worker %d never said that it was done, and is excused",
                task);
    unstore_done(server); /* The next run counts afresh. */
    ending_exit(server, server->ledger.broken ? STATUS_FAILED : server->outcome.error.status);
}

static void advance_follower(struct server *server)
{
    const struct outcome *outcome = &server->outcome;
    if (server->upstream || !is_over(server))
        return;
    if (outcome->verdict == JOB_FAILED || outcome->verdict == JOB_STOPPED ||
        (!server->config->never_shut_down && absent_are_excused(server)))
        ending_exit(server, outcome->error.status);
}

void ending_advance(struct server *server)
{
    if (!server->exiting && is_terminating(server))
        advance_termination(server);
    if (!server->exiting && server->lead)
        advance_lead(server);
    else if (!server->exiting)
        advance_follower(server);
    /* Some may have come while the journal's last commit kept this shard from ending. */
    for (struct peer *peer = server->peers; peer && server->exiting; peer = peer->next)
        peer_close(server, peer, NULL);
    server->ended = server->exiting &&
                    (server->ledger.broken || server->ledger.committed == server->ledger.recorded);
}
