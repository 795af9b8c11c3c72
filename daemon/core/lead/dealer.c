#include "daemon/core/lead/dealer.h"

#include <inttypes.h>
#include <string.h>

#define PROBE_INTERVAL_MIN_US (100 * MILLISECOND)

/* How late a slot must be to go to a worker that loads ahead: a second, and so many usual steps. */
#define LOADER_PATIENCE_STEPS 16

void dealer_init(struct dealer *dealer, struct slots *slots, struct members *members,
                 struct shards *shards, const struct progress *progress)
{
    *dealer =
        (struct dealer){slots->node, slots,    members,
                        shards,      progress, .accounts = ALLOC(struct account, members->places)};
    stragglers_init(&dealer->stragglers, members->places);
}

void dealer_fini(struct dealer *dealer)
{
    for (int task = 0; task < dealer->members->count; task++)
        free(dealer->accounts[task].owed);
    free(dealer->accounts);
    stragglers_fini(&dealer->stragglers);
}

void dealer_note_news(struct dealer *dealer)
{
    dealer->has_news = true;
}

void dealer_set_present(struct dealer *dealer, int task, bool present)
{
    struct slots *slots = dealer->slots;
    stragglers_set_present(&dealer->stragglers, task, present);
    dealer->accounts[task].owed_count = 0;
    for (int64_t step = slots->step; step < slots->next_step; step++)
        round_disown(slots_round(slots, step), task);
    if (slots->is_evaluating)
        round_disown(&slots->evaluation, task);
}

static struct assignment *find_owed(const struct account *account, struct assignment wanted)
{
    for (size_t i = 0; i < account->owed_count; i++) {
        struct assignment *it = &account->owed[i];
        if (it->kind == wanted.kind && it->step == wanted.step && it->slot == wanted.slot)
            return it;
    }
    return NULL;
}

bool dealer_awaits(const struct dealer *dealer, int task, const struct round *round, int slot)
{
    return find_owed(&dealer->accounts[task], (struct assignment){round->kind, round->step, slot});
}

static bool is_available(const struct dealer *dealer, int task)
{
    const struct member *member = &dealer->members->all[task];
    return member->stage == MEMBER_READY && dealer->node->now_us >= member->eligible_us;
}

/* Orders rounds in time: an evaluation comes before the step that starts from the same values. */
static int64_t sequence(enum work_kind kind, int64_t step)
{
    return step * 4 + (kind == WORK_VALIDATION ? 0 : kind == WORK_TEST ? 1 : 2);
}

/* The worker's share of this round so far, or NOBODY if it is away or still owes earlier work. */
static int load_in(const struct dealer *dealer, int task, const struct round *round)
{
    const struct account *account = &dealer->accounts[task];
    int load = is_available(dealer, task) ? 0 : NOBODY;
    for (size_t i = 0; i < account->owed_count && load != NOBODY; i++) {
        int64_t gap = sequence(account->owed[i].kind, account->owed[i].step) -
                      sequence(round->kind, round->step);
        load = gap < 0 ? NOBODY : load + (gap == 0);
    }
    return load;
}

/* `run` counts this slot and those that are sure to follow it at once. */
static void send_assignment(struct dealer *dealer, const struct round *round, int slot, int run,
                            int task)
{
    struct account *account = &dealer->accounts[task];
    if (account->owed_count == 0)
        account->busy_since_us = dealer->node->now_us;
    RESERVE(account->owed, account->owed_count, account->owed_capacity);
    account->owed[account->owed_count++] = (struct assignment){round->kind, round->step, slot};
    int64_t staleness = round->kind == WORK_TRAIN ? dealer->node->config->sync.max_staleness : 0;
    peer_send(dealer->members->all[task].peer,
              &(struct message){.type = MSG_ASSIGN,
                                .kind = round->kind,
                                .step = round->step,
                                .slot = slot,
                                .slots = run,
                                .epoch = model_epoch(dealer->slots->model, MAX_OF(round->step, 0)),
                                .first = round->slices[slot].first,
                                .rows = round->slices[slot].rows,
                                .view = round->view,
                                .base = MAX_OF(round->step - staleness, 0),
                                .loss = progress_loss(dealer->progress)});
}

/* A worker can be lost having reached one shard but not another. */
static void note_shards_apart(const struct dealer *dealer, const struct round *round, int slot)
{
    const struct slots *slots = dealer->slots;
    if (round->kind != WORK_TRAIN || round->step != slots->step || slots_are_level(slots))
        return;
    int behind = 0;
    while (slots->versions[behind] > slots->step)
        behind++;
    say(dealer->node, LEVEL_INFO,
        "psd %d lacks slot %d of step %" PRId64 ", which other shards have closed", behind, slot,
        round->step);
}

/* Gives a worker the slots from `first` up to `end`. One that it owes already is not sent again. */
static void assign(struct dealer *dealer, struct round *round, int first, int end, int task)
{
    bool owes_any = false;
    for (int slot = first; slot < end && !owes_any; slot++)
        owes_any = dealer_awaits(dealer, task, round, slot);
    for (int slot = first; slot < end; slot++) {
        bool orphaned = round->slots[slot].orphaned, overdue = round->slots[slot].owner != NOBODY;
        dealer->orphans_dealt += orphaned;
        dealer->overdue_dealt += overdue;
        if (orphaned)
            note_shards_apart(dealer, round, slot);
        round_give(round, slot, task, dealer->node->now_us);
        if (!(orphaned || overdue) || !owes_any || !dealer_awaits(dealer, task, round, slot))
            send_assignment(dealer, round, slot, owes_any ? 1 : end - slot, task);
    }
}

/* In lap k a worker takes a slot if it would finish that within k usual slot times. Slots that a
 * step can do without go only to the idle. */
static void work_out_shares(struct dealer *dealer, const struct round *round)
{
    int workers = dealer->members->count, owned = round->owned;
    bool any_fast = false, spares_are_useful = round->step >= dealer->slots->versions[0];
    for (int task = 0; task < workers; task++) {
        dealer->accounts[task].load = load_in(dealer, task, round);
        any_fast |= dealer->accounts[task].load != NOBODY && !dealer->stragglers.paces[task].slow;
    }
    for (int64_t lap = 1; any_fast && (owned < round->needed || (lap == 1 && spares_are_useful));
         lap++) {
        for (int task = 0; task < workers && owned < (lap == 1 ? round->filled : round->needed);
             task++) {
            struct account *account = &dealer->accounts[task];
            if (account->load == NOBODY ||
                (account->load + 1) * stragglers_cost(&dealer->stragglers, task) > lap)
                continue;
            account->load++;
            account->due++;
            owned++;
        }
    }
}

static void share_out(struct dealer *dealer, struct round *round)
{
    work_out_shares(dealer, round);
    for (int task = 0, end = 0; task < dealer->members->count; task++) {
        for (int *due = &dealer->accounts[task].due; *due > 0;) {
            int first = end = round_next_unowned(round, end);
            for (; *due > 0 && end < round->slot_count && round_next_unowned(round, end) == end;
                 end++)
                --*due;
            assign(dealer, round, first, end, task);
        }
    }
    round_expect(round, dealer->node->now_us); /* The slow may have to do after all. */
}

static void probe_slow_workers(struct dealer *dealer, const struct round *round)
{
    for (int task = 0; task < dealer->members->count; task++) {
        struct account *account = &dealer->accounts[task];
        const struct pace *pace = &dealer->stragglers.paces[task];
        if (!pace->slow || account->owed_count > 0 || !is_available(dealer, task) ||
            dealer->node->now_us < account->probe_us)
            continue;
        account->probe_us =
            dealer->node->now_us + MAX_OF(PROBE_INTERVAL_MIN_US, 10 * pace->slot_us);
        send_assignment(dealer, round, 0, 1, task);
    }
}

static void deal(struct dealer *dealer, struct round *round)
{
    bool is_fresh = round->owned == 0 && round->kind == WORK_TRAIN;
    if (round->owned == round->filled)
        return;
    if (is_fresh)
        stragglers_review(&dealer->stragglers);
    if (!round->pinned)
        share_out(dealer, round);
    for (int slot = 0; round->pinned && slot < round->slot_count; slot++)
        if (round->slices[slot].rows > 0 && round->slots[slot].owner == NOBODY &&
            is_available(dealer, slot))
            assign(dealer, round, slot, slot + 1, slot);
    if (is_fresh && !round->pinned && round->slots[0].owner != NOBODY)
        probe_slow_workers(dealer, round);
}

/* Gives an overdue slot to the quickest worker that has nothing else to do for this round. The rest
 * of its owner's run is later still, so the idle workers share that. */
static void reassign(struct dealer *dealer, struct round *round, int slot)
{
    const struct pace *paces = dealer->stragglers.paces;
    bool is_long_overdue = dealer->node->now_us - round->dealt_us >=
                           MAX_OF(SECOND, LOADER_PATIENCE_STEPS * dealer->slots->step_us);
    int owner = round->slots[slot].owner, best = NOBODY, idle = 0;
    for (int task = 0; task < dealer->members->count && !round->pinned; task++) {
        if (task == owner || load_in(dealer, task, round) != 0 ||
            (!is_long_overdue && dealer->accounts[task].loads_ahead))
            continue;
        idle++;
        best = best == NOBODY || paces[task].slot_us < paces[best].slot_us ? task : best;
    }
    if (!round_note_lacking(round, slot, best != NOBODY))
        return;
    int run = 1, end = slot + 1;
    while (owner != NOBODY && slot + run < round->slot_count &&
           round->slots[slot + run].owner == owner)
        run++;
    while ((end - slot) * idle < run && round_note_lacking(round, end, true))
        end++;
    assign(dealer, round, slot, end, best);
}

static void chase(struct dealer *dealer, struct round *round)
{
    bool is_step = round != &dealer->slots->evaluation;
    round_extend(round, dealer->node->now_us);
    for (int slot = 0; !is_step && slot < round->slot_count; slot++)
        reassign(dealer, round, slot);
    for (int task = 0; is_step && task < dealer->shards->count; task++)
        if (dealer->slots->versions[task] == round->step)
            shards_order(dealer->shards, task,
                         (struct message){.order = ORDER_QUERY, .step = round->step}, NULL);
}

static void watch_start_delays(struct dealer *dealer)
{
    const struct members *members = dealer->members;
    dealer->next_eligible_us = NEVER;
    for (int task = 0; task < members->count && dealer->node->config->sync.start_delay_us; task++)
        if (members->all[task].stage == MEMBER_READY && !is_available(dealer, task))
            dealer->next_eligible_us =
                MIN_OF(dealer->next_eligible_us, members->all[task].eligible_us);
}

void dealer_advance(struct dealer *dealer)
{
    struct slots *slots = dealer->slots;
    struct round *oldest = slots_oldest(slots);
    if (!oldest || !members_start(dealer->members))
        return;
    if (dealer->has_news || dealer->node->now_us >= dealer->next_eligible_us) {
        dealer->has_news = false;
        watch_start_delays(dealer);
        if (slots->is_evaluating)
            deal(dealer, &slots->evaluation);
        for (int64_t step = slots->step; step < slots->next_step; step++)
            deal(dealer, slots_round(slots, step));
    }
    if (dealer->node->now_us >= oldest->overdue_us)
        chase(dealer, oldest);
    node_time_has_come(dealer->node, MIN_OF(oldest->overdue_us, dealer->next_eligible_us));
}

bool dealer_is_starved(const struct dealer *dealer)
{
    const struct round *oldest = slots_oldest(dealer->slots);
    for (int slot = 0; oldest && oldest->pinned && slot < oldest->slot_count; slot++)
        if (oldest->slices[slot].rows > 0 && oldest->slots[slot].owner == NOBODY &&
            !is_available(dealer, slot))
            return true;
    return oldest && !members_suffice(dealer->members);
}

/* Returns whether the worker owed it. */
static bool settle(struct dealer *dealer, int task, struct assignment answered, bool computed)
{
    struct account *account = &dealer->accounts[task];
    struct assignment *owed = find_owed(account, answered);
    int64_t now_us = dealer->node->now_us;
    if (!owed)
        return false;
    memmove(owed, owed + 1, (size_t)(account->owed + --account->owed_count - owed) * sizeof *owed);
    if (account->loads_ahead) /* Its pace says nothing, so it counts as new. */
        stragglers_set_present(&dealer->stragglers, task, true);
    else if (answered.kind == WORK_TRAIN)
        stragglers_note(&dealer->stragglers, task, now_us - account->busy_since_us);
    /* The barrier's wait since the answer before this one was a wait for this worker. */
    if (computed && slots_round(dealer->slots, answered.step)) {
        account->waited_us += now_us - MAX_OF(dealer->last_answer_us, account->busy_since_us);
        dealer->last_answer_us = now_us;
    }
    account->slots_done += computed && answered.kind == WORK_TRAIN;
    account->busy_since_us = now_us;
    return dealer->has_news = true;
}

/* A worker that holds part of a sum still owes that sum's last slot, so it never counts as idle. */
static void hear_gradient(struct dealer *dealer, int task, const struct message *message)
{
    struct round *round = slots_round(dealer->slots, message->step);
    int64_t slot = MIN_OF(message->slot, CONFIG_SLOTS_MAX) +
                   MIN_OF(MAX_OF(message->slots, 1), CONFIG_SLOTS_MAX) - 1;
    enum work_kind kind = message->step == STEP_INIT ? WORK_INIT : WORK_TRAIN;
    dealer->accounts[task].loads_ahead = message->loads_ahead;
    settle(dealer, task, (struct assignment){kind, message->step, slot}, true);
    if (round)
        round_note_loss(round, slot, message->loss);
}

static void count_verdict(struct dealer *dealer, int task, enum verdict verdict)
{
    dealer->verdicts[verdict]++;
    dealer->accounts[task].verdicts[verdict]++;
}

void dealer_count_applied(struct dealer *dealer, const struct round *round)
{
    for (int slot = 0; slot < round->slot_count; slot++)
        if (round->slots[slot].scored)
            count_verdict(dealer, round->slots[slot].scorer, VERDICT_APPLIED);
}

enum status dealer_hear(struct dealer *dealer, int task, const struct message *message,
                        struct error *err)
{
    struct slots *slots = dealer->slots;
    struct round *round = slots_round(slots, message->step), *evaluation = &slots->evaluation;
    struct assignment about = {(enum work_kind)message->kind, message->step, message->slot};
    switch (message->type) {
    case MSG_PUSH:
        if (message->step >= slots->next_step && dealer->members->all[task].peer->welcomed)
            return error_set(err, STATUS_INVALID,
                             "a push for step %" PRId64 ", which has not been handed out",
                             message->step);
        if (message->offset == 0) /* Its last chunk, which answers its last slot. */
            hear_gradient(dealer, task, message);
        break;
    case MSG_HELD:
        hear_gradient(dealer, task, message);
        break;
    case MSG_SCORE:
        if (about.kind != WORK_VALIDATION && about.kind != WORK_TEST)
            return error_set(err, STATUS_INVALID, "a score for work that is not an evaluation");
        if (settle(dealer, task, about, true) && slots->is_evaluating &&
            evaluation->kind == about.kind && evaluation->step == about.step) {
            node_note_progress(dealer->node);
            return round_take_score(evaluation, slots->model->declaration, task, message, err);
        }
        break;
    case MSG_SKIP:
        settle(dealer, task, about, false);
        break;
    case MSG_ACK:
        if (message->verdict != VERDICT_APPLIED) {
            count_verdict(dealer, (int)message->task, (enum verdict)message->verdict);
        } else if (round) {
            round_score(round, (int)about.slot, (int)message->task);
            dealer->max_staleness = MAX_OF(dealer->max_staleness, message->step - message->base);
        }
        break;
    default:
        if (round && about.slot >= 0 && about.slot < round->slot_count &&
            members_suffice(dealer->members))
            reassign(dealer, round, (int)about.slot);
    }
    return STATUS_OK;
}

int64_t dealer_takeovers(const struct dealer *dealer)
{
    return dealer->orphans_dealt + dealer->overdue_dealt;
}

json_t *dealer_result(const struct dealer *dealer, int64_t rollbacks)
{
    json_t *slots = json_array();
    for (int task = 0; task < dealer->members->count; task++)
        json_array_append_new(slots, json_integer(dealer->accounts[task].slots_done));
    return json_pack("{so so sI sI sI}", "pushes", json_pushes(dealer->verdicts), "slots", slots,
                     "takeovers", (json_int_t)dealer_takeovers(dealer), "recoveries",
                     (json_int_t)rollbacks, "max_staleness", (json_int_t)dealer->max_staleness);
}
