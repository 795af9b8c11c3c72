/* Rows on their way in. A slot is taken only once every shard has its version, so a look-up inside
 * it never waits for another worker. One for a forecast slot may, but nothing waits for that. */
#include <stdlib.h>
#include <string.h>

#include "common/client/core_state.h"

void reading_fini(struct reading *reading)
{
    free(reading->asked);
    free(reading->places);
    free(reading->rows);
    key_set_fini(&reading->distinct);
}

static bool make_room(struct reading *reading, size_t count, int width)
{
    if (count > reading->capacity) {
        reading_fini(reading);
        count += count / 8;
        *reading = (struct reading){.asked = malloc(count * sizeof *reading->asked),
                                    .places = malloc(count * sizeof *reading->places),
                                    .rows = malloc(count * (size_t)width * sizeof *reading->rows)};
        if (!reading->asked || !reading->places || !reading->rows)
            return false;
        reading->capacity = count;
    }
    key_set_clear(&reading->distinct);
    return true;
}

/* Reorders the distinct keys, which is all that is left of their set, and gives where each shard's
 * end in `ends`, which starts as zeros. */
static bool group_by_shard(struct reading *reading, int shards, size_t *ends)
{
    int64_t *keys = reading->distinct.keys;
    size_t count = reading->distinct.count;
    if (shards == 1) {
        ends[0] = count;
        return true;
    }
    uint32_t *moved = malloc(count * sizeof *moved);
    if (!moved)
        return false;
    for (size_t i = 0; i < count; i++)
        ends[moved[i] = (uint32_t)table_shard_of(keys[i], shards)]++;
    for (size_t shard = 0, start = 0; shard < (size_t)shards; shard++) {
        size_t held = ends[shard];
        ends[shard] = start;
        start += held;
    }
    for (size_t i = 0; i < count; i++)
        moved[i] = (uint32_t)ends[moved[i]]++;
    for (size_t i = 0; i < reading->count; i++)
        keys[reading->places[i] = moved[reading->places[i]]] = reading->asked[i];
    free(moved);
    return true;
}

static void send_keys(struct client *client, size_t table, const size_t *ends)
{
    const struct reading *reading = &client->tables[table].reading;
    size_t piece = table_piece_rows(&client->declaration->tables[table]), at = 0;
    for (int shard = 0; shard < client->shards; shard++) {
        for (size_t count; (count = MIN_OF(ends[shard] - at, piece)) > 0; at += count)
            client_send(client, shard,
                        &(struct message){.type = MSG_LOOKUP,
                                          .id = reading->id,
                                          .step = reading->task.work.step,
                                          .kind = reading->task.work.kind,
                                          .view = reading->task.view,
                                          .table = (int64_t)table,
                                          .offset = (int64_t)at,
                                          .payload = reading->distinct.keys + at,
                                          .size = (int64_t)(count * sizeof(int64_t))});
    }
}

static bool is_asked(const struct reading *reading, const struct task *task, const int64_t *keys,
                     size_t count)
{
    return reading->task.work.step == task->work.step &&
           reading->task.work.kind == task->work.kind && reading->task.view == task->view &&
           reading_has_keys(reading, keys, count);
}

enum status client_ask_rows(struct client *client, size_t table, const int64_t *keys, size_t count,
                            struct error *err)
{
    struct reading *reading = &client->tables[table].reading;
    struct task task =
        client->facts.computing ? client->current : (struct task){.view = VIEW_TRAINING};
    bool is_useful =
        client->facts.computing ? !client->current_is_void : client_forecast(client, &task.work);
    if (is_useful && is_asked(reading, &task, keys, count))
        return STATUS_OK;
    reading->id = 0;
    if (!is_useful)
        return STATUS_OK;
    if (!make_room(reading, count, client->declaration->tables[table].width) ||
        !key_set_reserve(&reading->distinct, count))
        return error_no_memory(err);
    memcpy(reading->asked, keys, count * sizeof *keys);
    key_set_add(&reading->distinct, keys, count, reading->places);
    reading->count = count;
    size_t ends[CONFIG_SHARDS_MAX] = {0};
    if (!group_by_shard(reading, client->shards, ends))
        return error_no_memory(err);
    reading->id = ++client->last_pull_id;
    reading->task = task;
    reading->lent = NULL;
    reading->owed = reading->distinct.count;
    send_keys(client, table, ends);
    return STATUS_OK;
}

enum status lookup_receive(struct client *client, const struct message *found, struct error *err)
{
    if (!client->declaration || found->table < 0 ||
        (size_t)found->table >= client->declaration->table_count)
        return error_set(err, STATUS_FAILED, "it sent rows of a table that does not exist");
    struct reading *reading = &client->tables[found->table].reading;
    if (found->id == 0 || found->id != reading->id)
        return STATUS_OK;
    size_t width = (size_t)client->declaration->tables[found->table].width;
    size_t count = (size_t)found->size / (width * sizeof(float));
    if (count == 0 || count > reading->owed ||
        (size_t)found->offset > reading->distinct.count - count)
        return error_set(err, STATUS_FAILED, "it sent rows that were not asked for");
    if (found->borrowed && count == reading->distinct.count)
        reading->lent = found->payload;
    else
        memcpy(reading->rows + (size_t)found->offset * width, found->payload,
               count * width * sizeof(float));
    reading->owed -= count;
    return STATUS_OK;
}

void lookup_gone(struct client *client, int64_t id)
{
    for (size_t i = 0; client->tables && i < client->declaration->table_count; i++)
        if (id == 0 || client->tables[i].reading.id == id)
            client->tables[i].reading.id = 0;
}

bool client_has_rows(const struct client *client, size_t table)
{
    const struct reading *reading = &client->tables[table].reading;
    return reading->id == 0 || reading->owed == 0;
}

void client_copy_rows(const struct client *client, size_t table, size_t count, float *rows,
                      size_t stride)
{
    const struct reading *reading = &client->tables[table].reading;
    int width = client->declaration->tables[table].width;
    const float *found = reading->lent ? reading->lent : reading->rows;
    for (size_t i = 0; i < count; i++, rows += stride) {
        table_prefetch_row(rows, stride, count - i, width);
        if (reading->id)
            table_copy_row(rows, found + (size_t)reading->places[i] * (size_t)width, width);
        else
            memset(rows, 0, (size_t)width * sizeof *rows);
    }
}
