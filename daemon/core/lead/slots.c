#include "daemon/core/lead/slots.h"

#include <assert.h>

/* How far a sync job may run ahead of the slowest shard's report. */
#define SYNC_DEPTH 4

void slots_init(struct slots *slots, struct node *node, const struct model *model)
{
    const struct config *config = node->config;
    *slots =
        (struct slots){node,
                       model,
                       STEP_INIT,
                       STEP_INIT,
                       ALLOC(int64_t, config->cluster.shards),
                       .depth = config->sync.async ? config->sync.max_staleness + 1 : SYNC_DEPTH};
    slots->ring = ALLOC(struct round, slots->depth);
}

void slots_fini(struct slots *slots)
{
    for (int i = 0; i < slots->depth; i++)
        round_fini(&slots->ring[i]);
    round_fini(&slots->evaluation);
    free(slots->ring);
    free(slots->versions);
}

void slots_restart(struct slots *slots, int64_t step)
{
    const struct config *config = slots->node->config;
    for (int i = 0; i < slots->depth; i++)
        round_reset(&slots->ring[i], slots->model->plan.train_slots);
    round_reset(&slots->evaluation, MAX_OF(slots->node->slots, config->cluster.workers));
    slots->step = step;
    slots_abandon(slots, true);
    for (int shard = 0; shard < config->cluster.shards; shard++)
        slots->versions[shard] =
            model_range(slots->model, slots->node, shard).chunks ? step : NEVER;
}

void slots_abandon(struct slots *slots, bool steps_too)
{
    slots->is_evaluating = false;
    slots->next_step = steps_too ? slots->step : slots->next_step;
}

struct round *slots_round(const struct slots *slots, int64_t step)
{
    bool is_open = step >= slots->step && step < slots->next_step;
    return is_open ? &slots->ring[(step - STEP_INIT) % slots->depth] : NULL;
}

struct round *slots_oldest(const struct slots *slots)
{
    return slots->is_evaluating ? (struct round *)&slots->evaluation
                                : slots_round(slots, slots->step);
}

bool slots_are_at_rest(const struct slots *slots)
{
    return slots->step == slots->next_step;
}

bool slots_are_level(const struct slots *slots)
{
    for (int shard = 0; shard < slots->node->config->cluster.shards; shard++)
        if (slots->versions[shard] > slots->step && slots->versions[shard] != NEVER)
            return false;
    return true;
}

/* A sync step opens as soon as shard 0 has closed the one before, which saves a round trip. */
bool slots_have_room(const struct slots *slots)
{
    return slots->next_step - slots->step < (slots->step == STEP_INIT ? 1 : slots->depth) &&
           (slots->node->config->sync.async || slots->next_step == slots->versions[0]);
}

void slots_open_step(struct slots *slots)
{
    assert(!slots->is_evaluating);
    int64_t step = slots->next_step++;
    round_open(slots_round(slots, step), slots->node->config, &slots->model->plan,
               step == STEP_INIT ? WORK_INIT : WORK_TRAIN, VIEW_TRAINING, step, slots->step_us);
}

void slots_open_evaluation(struct slots *slots, enum work_kind kind, enum view view)
{
    const struct config *config = slots->node->config;
    assert(slots_are_at_rest(slots) && !slots->is_evaluating);
    slots->is_evaluating = true;
    /* Uncompressed, the values that workers train on are exact, and they may have them already. */
    round_open(&slots->evaluation, config, &slots->model->plan, kind,
               view == VIEW_EXACT && !config->cluster.bf16 ? VIEW_TRAINING : view, slots->step,
               slots->step_us);
}

void slots_note_closed(struct slots *slots, int shard, int64_t step)
{
    if (slots_round(slots, step))
        slots->versions[shard] = MAX_OF(slots->versions[shard], step + 1);
}

const struct round *slots_end_step(struct slots *slots)
{
    const struct round *round = slots_round(slots, slots->step);
    for (int shard = 0; round && shard < slots->node->config->cluster.shards; shard++)
        if (slots->versions[shard] <= slots->step)
            return NULL;
    slots->step += round != NULL;
    if (round && round->kind == WORK_TRAIN && round->dealt_us != NEVER) {
        /* A step that was held up counts for little, so that one freeze does not teach patience. */
        int64_t took_us = slots->node->now_us - round->dealt_us, usual_us = slots->step_us;
        slots->step_us = usual_us ? usual_us + (MIN_OF(took_us, 3 * usual_us + 8) - usual_us) / 8
                                  : MAX_OF(took_us, 1);
    }
    return round;
}

bool slots_take_score(struct slots *slots, struct measures *out)
{
    if (!slots->is_evaluating || slots->evaluation.scored < slots->evaluation.filled)
        return false;
    *out = round_measure(&slots->evaluation, slots->model->declaration);
    slots->is_evaluating = false;
    return true;
}
