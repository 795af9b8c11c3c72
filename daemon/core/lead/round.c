#include "daemon/core/lead/round.h"

#include <math.h>
#include <string.h>

#define FIRST_PATIENCE_US (2 * SECOND)
#define PATIENCE_MIN_US (10 * MILLISECOND)
#define PATIENCE_MAX_US (60 * SECOND)

void round_reset(struct round *round, int slots)
{
    round_fini(round);
    *round = (struct round){.slices = ALLOC(struct slice, slots),
                            .slots = ALLOC(struct round_slot, slots)};
}

void round_fini(struct round *round)
{
    free(round->slices);
    free(round->slots);
    ranking_free(round->ranking);
}

void round_open(struct round *round, const struct config *config, const struct plan *plan,
                enum work_kind kind, enum view view, int64_t step, int64_t step_us)
{
    enum data_set set = data_set_of(kind);
    ranking_free(round->ranking);
    *round = (struct round){round->slices,
                            round->slots,
                            kind,
                            view,
                            step,
                            .slot_count = 1,
                            .dealt_us = NEVER,
                            .patience_us = FIRST_PATIENCE_US,
                            .overdue_us = NEVER,
                            .norm = NAN};
    round->slices[0] = (struct slice){0, 1};
    if (kind != WORK_INIT) {
        round->pinned = plan_is_pinned(plan, set);
        round->slot_count = plan_slots(plan, set);
        plan_slices(plan, set, step, round->slices);
    }
    for (int slot = 0; slot < round->slot_count; slot++) {
        round->slots[slot] = (struct round_slot){.owner = NOBODY};
        round->filled += round->slices[slot].rows > 0;
        round->rows += round->slices[slot].rows;
    }
    round->needed =
        MAX_OF(1, round->filled - (kind == WORK_TRAIN ? config->sync.backup_workers : 0));
    if (step_us > 0 && kind != WORK_INIT) {
        double batches = MAX_OF(1.0, (double)round->rows / (double)plan->batch_size);
        double usual_us = MIN_OF((double)step_us * batches, (double)NEVER / 16);
        round->patience_us = MAX_OF(PATIENCE_MIN_US, 4 * (int64_t)usual_us);
    }
}

int round_next_unowned(const struct round *round, int from)
{
    while (from < round->slot_count &&
           (round->slices[from].rows == 0 || round->slots[from].owner != NOBODY))
        from++;
    return from;
}

void round_give(struct round *round, int slot, int task, int64_t now_us)
{
    round->owned += round->slots[slot].owner == NOBODY;
    round->slots[slot].owner = task;
    round->slots[slot].orphaned = false;
    if (round->dealt_us == NEVER) {
        round->dealt_us = now_us;
        round->overdue_us = now_us + round->patience_us;
    }
}

/* A gradient that shard 0 has applied may not have reached the other shards. */
void round_disown(struct round *round, int task)
{
    for (struct round_slot *it = round->slots; it < round->slots + round->slot_count; it++) {
        if (it->owner != task || (it->scored && round->kind != WORK_TRAIN))
            continue;
        it->owner = NOBODY;
        it->orphaned = true;
        round->owned--;
    }
}

void round_note_loss(struct round *round, int64_t slot, double loss)
{
    if (slot < 0 || slot >= round->slot_count || round->slots[slot].has_loss)
        return;
    round->slots[slot].has_loss = true;
    round->slots[slot].loss = loss;
}

void round_score(struct round *round, int slot, int task)
{
    struct round_slot *it = &round->slots[slot];
    if (it->scored)
        return;
    it->scored = true;
    it->scorer = task;
    round->scored++;
}

enum status round_take_score(struct round *round, const struct declaration *model, int task,
                             const struct message *score, struct error *err)
{
    struct round_slot *it = &round->slots[score->slot];
    if (it->scored)
        return STATUS_OK;
    size_t means_size = (size_t)model->means.count * sizeof *it->means;
    if ((size_t)score->size < means_size)
        return error_set(err, STATUS_INVALID, "a score lacks the means that were declared");
    if (means_size > 0)
        memcpy(it->means, score->payload, means_size);
    if ((size_t)score->size > means_size) {
        if (!round->ranking)
            round->ranking = must(ranking_new(round->rows));
        if (ranking_merge(round->ranking, (const char *)score->payload + means_size,
                          (size_t)score->size - means_size, round->slices[score->slot].rows,
                          err) != STATUS_OK)
            return err->status;
        round->ranked++;
    }
    round_note_loss(round, score->slot, score->loss);
    round_score(round, (int)score->slot, task);
    round->owned += it->owner == NOBODY;
    it->owner = task;
    it->lacking = false;
    it->metric = score->metric;
    it->only_class = score->only_class;
    return STATUS_OK;
}

void round_add_squares(struct round *round, const struct squares *part)
{
    squares_merge(&round->squares, part);
    round->norm = squares_root(&round->squares);
}

struct measures round_measure(struct round *round, const struct declaration *model)
{
    double loss = 0, sum = 0, rows = (double)round->rows;
    enum metric metric = model->metric;
    double means[MEANS_MAX] = {0};
    int64_t lowest_class = INT64_MAX, highest_class = 0;
    for (int slot = 0; slot < round->slot_count; slot++) {
        const struct round_slot *it = &round->slots[slot];
        if (!it->scored)
            continue;
        loss += (double)round->slices[slot].rows * it->loss;
        sum += (double)round->slices[slot].rows * it->metric;
        for (int i = 0; i < model->means.count; i++)
            means[i] += (double)round->slices[slot].rows * it->means[i];
        lowest_class = MIN_OF(lowest_class, it->only_class);
        highest_class = MAX_OF(highest_class, it->only_class);
    }
    struct measures measures = {.loss = loss / rows,
                                .metric = metric == METRIC_NONE   ? NAN
                                          : metric == METRIC_RMSE ? sqrt(sum / rows)
                                                                  : sum / rows,
                                .auc = round->ranked == round->filled ? ranking_auc(round->ranking)
                                                                      : NAN,
                                .is_ranked = round->ranked > 0,
                                .one_class = lowest_class > 0 && lowest_class == highest_class,
                                .mean_count = model->means.count};
    for (int i = 0; i < model->means.count; i++)
        measures.means[i] = means[i] / rows;
    return measures;
}

void round_expect(struct round *round, int64_t now_us)
{
    if (round->overdue_us == NEVER)
        round->overdue_us = now_us + round->patience_us;
}

void round_extend(struct round *round, int64_t now_us)
{
    round->overdue_us = now_us + round->patience_us;
    round->patience_us =
        MIN_OF(2 * round->patience_us, MAX_OF(round->patience_us, PATIENCE_MAX_US));
    for (int slot = 0; slot < round->slot_count; slot++)
        round->slots[slot].lacking = false;
}

/* Several shards may lack the same slot, which is handed on once for each time it is overdue. */
bool round_note_lacking(struct round *round, int slot, bool settled)
{
    struct round_slot *it = &round->slots[slot];
    if ((it->scored && round->kind != WORK_TRAIN) || round->slices[slot].rows == 0 ||
        it->reviewed_us == round->overdue_us)
        return false;
    it->lacking = true;
    it->reviewed_us = settled ? round->overdue_us : it->reviewed_us;
    return settled;
}
