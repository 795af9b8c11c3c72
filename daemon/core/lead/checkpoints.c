#include "daemon/core/lead/checkpoints.h"

#include <assert.h>
#include <string.h>

void checkpoints_init(struct checkpoints *checkpoints, struct shards *shards,
                      const struct progress *progress)
{
    *checkpoints = (struct checkpoints){shards->node, shards, progress, .spoilt_step = NEVER};
}

void checkpoints_adopt(struct checkpoints *checkpoints, struct checkpoint_id id)
{
    if (checkpoints->kept_count < (size_t)checkpoints->node->config->state.keep)
        checkpoints->kept[checkpoints->kept_count++] = id;
    checkpoints->kept_validated_step = checkpoints->progress->validated_step;
    checkpoints->committed_us = checkpoints->node->now_us;
}

int64_t checkpoints_newest_step(const struct checkpoints *checkpoints)
{
    return checkpoints->kept_count ? checkpoints->kept[0].step : -1;
}

bool checkpoints_hold(const struct checkpoints *checkpoints, int64_t step)
{
    return checkpoints_newest_step(checkpoints) == step &&
           checkpoints->kept_validated_step == checkpoints->progress->validated_step;
}

void checkpoints_want(struct checkpoints *checkpoints, int64_t step)
{
    checkpoints->wanted_step = MAX_OF(checkpoints->wanted_step, step);
}

bool checkpoints_due(const struct checkpoints *checkpoints, int64_t step)
{
    const struct node *node = checkpoints->node;
    bool is_busy = checkpoints->stage != CHECKPOINT_NONE;
    int64_t covered = is_busy ? checkpoints->writing.step : checkpoints_newest_step(checkpoints);
    int64_t every = node->config->state.every_steps;
    if (!is_durable(node) || step == checkpoints->spoilt_step ||
        (is_busy ? step <= covered : checkpoints_hold(checkpoints, step)))
        return false;
    return covered < 0 || (every && step % every == 0) || checkpoints->wanted_step > covered ||
           is_terminating(node) ||
           (!is_busy && node->now_us - checkpoints->committed_us >= node->config->state.every_us);
}

void checkpoints_note_validation(struct checkpoints *checkpoints, int64_t step)
{
    if (checkpoints->writing.generation != 0 && checkpoints->writing.step == step)
        checkpoints->spoilt_step = step;
}

void checkpoints_begin(struct checkpoints *checkpoints, int64_t generation, int64_t step)
{
    struct shards *shards = checkpoints->shards;
    assert(checkpoints->stage == CHECKPOINT_NONE && !shards_owe(shards, OWES_REPORT));
    checkpoints->stage = CHECKPOINT_COPYING;
    checkpoints->writing = (struct checkpoint_id){generation, step};
    checkpoints->writing_validated_step = checkpoints->progress->validated_step;
    checkpoints->begun_us = checkpoints->node->now_us;
    shards_set_all_debts(shards, OWES_CHECKPOINT, true);
    struct message order =
        shards_expect_reports(shards, 0, (struct message){.order = ORDER_COPY, .step = step});
    json_t *progress = progress_to_json(checkpoints->progress);
    for (int task = 0; task < shards->count; task++)
        shards_order(shards, task, order, task == 0 ? progress : NULL);
    json_decref(progress);
}

void checkpoints_note_stored(struct checkpoints *checkpoints, int shard, struct checkpoint_id id)
{
    if (id.generation == checkpoints->writing.generation && id.step == checkpoints->writing.step)
        shards_set_debt(checkpoints->shards, shard, OWES_CHECKPOINT, false);
}

static void commit(struct checkpoints *checkpoints)
{
    struct checkpoint_id *kept = checkpoints->kept;
    if (checkpoints_newest_step(checkpoints) != checkpoints->writing.step)
        memmove(kept + 1, kept, checkpoints->kept_count++ * sizeof *kept);
    kept[0] = checkpoints->writing;
    checkpoints->kept_count =
        MIN_OF(checkpoints->kept_count, (size_t)checkpoints->node->config->state.keep);
    checkpoints->kept_validated_step = checkpoints->writing_validated_step;
    checkpoints->committed_us = checkpoints->node->now_us;
    checkpoints->stage = CHECKPOINT_NONE;
    struct message prune = {.order = ORDER_PRUNE,
                            .payload = kept,
                            .size = (int64_t)(checkpoints->kept_count * sizeof *kept)};
    for (int task = 0; task < checkpoints->shards->count; task++)
        shards_order(checkpoints->shards, task, prune, NULL);
}

enum status checkpoints_advance(struct checkpoints *checkpoints, struct error *err)
{
    struct shards *shards = checkpoints->shards;
    if (checkpoints->stage == CHECKPOINT_COPYING && !shards_owe(shards, OWES_REPORT)) {
        checkpoints->stage =
            shards->failure.status == STATUS_OK ? CHECKPOINT_WRITING : CHECKPOINT_NONE;
        if (shards->failure.status == STATUS_INTERRUPTED) {
            checkpoints->spoilt_step = checkpoints->writing.step;
            shards_set_all_debts(shards, OWES_CHECKPOINT, false);
        } else if (shards->failure.status != STATUS_OK) {
            return (*err = shards->failure).status;
        }
    }
    if (checkpoints->stage == CHECKPOINT_WRITING && !shards_owe(shards, OWES_CHECKPOINT))
        commit(checkpoints);
    return STATUS_OK;
}
