/* The rounds that are open, and what each worker owes. A step's round stays open until every shard
 * has closed the step, so a slot that reached the lead but not another shard can still be dealt
 * again. dealer.c decides who gets what. */
#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "daemon/core/parts.h"

/* How far a sync job may run ahead of the slowest shard's report. */
#define SYNC_DEPTH 4
#define FIRST_PATIENCE_US (2 * SECOND)
#define PATIENCE_MIN_US (10 * MILLISECOND)

static void round_init(struct round *round, int slots)
{
    round->slices = ALLOC(struct slice, slots);
    round->slots = ALLOC(struct round_slot, slots);
}

static void round_fini(struct round *round)
{
    free(round->slices);
    free(round->slots);
}

void scheduler_init(struct server *server)
{
    const struct config *config = server->config;
    struct scheduler *scheduler = &server->lead->scheduler;
    scheduler->depth = config->sync.async ? config->sync.max_staleness + 1 : SYNC_DEPTH;
    scheduler->steps = ALLOC(struct round, scheduler->depth);
    for (int i = 0; i < scheduler->depth; i++)
        round_init(&scheduler->steps[i], config->sync.async ? 1 : config->sync.slots);
    round_init(&scheduler->evaluation, MAX_OF(config->sync.slots, config->cluster.workers));
    scheduler->candidates = ALLOC(struct candidate, config->cluster.workers);
    scheduler->paces = ALLOC(int64_t, config->cluster.workers);
}

void scheduler_fini(struct server *server)
{
    struct scheduler *scheduler = &server->lead->scheduler;
    for (int i = 0; i < scheduler->depth; i++)
        round_fini(&scheduler->steps[i]);
    round_fini(&scheduler->evaluation);
    free(scheduler->steps);
    free(scheduler->candidates);
    free(scheduler->paces);
}

void scheduler_reset(struct server *server, int64_t step)
{
    struct scheduler *scheduler = &server->lead->scheduler;
    int shards = server->config->cluster.shards;
    scheduler->next_step = scheduler->closed = step;
    scheduler->evaluation.open = false;
    scheduler->dirty = true;
    for (int task = 0; task < shards; task++) {
        bool idle =
            server->barrier && layout_range(server->declaration->total, task, shards).count == 0;
        server->lead->shards[task].version = idle ? NEVER : step;
    }
}

struct round *scheduler_round(struct server *server, int64_t step)
{
    struct scheduler *scheduler = &server->lead->scheduler;
    if (step < scheduler->closed || step >= scheduler->next_step)
        return NULL;
    return &scheduler->steps[(step - STEP_INIT) % scheduler->depth];
}

struct round *scheduler_oldest(struct server *server)
{
    struct scheduler *scheduler = &server->lead->scheduler;
    return scheduler->evaluation.open ? &scheduler->evaluation
                                      : scheduler_round(server, scheduler->closed);
}

bool scheduler_has_room(const struct server *server)
{
    const struct scheduler *scheduler = &server->lead->scheduler;
    if (scheduler->next_step - scheduler->closed >=
        (scheduler->closed == STEP_INIT ? 1 : scheduler->depth))
        return false;
    return server->config->sync.async || scheduler->next_step == server->barrier->values.version;
}

static void open_round(struct server *server, struct round *round, enum work_kind kind,
                       int64_t step)
{
    struct scheduler *scheduler = &server->lead->scheduler;
    enum data_set set = data_set_of(kind);
    *round = (struct round){.open = true,
                            .kind = kind,
                            .step = step,
                            .slices = round->slices,
                            .slots = round->slots,
                            .slot_count = 1,
                            .dealt_us = NEVER,
                            .overdue_us = NEVER,
                            .patience_us = FIRST_PATIENCE_US};
    round->slices[0] = (struct slice){0, 1};
    if (kind != WORK_INIT) {
        round->pinned = plan_is_pinned(&server->plan, set);
        round->slot_count = plan_slots(&server->plan, set);
        plan_slices(&server->plan, set, step, round->slices);
    }
    int64_t rows = 0;
    for (int slot = 0; slot < round->slot_count; slot++) {
        round->slots[slot] = (struct round_slot){.owner = NOBODY};
        round->filled += round->slices[slot].rows > 0;
        rows += round->slices[slot].rows;
    }
    round->needed =
        MAX_OF(1, round->filled - (kind == WORK_TRAIN ? server->config->sync.backup_workers : 0));
    if (scheduler->typical_step_us > 0 && kind != WORK_INIT) {
        double batches = MAX_OF(1.0, (double)rows / (double)server->plan.batch_size);
        double usual_us = MIN_OF((double)scheduler->typical_step_us * batches, (double)NEVER / 16);
        round->patience_us = MAX_OF(PATIENCE_MIN_US, 4 * (int64_t)usual_us);
    }
    scheduler->dirty = true;
}

void scheduler_open_step(struct server *server)
{
    int64_t step = server->lead->scheduler.next_step++;
    open_round(server, scheduler_round(server, step), step == STEP_INIT ? WORK_INIT : WORK_TRAIN,
               step);
    dealer_review_paces(server);
}

void scheduler_open_evaluation(struct server *server, enum work_kind kind, enum view view)
{
    struct scheduler *scheduler = &server->lead->scheduler;
    open_round(server, &scheduler->evaluation, kind, scheduler->closed);
    /* Uncompressed, the values that workers train on are exact, and they may have them already. */
    scheduler->evaluation.view =
        view == VIEW_EXACT && !server->config->cluster.bf16 ? VIEW_TRAINING : view;
}

/* A step that was held up counts for little, so that one freeze does not teach patience. */
static void note_duration(struct scheduler *scheduler, int64_t took_us)
{
    int64_t typical_us = scheduler->typical_step_us;
    scheduler->typical_step_us =
        typical_us ? typical_us + (MIN_OF(took_us, 3 * typical_us + 8) - typical_us) / 8
                   : MAX_OF(took_us, 1);
}

void scheduler_note_version(struct server *server, int shard, int64_t version)
{
    struct lead *lead = server->lead;
    struct scheduler *scheduler = &lead->scheduler;
    lead->shards[shard].version = MAX_OF(lead->shards[shard].version, version);
    int64_t lowest = NEVER;
    for (int task = 0; task < server->config->cluster.shards; task++)
        lowest = MIN_OF(lowest, lead->shards[task].version);
    for (; scheduler->closed < lowest; scheduler->closed++) {
        const struct round *round = scheduler_round(server, scheduler->closed);
        if (round->kind == WORK_TRAIN && round->dealt_us != NEVER)
            note_duration(scheduler, server->now_us - round->dealt_us);
    }
}

void scheduler_answered(struct server *server, int task, struct assignment answered, bool computed)
{
    struct scheduler *scheduler = &server->lead->scheduler;
    struct member *member = &server->lead->members[task];
    size_t at = 0;
    while (at < member->owed_count &&
           !assignment_is(&member->owed[at], answered.kind, answered.step, answered.slot))
        at++;
    if (at == member->owed_count)
        return;
    memmove(member->owed + at, member->owed + at + 1,
            (--member->owed_count - at) * sizeof *member->owed);
    if (answered.kind == WORK_TRAIN)
        dealer_note_pace(server, task, server->now_us - member->busy_since_us);
    /* The barrier's wait since the answer before this one was a wait for this worker. */
    if (computed && scheduler_round(server, answered.step)) {
        member->waited_us +=
            server->now_us - MAX_OF(scheduler->last_answer_us, member->busy_since_us);
        scheduler->last_answer_us = server->now_us;
    }
    member->slots_done += computed && answered.kind == WORK_TRAIN;
    member->busy_since_us = server->now_us;
    scheduler->dirty = true;
}

static void disown(struct server *server, struct round *round, int task)
{
    for (int slot = 0; slot < round->slot_count; slot++) {
        if (round->slots[slot].owner != task || round->slots[slot].scored)
            continue;
        round->slots[slot].owner = NOBODY;
        round->slots[slot].orphaned = true;
        round->owned--;
        server->lead->scheduler.dirty = true;
    }
}

/* Even a slot that it pushed to the lead may not have reached the other shards. */
void scheduler_release(struct server *server, int task)
{
    struct scheduler *scheduler = &server->lead->scheduler;
    server->lead->members[task].owed_count = 0;
    for (int64_t step = scheduler->closed; step < scheduler->next_step; step++)
        disown(server, scheduler_round(server, step), task);
    if (scheduler->evaluation.open)
        disown(server, &scheduler->evaluation, task);
}

static struct assignment assignment_in(const struct message *message)
{
    bool in_range = message->slot >= 0 && message->slot < CONFIG_SLOTS_MAX;
    return (struct assignment){(enum work_kind)message->kind, message->step,
                               in_range ? (int)message->slot : NOBODY};
}

enum status on_skip(struct server *server, struct peer *peer, const struct message *message,
                    struct error *err)
{
    (void)err;
    scheduler_answered(server, peer->task, assignment_in(message), false);
    return STATUS_OK;
}

enum status on_score(struct server *server, struct peer *peer, const struct message *message,
                     struct error *err)
{
    struct round *round = &server->lead->scheduler.evaluation;
    struct assignment answered = assignment_in(message);
    if (answered.kind != WORK_VALIDATION && answered.kind != WORK_TEST)
        return error_set(err, STATUS_INVALID, "a score for work that is not an evaluation");
    if (!member_owes(&server->lead->members[peer->task], answered.kind, answered.step,
                     answered.slot))
        return STATUS_OK;
    scheduler_answered(server, peer->task, answered, true);
    if (!round->open || round->kind != answered.kind || round->step != answered.step ||
        round->slots[answered.slot].scored)
        return STATUS_OK;
    struct round_slot *slot = &round->slots[answered.slot];
    round->owned += slot->owner == NOBODY;
    *slot = (struct round_slot){
        .owner = peer->task, .scored = true, .loss = message->loss, .metric = message->metric};
    round->scored++;
    note_progress(server);
    return STATUS_OK;
}

bool scheduler_take_score(struct server *server, struct score *out)
{
    struct round *round = &server->lead->scheduler.evaluation;
    if (!round->open || round->scored < round->filled)
        return false;
    double loss = 0, metric = 0, rows = 0;
    for (int slot = 0; slot < round->slot_count; slot++) {
        double weight = (double)round->slices[slot].rows;
        loss += weight * round->slots[slot].loss;
        metric += weight * round->slots[slot].metric;
        rows += weight;
    }
    enum metric kind = server->declaration->metric;
    *out = (struct score){true, loss / rows,
                          kind == METRIC_NONE   ? NAN
                          : kind == METRIC_RMSE ? sqrt(metric / rows)
                                                : metric / rows};
    round->open = false;
    return true;
}
