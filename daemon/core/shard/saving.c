#include "daemon/core/shard/saving.h"

#include <string.h>

#include "common/base/text.h"

#define PARTS_UNWRITTEN_MAX 2

/* An update uses the same memory, so a copy made along with it costs half. One that comes this
 * soon after the last leaves too little idle time to copy in. */
#ifndef AWAIT_UPDATE_US /* The simulator's steps are short. */
#define AWAIT_UPDATE_US (100 * MILLISECOND)
#endif

void saving_drop(struct saving *saving)
{
    snapshot_free(saving->snapshot);
    snapshot_free(saving->spare);
    *saving = (struct saving){0};
}

void saving_recycle(struct saving *saving, struct snapshot *snapshot)
{
    if (saving->spare)
        snapshot_free(snapshot);
    else
        saving->spare = snapshot;
}

static int64_t chunks_updated(const struct values *values)
{
    return values->version * values->range.chunks + values->written;
}

/* The order's payload, if any, is the job's progress. It can be long, so it is not parsed again. */
static char *make_record(const struct node *node, const struct barrier *barrier,
                         const struct message *order)
{
    const struct tables *tables = barrier->tables;
    json_t *record = must(json_pack(
        "{sO so s{ss sI} so*}", "declaration", barrier->declaration->json, "settings",
        node_job_settings(node), "optimizer", "name", optimizer_names[node->config->optimizer.kind],
        "since", (json_int_t)barrier->optimizer_since, "tables",
        tables ? delta_describe(tables) : NULL));
    char *text = must(json_dumps(record, JSON_COMPACT));
    json_decref(record);
    if (order->size == 0)
        return text;
    size_t length = strlen(text), capacity = length + (size_t)order->size + sizeof ",'progress':";
    text = must(realloc(text, capacity));
    text[length - 1] = '\0';
    text_append(text, capacity, ",\"progress\":%.*s}", (int)order->size,
                (const char *)order->payload);
    return text;
}

enum status saving_begin(struct saving *saving, struct node *node, struct barrier *barrier,
                         int64_t generation, const struct message *order, struct error *err)
{
    saving_recycle(saving, saving->snapshot); /* Of an attempt that another shard has spoilt. */
    struct snapshot *snapshot = saving->spare ? saving->spare : ALLOC(struct snapshot, 1);
    saving->snapshot = saving->spare = NULL;
    snapshot->id = (struct checkpoint_id){generation, order->step};
    snapshot->shard = node->options.task;
    snapshot->shards = node->config->cluster.shards;
    snapshot->total = barrier->declaration->total;
    snapshot->array_count = 0;
    snapshot->is_extended = declaration_is_extended(barrier->declaration);
    snapshot->has_tables = barrier->tables != NULL;
    free(snapshot->record);
    snapshot->record = make_record(node, barrier, order);
    if (!values_begin_copy(&barrier->values, snapshot)) {
        snapshot_free(snapshot);
        return error_set(err, STATUS_FAILED, "not enough memory for a checkpoint");
    }
    saving->snapshot = snapshot;
    saving->updated = chunks_updated(&barrier->values);
    saving->idle_since_us = node->now_us;
    if ((saving->holds_tables = snapshot->has_tables))
        saving->delta = delta_begin(barrier->tables, snapshot->id);
    return STATUS_OK;
}

static void submit(const struct saving *saving, struct node *node, struct disk_job job)
{
    job.link = saving->link;
    job.id = saving->snapshot->id;
    node_submit(node, job);
}

void saving_hurry(struct saving *saving, struct node *node, struct barrier *barrier)
{
    if (!saving->snapshot || saving->holds_tables || saving->parts_unwritten > 0)
        return;
    while (barrier->values.copy.to)
        values_go_on_copying(&barrier->values, &node->host.parallel);
    submit(saving, node, (struct disk_job){.work = DISK_WRITE, .snapshot = saving->snapshot});
    saving->snapshot = NULL;
}

/* A range of one turn is copied at once, and two steps' updates copy any range. With a checkpoint
 * due at every step, the second step waits for this one to be stored. */
static bool should_copy(const struct saving *saving, struct node *node, const struct values *values)
{
    int steps = node->config->state.every_steps == 1 ? 1 : 2;
    return values->copy.next == 0 || values->version >= saving->snapshot->id.step + steps ||
           node_time_has_come(node, saving->idle_since_us + AWAIT_UPDATE_US);
}

enum status saving_advance(struct saving *saving, struct node *node, struct barrier *barrier,
                           struct error *err)
{
    for (; saving->holds_tables && saving->parts_unwritten < PARTS_UNWRITTEN_MAX;
         saving->parts_unwritten++) {
        struct record_part *part = delta_copy_part(&saving->delta, barrier->tables, node);
        if (!part)
            return tables_out_of_memory(barrier->tables, err);
        saving->holds_tables = !part->is_last;
        submit(saving, node, (struct disk_job){.work = DISK_WRITE_RECORDS, .part = part});
    }
    struct values *values = &barrier->values;
    if (saving->updated != chunks_updated(values)) {
        saving->updated = chunks_updated(values);
        saving->idle_since_us = node->now_us;
    }
    if (values->copy.to && should_copy(saving, node, values)) {
        values_go_on_copying(values, &node->host.parallel);
        if (values->copy.to && should_copy(saving, node, values))
            node_yield(node);
    }
    if (!values->copy.to)
        saving_hurry(saving, node, barrier);
    return STATUS_OK;
}

void saving_note_written(struct saving *saving, struct disk_job *job)
{
    saving->parts_unwritten -= job->work == DISK_WRITE_RECORDS;
    saving_recycle(saving, job->snapshot);
    job->snapshot = NULL;
}
