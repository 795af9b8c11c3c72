#include "daemon/core/lead/exit.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "daemon/core/journal_queue.h"

#define DONE_PREFIX "done/"
#define HURRIED_GRACE_US SECOND

static void store(struct exit *exit, int task, bool done)
{
    char key[32];
    snprintf(key, sizeof key, DONE_PREFIX "%d", task);
    journal_queue_put(exit->job->node->journal, key, done ? json_true() : NULL);
    exit->stored[task] = done;
}

static void unstore_all(struct exit *exit)
{
    for (int task = 0; task < exit->job->members.regular; task++)
        if (exit->stored[task])
            store(exit, task, false);
}

bool exit_recall(struct exit *exit, const char *key)
{
    if (strncmp(key, DONE_PREFIX, strlen(DONE_PREFIX)) != 0)
        return false;
    long task = strtol(key + strlen(DONE_PREFIX), NULL, 10);
    if (task >= 0 && task < exit->job->members.regular) {
        node_count_done(exit->job->node, (int)task, false);
        exit->stored[task] = true;
    }
    return true;
}

/* Workers that were done before may be started again, and must find somebody to tell them. */
void exit_start(struct exit *exit)
{
    if (!job_is_over(exit->job))
        return;
    unstore_all(exit);
    node_forget_dones(exit->job->node);
}

void exit_count_done(struct exit *exit, int task)
{
    struct job *job = exit->job;
    /* After a failure, its cause should stay the last line. */
    if (task >= job->members.regular ||
        !node_count_done(job->node, task, job->outcome.ending != ENDING_FAILED))
        return;
    if (!job_is_over(job))
        store(exit, task, true);
    for (int shard = 1; shard < job->shards.count; shard++)
        peer_send(job->shards.seats[shard].peer, &(struct message){.type = MSG_DONE, .task = task});
    members_note_news(&job->members);
}

/* SIGTERM gives a checkpoint a moment, and an outcome the time to reach --result. */
static void advance_termination(struct job *job, bool owes_answers)
{
    const struct checkpoints *checkpoints = &job->checkpoints;
    int64_t step = job->slots.step, kept = checkpoints_newest_step(checkpoints);
    bool is_saving = is_durable(job->node) && job_has_values(job) &&
                     (!(checkpoints_hold(checkpoints, step) || checkpoints->spoilt_step == step) ||
                      checkpoints->stage != CHECKPOINT_NONE || owes_answers);
    if ((job->state >= JOB_WRITING ? job->state != JOB_RELEASED : is_saving) &&
        !node_time_has_come(job->node, job->node->terminate_by_us))
        return;
    if (kept >= 0 && !job_is_over(job))
        say(job->node, LEVEL_INFO,
            "terminated at step %" PRId64 "; the job will resume from step %" PRId64, job_step(job),
            kept);
    else if (job->outcome.ending != ENDING_FAILED)
        say(job->node, LEVEL_INFO, "terminated");
    bool has_ended = job->state == JOB_RELEASED || job->outcome.ending == ENDING_FAILED;
    node_exit(job->node, has_ended ? job->outcome.error.status : STATUS_INTERRUPTED);
}

/* One that is connected gets longer than one that is absent. */
static bool workers_are_through(const struct job *job)
{
    struct node *node = job->node;
    if (job->state != JOB_RELEASED &&
        (node->config->train.enabled || job->stop_wanted || job_is_over(job)))
        return false;
    if (node->done_count == job->members.regular)
        return true;
    if (job->state != JOB_RELEASED || !node_time_has_come(node, job->outcome.patient_until_us))
        return false;
    int64_t limit_us = job->hurried ? job->outcome.patient_until_us + HURRIED_GRACE_US
                                    : node->progress_us + node->config->timeouts.connect_us;
    for (int task = 0; task < job->members.regular; task++)
        if (job->members.all[task].peer && !node->done[task])
            return node_time_has_come(node, limit_us);
    return true;
}

/* A follower that has yet to start would otherwise wait in vain for a lead. */
static bool dismiss_followers(struct job *job)
{
    bool all = true;
    for (int task = 1; task < job->shards.count; task++) {
        const struct seat *seat = &job->shards.seats[task];
        if (seat->peer && !seat->dismissed) {
            shards_order(&job->shards, task, (struct message){.order = ORDER_EXIT}, NULL);
            shards_dismiss(&job->shards, task);
        }
        all = all && seat->dismissed;
    }
    return all ||
           (job_is_over(job) && node_time_has_come(job->node, job->outcome.patient_until_us));
}

bool exit_advance(struct exit *exit, bool owes_answers)
{
    struct job *job = exit->job;
    struct node *node = job->node;
    if (is_terminating(node))
        advance_termination(job, owes_answers);
    if (node->exiting || (node->config->never_shut_down && !job->stop_wanted && !job->hurried))
        return false;
    if (node->done_count == job->members.regular && node->config->train.enabled &&
        !job_is_over(job) && !job->stop_wanted) {
        say(node, LEVEL_WARNING, "every worker is done before the training is; stopping");
        job_stop(job);
        return true;
    }
    if (!journal_queue_is_idle(node->journal) || !workers_are_through(job) ||
        !dismiss_followers(job))
        return false;
    for (int task = 0; task < job->members.regular; task++)
        if (!node->done[task] && !job->hurried)
            say(node, LEVEL_WARNING, "worker %d never said that it was done", task);
    unstore_all(exit); /* The next run counts afresh. */
    node_exit(node, job->outcome.error.status);
    return false;
}
