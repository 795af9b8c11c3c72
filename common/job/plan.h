/* How a job's rows are cut into steps and slots. Every shard works this out alike from the settings
 * and the declaration, so none needs to be told whose gradients to expect. */
#ifndef PSD_JOB_PLAN_H
#define PSD_JOB_PLAN_H

#include "common/config/config.h"
#include "common/job/declaration.h"

struct plan {
    const struct row_counts *rows; /* Borrowed, indexed by enum data_set. */
    int64_t batch_size, epoch_steps, steps;
    int64_t trained; /* As in the declaration. */
    int train_slots, evaluation_slots;
    bool takes_sums; /* A worker may push several slots as one node of the tree. */
};

/* A run of positions: in the epoch's order for training, in the set itself for evaluation. */
struct slice {
    int64_t first, rows;
};

/* Whether that model can be trained under these settings. */
enum status plan_check(const struct config *config, const struct declaration *declaration,
                       struct error *err);

void plan_init(struct plan *plan, const struct config *config,
               const struct declaration *declaration);

/* In place of sync.slots, for a job that keeps those that it was stored with. */
void plan_set_slots(struct plan *plan, const struct config *config, int slots);
/* Whether some of the workers that may come would get no slot. If so, `why` says that. */
bool plan_lacks_slots(const struct config *config, int slots, struct error *why);

/* Counts an unfinished last one. */
int64_t plan_epochs(const struct plan *plan);

/* Whether slot i belongs to worker i, who alone has its rows. */
bool plan_is_pinned(const struct plan *plan, enum data_set set);

int plan_slots(const struct plan *plan, enum data_set set);

/* Unless the data is split: how many of a step's slots, the first, have rows. */
int plan_filled(const struct plan *plan, int64_t step);
/* The rows in a step's batch. */
int64_t plan_batch_rows(const struct plan *plan, int64_t step);

/* Fills in plan_slots() slices. `step` matters only for training. */
void plan_slices(const struct plan *plan, enum data_set set, int64_t step, struct slice *out);

#endif
