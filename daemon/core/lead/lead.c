#include "daemon/core/lead/lead.h"

#include <string.h>

#include "daemon/core/journal_queue.h"
#include "daemon/core/lead/clipping.h"

static void store_variable(void *journal, const char *key, const json_t *value)
{
    journal_queue_put(journal, key, value);
}

struct lead *lead_new(struct node *node)
{
    struct lead *lead = ALLOC(struct lead, 1);
    struct job *job = &lead->job;
    job_init(job, node);
    variables_init(&lead->variables, node->config, store_variable, node->journal);
    admit_init(&lead->admission, job);
    lead->exit = (struct exit){job, ALLOC(bool, job->members.regular)};
    lead->requests = (struct requests){job, &lead->admission, &lead->exit, &lead->variables, 0};
    lead->deadlines = (struct deadlines){.job = job, .admission = &lead->admission};
    lead->history = (struct live_history){.job = job};
    return lead;
}

void lead_free(struct lead *lead)
{
    if (!lead)
        return;
    FOR_EACH_PEER(peer, lead->job.node)
        requests_forget(&lead->requests, peer);
    free(lead->exit.stored);
    admit_fini(&lead->admission);
    variables_fini(&lead->variables);
    job_fini(&lead->job);
    free(lead);
}

bool lead_recall(struct lead *lead, const char *key, json_t *value)
{
    if (strcmp(key, OUTCOME_KEY) == 0)
        outcome_recall(&lead->job.outcome, value);
    return exit_recall(&lead->exit, key) || variables_recall(&lead->variables, key, value);
}

enum status lead_start(struct lead *lead, struct error *err)
{
    const struct config *config = lead->job.node->config;
    if (job_start(&lead->job, err) != STATUS_OK)
        return err->status;
    if (config->sync.async && config->sync.max_staleness + 1 < config->cluster.workers)
        say(lead->job.node, LEVEL_WARNING,
            "sync.max_staleness lets only %d of the %d workers compute at a time",
            config->sync.max_staleness + 1, config->cluster.workers);
    variables_finish_recall(&lead->variables);
    exit_start(&lead->exit);
    return STATUS_OK;
}

static enum status hear_shard(struct job *job, int task, const struct message *message,
                              struct error *err)
{
    struct checkpoint_id id = {message->generation, message->step};
    bool is_open = job->state < JOB_WRITING;
    switch (message->type) {
    case MSG_CLOSED:
        slots_note_closed(&job->slots, task, message->step);
        for (const struct round *round; is_open && (round = slots_end_step(&job->slots));) {
            dealer_count_applied(&job->dealer, round);
            course_end_step(&job->course, round);
        }
        break;
    case MSG_SQUARES:
        return is_open ? clipping_hear(&job->slots, &job->shards, task, message, err) : STATUS_OK;
    case MSG_HOLDS:
        if (job->shards.seats[task].debts & OWES_LIST)
            recovery_note_held(&job->recovery, task, id);
        else
            checkpoints_note_stored(&job->checkpoints, task, id);
        break;
    case MSG_READY:
        shards_set_debt(&job->shards, task, OWES_LIST, false);
        break;
    case MSG_REPORT:
        if (shards_hear_report(&job->shards, task, message) && task == 0)
            recovery_note_record(&job->recovery, message);
        break;
    case MSG_CENSUS: /* Loading, saving and restoring large tables are progress too. */
        if (job->slots.step == STEP_INIT || job->shards.seats[task].debts & OWES_REPORT)
            node_note_progress(job->node);
        return shards_hear_census(&job->shards, task, message, err);
    case MSG_VALUES:
    case MSG_SUMMARY:
    case MSG_ROWS:
    case MSG_GONE:
        /* Exports must not keep alive a job that waits for its workers. */
        if (job->state >= JOB_GATHERING ||
            (members_suffice(&job->members) && !dealer_is_starved(&job->dealer)))
            node_note_progress(job->node);
        return gather_hear(&job->gather, task, message, err);
    case MSG_ERROR:
        error_record(err,
                     message->status == STATUS_INVALID || message->status == STATUS_REFUSED
                         ? (enum status)message->status
                         : STATUS_FAILED,
                     "%s", message->text);
        if (task > 0)
            error_prefix(err, "psd %d", task);
        job_fail(job, err);
        break;
    default:
        return message->type == MSG_ACK || job->state <= JOB_DRAINING
                   ? dealer_hear(&job->dealer, task, message, err)
                   : STATUS_OK;
    }
    return STATUS_OK;
}

enum status lead_deliver(struct lead *lead, struct peer *peer, const struct message *message,
                         struct error *err)
{
    enum message_type type = message->type;
    if (type == MSG_HELLO)
        admit_newcomer(&lead->admission, peer, lead->variables.settled);
    else if (type == MSG_PONG)
        admit_hear_pong(&lead->admission, peer, message->id, lead->variables.settled);
    else if (type == MSG_REQUEST)
        return requests_take(&lead->requests, peer, message, err);
    else if ((type == MSG_ROWS || type == MSG_GONE) && requests_hear_rows(&lead->requests, message))
        return STATUS_OK;
    else if (peer->standing == PEER_SHARD)
        return hear_shard(&lead->job, peer->task, message, err);
    else if (type == MSG_PUSH || type == MSG_HELD || type == MSG_SCORE || type == MSG_SKIP)
        return dealer_hear(&lead->job.dealer, peer->task, message, err);
    else if (type == MSG_VALUES)
        return frozen_hear(&lead->job.frozen, peer->task, message, err);
    else
        return admit_hear_worker(&lead->admission, peer, message, err);
    return STATUS_OK;
}

void lead_feed(struct lead *lead, struct peer *peer)
{
    requests_feed(&lead->requests, peer);
    if (peer->standing == PEER_WORKER && lead->job.members.all[peer->task].stage == MEMBER_JOINED)
        offers_feed(&lead->admission.offers, peer);
}

void lead_forget(struct lead *lead, struct peer *peer, const char *why)
{
    struct job *job = &lead->job;
    requests_forget(&lead->requests, peer);
    if (peer->standing == PEER_WORKER) {
        dealer_set_present(&job->dealer, peer->task, false);
        frozen_forget(&job->frozen, peer->task);
        members_leave(&job->members, peer->task, !why);
        if (why && job->state < JOB_WRITING)
            members_lose(&job->members, peer->task, why, job_step(job));
    } else if (peer->standing == PEER_SHARD) {
        job_lose_shard(job, peer->task, why);
        if (why)
            deadlines_note_loss(&lead->deadlines, peer->task, why);
    } else {
        return;
    }
    admit_successor(&lead->admission, peer, lead->variables.settled);
}

void lead_tick(struct lead *lead)
{
    if (lead->job.state < JOB_WRITING)
        members_tick(&lead->job.members, job_step(&lead->job));
    course_tick(&lead->job.course);
    deadlines_tick(&lead->deadlines);
}

bool lead_advance(struct lead *lead)
{
    struct job *job = &lead->job;
    if (members_take_news(&job->members)) {
        admit_advance(&lead->admission);
        dealer_note_news(&job->dealer);
        return true;
    }
    if (job_advance(job)) {
        members_note_news(&job->members);
        return true;
    }
    if (requests_advance(&lead->requests) || exit_advance(&lead->exit, lead->requests.count > 0))
        return true;
    live_history_advance(&lead->history);
    if (job->node->exiting)
        requests_say_farewell(&lead->requests);
    return false;
}
