/* The job's step, and the rounds that are open. A step's round stays open until every shard has
 * closed the step, so a slot that reached one shard but not another can be handed out again. */
#ifndef PSD_CORE_SLOTS_H
#define PSD_CORE_SLOTS_H

#include "daemon/core/documents.h"
#include "daemon/core/lead/round.h"

struct slots {
    struct node *node;
    const struct model *model;
    int64_t step;      /* The job's: every shard has closed the steps before it. */
    int64_t next_step; /* The steps from `step` up to this one are open. */
    int64_t *versions; /* By shard; NEVER for one that holds no values. */
    struct round *ring, evaluation;
    int depth;
    bool is_evaluating;
    int64_t step_us; /* How long a step usually takes. */
};

void slots_init(struct slots *slots, struct node *node, const struct model *model);
void slots_fini(struct slots *slots);
/* A generation begins at `step`. */
void slots_restart(struct slots *slots, int64_t step);
/* Forgets the open rounds, or only the evaluation. */
void slots_abandon(struct slots *slots, bool steps_too);

/* Both give NULL if there is no such round. */
struct round *slots_round(const struct slots *slots, int64_t step);
struct round *slots_oldest(const struct slots *slots);

/* No step is open. */
bool slots_are_at_rest(const struct slots *slots);
/* No shard is known to be past the job's step. */
bool slots_are_level(const struct slots *slots);
bool slots_have_room(const struct slots *slots);

void slots_open_step(struct slots *slots);
void slots_open_evaluation(struct slots *slots, enum work_kind kind, enum view view);
void slots_note_closed(struct slots *slots, int shard, int64_t step);
/* Moves the job's step on if it can, and then returns the round that has ended. */
const struct round *slots_end_step(struct slots *slots);
/* Ends the evaluation if all its slots are in. */
bool slots_take_score(struct slots *slots, struct measures *out);

#endif
