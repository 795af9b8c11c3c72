#include "daemon/core/lead/members.h"

#include <inttypes.h>
#include <stdio.h>

/* A worker that hangs up because a follower died may be seen to go before the follower is. */
#define ABORT_GRACE_US (200 * MILLISECOND)

void members_init(struct members *members, struct node *node, const struct model *model)
{
    int regular = node->config->cluster.workers, places = config_max_workers(node->config);
    *members = (struct members){node,    model,  ALLOC(struct member, places),
                                regular, places, .count = regular};
    for (int task = 0; task < places; task++)
        members->all[task].expected_by_us = NEVER;
}

void members_set_stage(struct members *members, int task, enum member_stage stage)
{
    struct member *member = &members->all[task];
    int change = (stage == MEMBER_READY) - (member->stage == MEMBER_READY);
    members->ready_count += change;
    members->ready_extras += task < members->regular ? 0 : change;
    member->stage = stage;
    members->has_news = true;
    /* Only a first arrival counts, or a worker that keeps crashing would put off every deadline. */
    if (stage > member->furthest) {
        member->furthest = stage;
        if (task < members->regular)
            node_note_progress(members->node);
    }
}

/* Lower is better: the index that the process has had, one that is free, one that another is about
 * to take again, and last that of the worker which has been silent for longest. */
static int64_t drawback(const struct members *members, int task, const struct peer *peer)
{
    const struct member *member = &members->all[task];
    if (member->instance == peer->instance)
        return 0;
    if (member->peer)
        return 4 + member->peer->heard_us;
    return member->expected_by_us != NEVER ? 3 : task == peer->task ? 1 : 2;
}

int members_find_place(const struct members *members, const struct peer *peer)
{
    int best = members->regular;
    for (int task = best + 1; task < members->places; task++)
        best = drawback(members, task, peer) < drawback(members, best, peer) ? task : best;
    return best;
}

void members_join(struct members *members, struct peer *peer)
{
    members->count = MAX_OF(members->count, peer->task + 1);
    members->all[peer->task].instance = peer->instance;
    members->all[peer->task].peer = peer;
    members->all[peer->task].expected_by_us = NEVER;
    members_set_stage(members, peer->task, MEMBER_JOINED);
}

static void tell_of_idle_workers(const struct members *members, struct peer *newcomer)
{
    int slots = members->node->slots, used = (int)MIN_OF(slots, members->model->plan.batch_size);
    if (members->ready_count <= used)
        return;
    char text[ERROR_TEXT_MAX];
    snprintf(text, sizeof text,
             "short of work: a step has %d %s%s for %d workers, so some stand idle%s", used,
             used < slots ? "row" : "slot", used == 1 ? "" : "s", members->ready_count,
             used < slots ? "" : "; a new job can have more sync.slots");
    peer_send(newcomer, &(struct message){.type = MSG_NOTE, .text = text});
}

void members_make_ready(struct members *members, int task)
{
    const struct node *node = members->node;
    struct member *member = &members->all[task];
    bool is_extra = task >= members->regular;
    if (member->furthest < MEMBER_READY && !member->peer->trained && !is_extra)
        member->eligible_us = node->now_us + task * node->config->sync.start_delay_us;
    if (member->lost || member->furthest < MEMBER_READY || (is_extra && !member->peer->trained))
        say(node, LEVEL_INFO, "%sworker %d %s over %s", is_extra ? "extra " : "", task,
            member->lost ? "is back" : "joined", member->peer->lends ? "shared memory" : "TCP");
    member->lost = false;
    members_set_stage(members, task, MEMBER_READY);
    if (is_extra)
        tell_of_idle_workers(members, member->peer);
}

void members_leave(struct members *members, int task, bool is_expected_back)
{
    const struct node *node = members->node;
    members->all[task].peer = NULL;
    members->all[task].expected_by_us =
        is_expected_back ? node->now_us + node->config->timeouts.worker_us : NEVER;
    members_set_stage(members, task, MEMBER_ABSENT);
}

void members_lose(struct members *members, int task, const char *why, int64_t step)
{
    const struct node *node = members->node;
    struct member *member = &members->all[task];
    member->expected_by_us = NEVER;
    if (task >= members->regular)
        say(node, LEVEL_INFO, "extra worker %d %s at step %" PRId64, task, why, step);
    if (task >= members->regular || node->done[task] || member->lost)
        return;
    if (!members->started || member->furthest < MEMBER_READY) {
        say(node, LEVEL_INFO, "worker %d %s before it began to train", task, why);
        return;
    }
    member->lost = true;
    enum worker_loss policy = node->config->sync.on_worker_loss;
    if (policy != WORKER_LOSS_ABORT || is_terminating(node)) {
        bool waits =
            policy != WORKER_LOSS_CONTINUE || members->ready_count == 0 ||
            (members->model->declaration && plan_is_pinned(&members->model->plan, SET_TRAIN));
        say(node, LEVEL_WARNING, "worker %d %s at step %" PRId64 "; %s", task, why, step,
            waits ? "waiting for it to come back" : "its slots go to the others");
    } else if (members->abort.status == STATUS_OK) {
        error_record(&members->abort, STATUS_FAILED,
                     "aborted, as sync.on_worker_loss asks: worker %d %s at step %" PRId64, task,
                     why, step);
        members->abort_us = node->now_us + (node->config->cluster.shards > 1 ? ABORT_GRACE_US : 0);
    }
}

void members_tick(struct members *members, int64_t step)
{
    for (int task = 0; task < members->count; task++)
        if (members->node->now_us >= members->all[task].expected_by_us)
            members_lose(members, task, "did not dial again", step);
}

void members_note_news(struct members *members)
{
    members->has_news = true;
}

bool members_take_news(struct members *members)
{
    bool had_news = members->has_news;
    members->has_news = false;
    return had_news;
}

void members_restart(struct members *members, int64_t step)
{
    members->resumed = step > 0;
    if (step == STEP_INIT)
        members->abort.status = STATUS_OK;
}

int members_at_least(const struct members *members, enum member_stage stage)
{
    int count = 0;
    for (int task = 0; task < members->regular; task++)
        count += members->all[task].stage >= stage;
    return count;
}

int members_required(const struct members *members)
{
    int expected = 0;
    for (int task = 0; task < members->regular; task++)
        expected += !members->node->done[task] || members->all[task].peer;
    return MAX_OF(1, MIN_OF(members->node->config->sync.min_workers, expected));
}

bool members_suffice(const struct members *members)
{
    bool tolerant = members->node->config->sync.on_worker_loss == WORKER_LOSS_CONTINUE;
    int regulars_ready = members->ready_count - members->ready_extras;
    if (members->ready_count == 0 || members->abort.status != STATUS_OK)
        return false;
    if (members->started && (tolerant || regulars_ready == members->regular))
        return true;

    bool under_way = members->resumed;
    for (int task = 0; task < members->count; task++) {
        const struct member *member = &members->all[task];
        if (member->lost && !members->node->done[task])
            return false;
        under_way = under_way || (member->peer && member->peer->trained);
    }
    return (under_way && tolerant) || regulars_ready >= members_required(members);
}

bool members_start(struct members *members)
{
    bool suffice = members_suffice(members);
    members->started |= suffice;
    return suffice;
}
