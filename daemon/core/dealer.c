/* Which worker gets which slot. A slot's gradient is the same whoever computes it, so nothing here
 * can change the result, only how soon it comes:
 *
 *   - A worker that still owes earlier work gets nothing, so a frozen one is passed over.
 *   - A worker several times slower than the median gets a smaller share, often none, and now and
 *     then a second copy of a slot, to see whether it has recovered.
 *   - When a round is overdue, each shard says what it lacks, and idle workers compute it again. */
#include <inttypes.h>

#include "daemon/core/parts.h"

#define SLOW_FACTOR 3
#define SLOW_MARGIN_US (2 * MILLISECOND) /* Less than this is the scheduler's noise. */
#define PACE_SAMPLE_CAP 20               /* Times the median. */
#define PROBE_INTERVAL_MIN_US (100 * MILLISECOND)
#define PATIENCE_MAX_US (60 * SECOND)

bool member_owes(const struct member *member, enum work_kind kind, int64_t step, int slot)
{
    for (size_t i = 0; i < member->owed_count; i++)
        if (assignment_is(&member->owed[i], kind, step, slot))
            return true;
    return false;
}

static bool is_available(const struct server *server, const struct member *member)
{
    return member->stage == MEMBER_READY && server->now_us >= member->eligible_us;
}

/* Orders rounds in time: an evaluation comes before the step that starts from the same values. */
static int64_t sequence(enum work_kind kind, int64_t step)
{
    return step * 4 + (kind == WORK_VALIDATION ? 0 : kind == WORK_TEST ? 1 : 2);
}

/* The worker's share of this round so far, or NOBODY if it still owes earlier work. */
static int load_in(const struct member *member, const struct round *round)
{
    int load = 0;
    for (size_t i = 0; i < member->owed_count; i++) {
        int64_t gap = sequence(member->owed[i].kind, member->owed[i].step) -
                      sequence(round->kind, round->step);
        if (gap < 0)
            return NOBODY;
        load += gap == 0;
    }
    return load;
}

static void send_assignment(struct server *server, const struct round *round, int slot, int task)
{
    struct member *member = &server->lead->members[task];
    if (member->owed_count == 0)
        member->busy_since_us = server->now_us;
    RESERVE(member->owed, member->owed_count, member->owed_capacity);
    member->owed[member->owed_count++] = (struct assignment){round->kind, round->step, slot};
    int64_t staleness = round->kind == WORK_TRAIN ? server->config->sync.max_staleness : 0;
    peer_send(server, member->peer,
              &(struct message){.type = MSG_ASSIGN,
                                .kind = round->kind,
                                .step = round->step,
                                .slot = slot,
                                .epoch = MAX_OF(round->step, 0) / server->plan.epoch_steps,
                                .first = round->slices[slot].first,
                                .rows = round->slices[slot].rows,
                                .view = round->view,
                                .base = MAX_OF(round->step - staleness, 0),
                                .loss = progress_loss(&server->lead->progress)});
}

/* A worker can be lost having reached one shard but not another. */
static void note_shards_apart(struct server *server, const struct round *round, int slot)
{
    const struct shard_seat *shards = server->lead->shards;
    int behind = NOBODY;
    bool any_ahead = false;
    for (int task = 0; task < server->config->cluster.shards; task++) {
        any_ahead =
            any_ahead || (shards[task].version > round->step && shards[task].version != NEVER);
        behind = shards[task].version == round->step ? task : behind;
    }
    if (round->kind == WORK_TRAIN && any_ahead && behind != NOBODY)
        say(server, LEVEL_INFO,
            "psd %d lacks slot %d of step %" PRId64 ", which other shards have closed", behind,
            slot, round->step);
}

static void assign(struct server *server, struct round *round, int slot, int task)
{
    struct round_slot *state = &round->slots[slot];
    bool handed_on = state->owner != NOBODY || state->orphaned;
    server->lead->takeovers += handed_on;
    if (state->orphaned)
        note_shards_apart(server, round, slot);
    round->owned += state->owner == NOBODY;
    state->owner = task;
    state->orphaned = false;
    if (round->dealt_us == NEVER) {
        round->dealt_us = server->now_us;
        round->overdue_us = server->now_us + round->patience_us;
    }
    if (!handed_on || !member_owes(&server->lead->members[task], round->kind, round->step, slot))
        send_assignment(server, round, slot, task);
}

static int next_unowned(const struct round *round, int from)
{
    while (from < round->slot_count &&
           (round->slices[from].rows == 0 || round->slots[from].owner != NOBODY))
        from++;
    return from;
}

static void deal_pinned(struct server *server, struct round *round)
{
    for (int slot = next_unowned(round, 0); slot < round->slot_count;
         slot = next_unowned(round, slot + 1))
        if (is_available(server, &server->lead->members[slot]))
            assign(server, round, slot, slot);
}

static int list_candidates(struct server *server, const struct round *round, bool *any_fast)
{
    struct scheduler *scheduler = &server->lead->scheduler;
    int count = 0;
    *any_fast = false;
    for (int task = 0; task < server->config->cluster.workers; task++) {
        const struct member *member = &server->lead->members[task];
        int load = is_available(server, member) ? load_in(member, round) : NOBODY;
        if (load == NOBODY)
            continue;
        int64_t cost =
            member->slow ? MAX_OF(2, member->pace_us / MAX_OF(scheduler->typical_pace_us, 1)) : 1;
        scheduler->candidates[count++] = (struct candidate){task, load, cost};
        *any_fast = *any_fast || !member->slow;
    }
    return count;
}

/* In lap k a worker takes a slot if it would finish that within k usual slot times. Slots that a
 * step can do without go only to the idle. */
static void deal(struct server *server, struct round *round)
{
    struct scheduler *scheduler = &server->lead->scheduler;
    bool any_fast;
    int count = list_candidates(server, round, &any_fast), slot = next_unowned(round, 0);
    bool spares_are_useful = round->step >= server->barrier->values.version;
    for (int64_t lap = 1;
         any_fast && (round->owned < round->needed || (lap == 1 && spares_are_useful)); lap++) {
        for (struct candidate *it = scheduler->candidates; it < scheduler->candidates + count;
             it++) {
            if (slot == round->slot_count || (lap > 1 && round->owned == round->needed))
                return;
            if ((it->load + 1) * it->cost > lap)
                continue;
            assign(server, round, slot, it->task);
            it->load++;
            slot = next_unowned(round, slot);
        }
    }
    if (round->overdue_us == NEVER) /* Only slow workers are free, and may have to do after all. */
        round->overdue_us = server->now_us + round->patience_us;
}

static void probe_slow_workers(struct server *server, const struct round *round)
{
    for (int task = 0; task < server->config->cluster.workers; task++) {
        struct member *member = &server->lead->members[task];
        if (!member->slow || member->owed_count > 0 || !is_available(server, member) ||
            server->now_us < member->probe_us)
            continue;
        member->probe_us = server->now_us + MAX_OF(PROBE_INTERVAL_MIN_US, 10 * member->pace_us);
        send_assignment(server, round, 0, task);
    }
}

static void deal_round(struct server *server, struct round *round)
{
    if (round->owned == round->filled)
        return;
    if (round->pinned) {
        deal_pinned(server, round);
        return;
    }
    bool fresh = round->owned == 0;
    deal(server, round);
    if (fresh && round->kind == WORK_TRAIN && round->slots[0].owner != NOBODY)
        probe_slow_workers(server, round);
}

/* Gives an overdue slot to the quickest worker that has nothing else to do for this round. */
static void reassign(struct server *server, struct round *round, int slot)
{
    struct round_slot *state = &round->slots[slot];
    if (state->scored || round->slices[slot].rows == 0 || state->reviewed_us == round->overdue_us)
        return;
    state->lacking = true;
    int best = NOBODY;
    const struct member *members = server->lead->members;
    for (int task = 0; task < server->config->cluster.workers && !round->pinned; task++)
        if (task != state->owner && is_available(server, &members[task]) &&
            load_in(&members[task], round) == 0 &&
            (best == NOBODY || members[task].pace_us < members[best].pace_us))
            best = task;
    if (best == NOBODY)
        return;
    state->reviewed_us = round->overdue_us; /* Several shards may lack the same slot. */
    assign(server, round, slot, best);
}

void dealer_lacking(struct server *server, int64_t step, int64_t slot)
{
    struct round *round = scheduler_round(server, step);
    if (round && slot >= 0 && slot < round->slot_count && members_suffice(server))
        reassign(server, round, (int)slot);
}

static void chase(struct server *server, struct round *round)
{
    round->overdue_us = server->now_us + round->patience_us;
    round->patience_us =
        MIN_OF(2 * round->patience_us, MAX_OF(round->patience_us, PATIENCE_MAX_US));
    for (int slot = 0; slot < round->slot_count; slot++) {
        round->slots[slot].lacking = false;
        if (round == &server->lead->scheduler.evaluation)
            reassign(server, round, slot);
    }
    for (int task = 0;
         task < server->config->cluster.shards && round != &server->lead->scheduler.evaluation;
         task++)
        if (server->lead->shards[task].version == round->step)
            order_one(server, task, (struct message){.order = ORDER_QUERY, .step = round->step},
                      NULL);
}

static void watch_start_delays(struct server *server)
{
    struct scheduler *scheduler = &server->lead->scheduler;
    scheduler->next_eligible_us = NEVER;
    for (int task = 0;
         task < server->config->cluster.workers && server->config->sync.start_delay_us > 0;
         task++) {
        const struct member *member = &server->lead->members[task];
        if (member->stage == MEMBER_READY && member->eligible_us > server->now_us)
            scheduler->next_eligible_us = MIN_OF(scheduler->next_eligible_us, member->eligible_us);
    }
}

void dealer_advance(struct server *server)
{
    struct scheduler *scheduler = &server->lead->scheduler;
    struct round *oldest = scheduler_oldest(server);
    if (!oldest || !members_suffice(server))
        return;
    if (scheduler->dirty || server->now_us >= scheduler->next_eligible_us) {
        scheduler->dirty = false;
        watch_start_delays(server);
        if (scheduler->evaluation.open)
            deal_round(server, &scheduler->evaluation);
        for (int64_t step = scheduler->closed; step < scheduler->next_step; step++)
            deal_round(server, scheduler_round(server, step));
    }
    if (server->now_us >= oldest->overdue_us)
        chase(server, oldest);
    wake_by(server, MIN_OF(oldest->overdue_us, scheduler->next_eligible_us));
}

bool dealer_is_starved(struct server *server)
{
    const struct round *oldest = scheduler_oldest(server);
    if (!oldest)
        return false;
    if (server->lead->ready_count == 0 || !members_suffice(server))
        return true;
    return oldest->pinned && oldest->owned < oldest->needed;
}

void dealer_note_pace(struct server *server, int task, int64_t took_us)
{
    struct member *member = &server->lead->members[task];
    int64_t typical_us = server->lead->scheduler.typical_pace_us;
    if (typical_us > 0)
        took_us = MIN_OF(took_us, PACE_SAMPLE_CAP * MAX_OF(typical_us, SLOW_MARGIN_US / 4));
    /* Slow to condemn, and quick to forgive. */
    int64_t smoothing = took_us < member->pace_us && member->slow ? 2 : 8;
    member->pace_us =
        MAX_OF(1, member->pace_us ? member->pace_us + (took_us - member->pace_us) / smoothing
                  : typical_us    ? MIN_OF(took_us, 2 * typical_us)
                                  : took_us);
}

static int ascending(const void *left, const void *right)
{
    int64_t a = *(const int64_t *)left, b = *(const int64_t *)right;
    return (a > b) - (a < b);
}

void dealer_review_paces(struct server *server)
{
    struct scheduler *scheduler = &server->lead->scheduler;
    size_t count = 0;
    for (int task = 0; task < server->config->cluster.workers; task++) {
        const struct member *member = &server->lead->members[task];
        if (member->stage == MEMBER_READY && member->pace_us > 0)
            scheduler->paces[count++] = member->pace_us;
    }
    if (count == 0)
        return;
    qsort(scheduler->paces, count, sizeof *scheduler->paces, ascending);
    int64_t median_us = scheduler->typical_pace_us = scheduler->paces[(count - 1) / 2];
    for (int task = 0; task < server->config->cluster.workers; task++) {
        struct member *member = &server->lead->members[task];
        int64_t factor = member->slow ? SLOW_FACTOR - 1 : SLOW_FACTOR;
        member->slow = member->stage == MEMBER_READY && member->pace_us > factor * median_us &&
                       member->pace_us > median_us + SLOW_MARGIN_US;
    }
}
