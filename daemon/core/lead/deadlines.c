#include "daemon/core/lead/deadlines.h"

#include <inttypes.h>

#include "daemon/core/lead/requests.h"
#include "daemon/core/lead/waits.h"

#define LOSSES_BY_CHANCE 2 /* During one long replay. */

static bool is_waiting_too(const struct job *job, const struct peer *peer)
{
    return !peer->closed && ((peer->standing == PEER_WORKER && job->state != JOB_RELEASED) ||
                             request_is_waiting(peer));
}

/* Under `shutdown: never`, nobody is kept waiting unless a client is. */
static bool is_idle(const struct job *job)
{
    if (!job->node->config->never_shut_down ||
        (job->state >= JOB_WRITING && job->state != JOB_RELEASED))
        return false;
    FOR_EACH_PEER(peer, job->node)
        if (is_waiting_too(job, peer) && job->node->config->train.enabled)
            return false;
    return true;
}

/* A start_delay is a wait that was asked for. */
static bool is_delayed(const struct job *job)
{
    const struct round *round = slots_oldest(&job->slots);
    return round && round->owned < round->needed && members_suffice(&job->members) &&
           job->dealer.next_eligible_us != NEVER;
}

/* A job that is over, or must never shut down, fails only those who wait for it. */
static void give_up(struct job *job, const struct error *why)
{
    if (job->state != JOB_RELEASED &&
        !(job->node->config->never_shut_down && why->status == STATUS_TIMEOUT)) {
        job_abandon(job, why);
        return;
    }
    FOR_EACH_PEER(peer, job->node)
        if (is_waiting_too(job, peer))
            peer_refuse(peer, why);
    if (job->node->config->never_shut_down)
        node_note_progress(job->node);
}

void deadlines_tick(struct deadlines *deadlines)
{
    struct job *job = deadlines->job;
    struct node *node = job->node;
    char whom[ERROR_TEXT_MAX - 128] = "";
    if (is_idle(job) || (node_wait_has_expired(node) && is_delayed(job)))
        node_note_progress(node);
    /* Training goes on beside a checkpoint, and would hide that it never ends. */
    if (job->checkpoints.stage != CHECKPOINT_NONE && !job_is_over(job) &&
        node->now_us - job->checkpoints.begun_us >= node->config->timeouts.connect_us)
        waits_describe(deadlines->admission, true, whom, sizeof whom);
    bool is_disk = whom[0], expired = is_disk || node_wait_has_expired(node);
    if (!expired && !node_take_turn_to_report(node))
        return;
    is_disk = is_disk || waits_describe(deadlines->admission, false, whom, sizeof whom);
    struct error wait = node_describe_wait(node, whom, expired);
    if (expired) {
        wait.status = is_disk ? STATUS_FAILED : STATUS_TIMEOUT;
        give_up(job, &wait);
        return;
    }
    say(node, LEVEL_INFO, "%s", wait.text);
    FOR_EACH_PEER(peer, node)
        if (is_waiting_too(job, peer))
            peer_send(peer, &(struct message){.type = MSG_NOTE, .text = wait.text});
}

void deadlines_note_loss(struct deadlines *deadlines, int shard, const char *why)
{
    struct job *job = deadlines->job;
    int64_t now_us = job->node->now_us, connect_us = job->node->config->timeouts.connect_us;
    if (!job->node->config->train.enabled)
        return;
    if (deadlines->losses == 0 || job->slots.step > deadlines->furthest_step)
        *deadlines = (struct deadlines){job, deadlines->admission, job->slots.step, now_us, 0};
    if (++deadlines->losses <= LOSSES_BY_CHANCE || now_us - deadlines->first_loss_us < connect_us ||
        (job->state >= JOB_WRITING && job->state != JOB_RELEASED))
        return;
    struct error err;
    error_record(
        &err, STATUS_TIMEOUT,
        "gave up after %g s (timeouts.connect) of recoveries that never got past step %" PRId64
        ": shards were lost %d times, and last psd %d %s",
        in_seconds(connect_us), MAX_OF(deadlines->furthest_step, 0), deadlines->losses, shard, why);
    deadlines->losses = 0;
    give_up(job, &err);
}
