/* The slots of one step, or of one evaluation: who has each, and what has come of it. */
#ifndef PSD_CORE_ROUND_H
#define PSD_CORE_ROUND_H

#include "common/job/measures.h"
#include "common/job/plan.h"
#include "common/job/ranking.h"
#include "daemon/core/node.h"
#include "daemon/core/squares.h"

struct round_slot {
    int owner;     /* Or NOBODY. */
    bool orphaned; /* Its owner has gone. */
    bool lacking;  /* Still missing when the round was last overdue. */
    bool scored;   /* It counts: in a step, shard 0 has applied it. */
    bool has_loss;
    int scorer;
    int64_t reviewed_us;
    double loss, metric, means[MEANS_MAX];
    int64_t only_class;
};

struct round {
    struct slice *slices;
    struct round_slot *slots;
    enum work_kind kind;
    enum view view;
    int64_t step;
    bool pinned;
    int slot_count, filled, needed, owned, scored;
    int64_t dealt_us, patience_us, overdue_us;
    struct ranking *ranking; /* Of the `ranked` slots that came with one, or NULL. */
    int ranked;
    int64_t rows;
    struct squares squares; /* Of the gradient, from the shards so far. */
    double norm;            /* Their root: before clipping, and NaN without it. */
};

/* Makes room for so many slots. A round starts out zeroed. */
void round_reset(struct round *round, int slots);
void round_fini(struct round *round);
/* `step_us` is how long a step usually takes, or 0. */
void round_open(struct round *round, const struct config *config, const struct plan *plan,
                enum work_kind kind, enum view view, int64_t step, int64_t step_us);

/* The first non-empty slot without an owner, from `from` on; or slot_count. */
int round_next_unowned(const struct round *round, int from);
void round_give(struct round *round, int slot, int task, int64_t now_us);
void round_disown(struct round *round, int task);
/* The first copy of a slot gives its loss. Ignores a slot that does not exist. */
void round_note_loss(struct round *round, int64_t slot, double loss);
void round_score(struct round *round, int slot, int task);
enum status round_take_score(struct round *round, const struct declaration *model, int task,
                             const struct message *score, struct error *err);
void round_add_squares(struct round *round, const struct squares *part);
struct measures round_measure(struct round *round, const struct declaration *model);

/* Starts the clock, if giving a slot has not. */
void round_expect(struct round *round, int64_t now_us);
/* It is overdue: it gets twice as long again, and nothing is known to be lacking. */
void round_extend(struct round *round, int64_t now_us);
/* Whether the slot should go to somebody else, which `settled` says is about to happen. */
bool round_note_lacking(struct round *round, int slot, bool settled);

#endif
