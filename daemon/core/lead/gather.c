#include "daemon/core/lead/gather.h"

#include <assert.h>
#include <inttypes.h>
#include <string.h>

void gather_init(struct gather *gather, struct shards *shards, const struct model *model,
                 const struct frozen *frozen)
{
    *gather = (struct gather){shards, model, frozen, .missing = ALLOC(int64_t, shards->count)};
}

void gather_fini(struct gather *gather)
{
    gather->shards->node->host.unshared->destroy(gather->region);
    merge_free(gather->merge);
    free(gather->missing);
    free(gather->held);
    free(gather->summaries);
}

static size_t size_bytes(const struct gather *gather)
{
    return (size_t)declaration_size(gather->model->declaration) * sizeof(float);
}

enum status gather_want(struct gather *gather, enum view view, struct error *err)
{
    if (gather->region)
        return STATUS_OK;
    if (!(gather->region = gather->shards->node->host.unshared->create(size_bytes(gather))))
        return error_set(err, STATUS_FAILED,
                         "not enough memory on the lead for a copy of the model (%zu MiB)",
                         size_bytes(gather) >> 20);
    gather->stage = GATHER_WANTED;
    gather->view = view;
    gather->step = NEVER;
    gather->wants_digest = false;
    gather->digest[0] = '\0';
    return STATUS_OK;
}

void gather_pull(struct gather *gather, int64_t step)
{
    struct shards *shards = gather->shards;
    const struct frozen *frozen = gather->frozen;
    if (gather->stage != GATHER_WANTED || gather->step == step || frozen->stage != FROZEN_SAFE)
        return;
    if (frozen->region)
        memcpy((float *)gather->region->base + gather->model->declaration->total,
               frozen->values.data, (size_t)frozen->values.count * sizeof(float));
    gather->stage = GATHER_PULLING;
    gather->is_mixed = false;
    gather->id = node_new_id(shards->node);
    gather->step = step;
    size_t tables = gather->model->declaration->table_count;
    free(gather->held);
    free(gather->summaries);
    gather->held = ALLOC(struct table_summary, (size_t)shards->count * tables);
    gather->summaries = ALLOC(struct table_summary, tables);
    struct message pull = {.type = MSG_PULL, .id = gather->id, .step = step, .view = gather->view},
                   summarise = pull;
    summarise.type = MSG_SUMMARISE;
    for (int task = 0; task < shards->count; task++) {
        int64_t count = model_range(gather->model, shards->node, task).count;
        gather->missing[task] = count + (tables > 0);
        shards_set_debt(shards, task, OWES_VALUES, gather->missing[task] > 0);
        if (count > 0)
            peer_send(shards->seats[task].peer, &pull);
        if (tables > 0)
            peer_send(shards->seats[task].peer, &summarise);
    }
}

static void settle(struct gather *gather, int shard, int64_t count)
{
    shards_set_debt(gather->shards, shard, OWES_VALUES, (gather->missing[shard] -= count) > 0);
    gather->stage = shards_owe(gather->shards, OWES_VALUES) ? GATHER_PULLING : GATHER_WHOLE;
}

static enum status hear_summary(struct gather *gather, int shard, const struct message *summary,
                                struct error *err)
{
    size_t tables = gather->model->declaration->table_count;
    struct table_summary *held = gather->held + (size_t)shard * tables;
    if (tables == 0 || (size_t)summary->size != tables * sizeof *held)
        return error_set(err, STATUS_INVALID, "a summary of other tables than the model's");
    memcpy(held, summary->payload, (size_t)summary->size);
    for (size_t i = 0; i < tables; i++)
        table_summary_merge(&gather->summaries[i], &held[i]);
    settle(gather, shard, 1);
    return STATUS_OK;
}

enum status gather_hear(struct gather *gather, int shard, const struct message *message,
                        struct error *err)
{
    struct shards *shards = gather->shards;
    struct merge *merge = gather_rows(gather, message->id);
    if (merge && message->type == MSG_ROWS)
        return merge_hear(merge, shard, message, err);
    if (merge) {
        gather_drop(gather);
        return STATUS_OK;
    }
    if (message->id != gather->id || !(shards->seats[shard].debts & OWES_VALUES))
        return STATUS_OK;
    if (message->type == MSG_SUMMARY)
        return hear_summary(gather, shard, message, err);
    if (message->type == MSG_GONE) {
        shards_set_all_debts(shards, OWES_VALUES, false);
        gather->stage = GATHER_WANTED;
        return STATUS_OK;
    }
    struct range range = model_range(gather->model, shards->node, shard);
    int64_t count = message->size / (int64_t)sizeof(float);
    if (count == 0 || count > gather->missing[shard] || message->offset < range.first ||
        message->offset > range.first + range.count - count)
        return error_set(err, STATUS_INVALID, "values outside the shard's range");
    memcpy((float *)gather->region->base + message->offset, message->payload,
           (size_t)count * sizeof(float));
    if (message->step != gather->step && !gather->is_mixed)
        say(shards->node, LEVEL_WARNING,
            "with workers missing the shards are apart: psd %d's part of the model is of step "
            "%" PRId64 ", not %" PRId64,
            shard, message->step, gather->step);
    gather->is_mixed |= message->step != gather->step;
    settle(gather, shard, count);
    return STATUS_OK;
}

int64_t gather_begin_rows(struct gather *gather)
{
    assert(gather->stage == GATHER_WHOLE);
    struct message scan = {
        .id = node_new_id(gather->shards->node), .step = gather->step, .view = gather->view};
    gather_end_rows(gather);
    gather->merge = merge_new(gather->shards, gather->model->declaration, gather->held, scan);
    return scan.id;
}

struct merge *gather_rows(const struct gather *gather, int64_t id)
{
    return gather->merge && gather->merge->scan.id == id ? gather->merge : NULL;
}

void gather_end_rows(struct gather *gather)
{
    merge_free(gather->merge);
    gather->merge = NULL;
}

void gather_drop(struct gather *gather)
{
    gather_end_rows(gather);
    shards_set_all_debts(gather->shards, OWES_VALUES, false);
    gather->stage = GATHER_NONE;
    if (gather->readers > 0)
        return;
    gather->shards->node->host.unshared->destroy(gather->region);
    gather->region = NULL;
}

const float *gather_borrow(struct gather *gather)
{
    assert(gather->stage == GATHER_WHOLE);
    gather->readers++;
    return gather->region->base;
}

void gather_return(struct gather *gather)
{
    if (--gather->readers == 0 && gather->stage == GATHER_NONE)
        gather_drop(gather);
}

const char *gather_digest(struct gather *gather)
{
    if (!gather->wants_digest)
        node_submit(gather->shards->node,
                    (struct disk_job){.work = DISK_DIGEST,
                                      .values = gather_borrow(gather),
                                      .value_count = size_bytes(gather) / sizeof(float)});
    gather->wants_digest = true;
    return gather->digest[0] ? gather->digest : NULL;
}

void gather_digested(struct gather *gather, const struct disk_job *done)
{
    if (gather->stage == GATHER_WHOLE) {
        memcpy(gather->digest, done->digest, sizeof gather->digest);
        digest_add_tables(gather->digest, gather->summaries,
                          gather->model->declaration->table_count);
    }
    gather_return(gather);
}
