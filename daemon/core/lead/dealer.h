/* Which worker gets which slot, and what each owes. A slot's gradient is the same whoever computes
 * it, so nothing here can change the result, only how soon it comes:
 *
 *   - A worker's share is a run of slots, so that it can add them up.
 *   - A worker that still owes earlier work gets nothing, so a frozen one is passed over.
 *   - A worker several times slower than the median gets a smaller share, often none, and now and
 *     then a second copy of a slot, to see whether it has recovered.
 *   - When a round is overdue, each shard says what it lacks, and idle workers compute it again.
 *   - A worker that loads its usual slots ahead is quick or slow as its loader happens to be, and
 *     slow at any other slot. So it keeps its share, and gets another's slot only after a while. */
#ifndef PSD_CORE_DEALER_H
#define PSD_CORE_DEALER_H

#include "daemon/core/lead/members.h"
#include "daemon/core/lead/progress.h"
#include "daemon/core/lead/shards.h"
#include "daemon/core/lead/slots.h"
#include "daemon/core/lead/stragglers.h"

struct assignment {
    enum work_kind kind;
    int64_t step, slot;
};

/* One worker's. */
struct account {
    struct assignment *owed; /* Unanswered, oldest first. */
    size_t owed_count, owed_capacity;
    int load; /* While a round is dealt: its share so far, or NOBODY if it can have none. */
    int due;  /* The part of that which it has yet to be given. */
    bool loads_ahead;
    int64_t busy_since_us, probe_us;
    int64_t slots_done, verdicts[VERDICT_COUNT], waited_us;
};

struct dealer {
    struct node *node;
    struct slots *slots;
    struct members *members;
    struct shards *shards;
    const struct progress *progress;
    struct account *accounts;
    struct stragglers stragglers;
    bool has_news; /* Something has changed that could let a slot be dealt. */
    int64_t last_answer_us, next_eligible_us;
    int64_t orphans_dealt, overdue_dealt; /* Takeovers, after a worker's loss and without one. */
    int64_t verdicts[VERDICT_COUNT], max_staleness;
};

void dealer_init(struct dealer *dealer, struct slots *slots, struct members *members,
                 struct shards *shards, const struct progress *progress);
void dealer_fini(struct dealer *dealer);
void dealer_note_news(struct dealer *dealer);
/* A worker has become ready, or has left and its slots are free. */
void dealer_set_present(struct dealer *dealer, int task, bool present);
void dealer_advance(struct dealer *dealer);

/* Takes a worker's push, held, score or skip, or a shard's ack or lacks. */
enum status dealer_hear(struct dealer *dealer, int task, const struct message *message,
                        struct error *err);

/* A gradient counts as applied once every shard has closed its step. */
void dealer_count_applied(struct dealer *dealer, const struct round *round);
int64_t dealer_takeovers(const struct dealer *dealer);
/* The result's "cluster". */
json_t *dealer_result(const struct dealer *dealer, int64_t rollbacks);
bool dealer_awaits(const struct dealer *dealer, int task, const struct round *round, int slot);
/* A round is open, and the workers that it needs are not there. */
bool dealer_is_starved(const struct dealer *dealer);

#endif
