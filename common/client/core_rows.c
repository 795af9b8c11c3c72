/* Rows on their way out: a slot's gradients, summed by key in the order in which they were given,
 * and the rows that the tables start from. */
#include <stdlib.h>
#include <string.h>

#include "common/client/core_state.h"

void client_clear_rows(struct client *client)
{
    for (size_t i = 0; i < client->declaration->table_count; i++)
        key_set_clear(&client->tables[i].gradient.set);
}

enum status client_add_rows(struct client *client, size_t table, const int64_t *keys, size_t count,
                            const float *gradients, size_t stride, struct error *err)
{
    const struct table_spec *specs = client->declaration->tables;
    struct row_sums *sums = &client->tables[table].gradient;
    size_t bytes = count * table_row_bytes(&specs[table]);
    for (size_t i = 0; i < client->declaration->table_count; i++)
        bytes += client->tables[i].gradient.set.count * table_row_bytes(&specs[i]);
    if (bytes > TABLE_SLOT_BYTES_MAX)
        return error_set(
            err, STATUS_INVALID,
            "a slot may push %zu MiB of keys and rows; use a smaller batch, or more slots",
            TABLE_SLOT_BYTES_MAX >> 20);
    if (!row_sums_reserve(sums, count, specs[table].width))
        return error_no_memory(err);
    const struct reading *reading = &client->tables[table].reading;
    if (sums->set.count == 0 && reading_has_keys(reading, keys, count))
        row_sums_begin(sums, &reading->distinct, reading->places, count, gradients, stride,
                       specs[table].width);
    else
        row_sums_add(sums, keys, count, gradients, stride, specs[table].width, 1);
    return STATUS_OK;
}

/* `arena` may be NULL. */
static struct outgoing_rows *outgoing_new(struct arena *arena, const struct table_spec *spec,
                                          size_t table, size_t count, int slot)
{
    size_t size = sizeof(struct outgoing_rows) + count * table_row_bytes(spec);
    struct outgoing_rows *lendable = arena ? arena_take(arena, size) : NULL;
    struct outgoing_rows *rows = lendable ? lendable : malloc(size);
    if (rows)
        *rows = (struct outgoing_rows){NULL, table, count, slot, lendable != NULL};
    return rows;
}

static void drop_first(struct delivery *delivery)
{
    struct outgoing_rows *rows = delivery->rows;
    delivery->rows = rows->next;
    if (!rows->is_in_arena)
        free(rows);
}

static void put_rows(struct outgoing_rows *rows, size_t at, const void *keys, const void *values,
                     size_t count, int width)
{
    memcpy(rows->keys + at, keys, count * sizeof *rows->keys);
    memcpy((float *)(rows->keys + rows->count) + at * (size_t)width, values,
           count * (size_t)width * sizeof(float));
}

/* A key is in one message only, so their order is of no account. */
static bool pack_table(struct client *client, struct arena *arena, struct outgoing_rows **ends[],
                       size_t table, int slot)
{
    const struct table_spec *spec = &client->declaration->tables[table];
    const struct row_sums *sums = &client->tables[table].gradient;
    size_t left[CONFIG_SHARDS_MAX], room[CONFIG_SHARDS_MAX];
    for (int shard = 0; shard < client->shards; shard++)
        left[shard] = room[shard] = 0;
    for (size_t i = 0; i < sums->set.count; i++)
        left[table_shard_of(sums->set.keys[i], client->shards)]++;
    for (size_t i = 0, run; i < sums->set.count; i += run) {
        int shard = table_shard_of(sums->set.keys[i], client->shards);
        struct outgoing_rows **filling = ends[shard];
        if (room[shard] == 0) {
            room[shard] = MIN_OF(left[shard], table_piece_rows(spec));
            left[shard] -= room[shard];
            struct outgoing_rows *rows = outgoing_new(arena, spec, table, room[shard], slot);
            if (!rows)
                return false;
            rows->next = *filling;
            *filling = rows;
        }
        /* Keys that were looked up together are already in runs by shard. */
        for (run = 1;
             run < room[shard] && table_shard_of(sums->set.keys[i + run], client->shards) == shard;)
            run++;
        put_rows(*filling, (*filling)->count - room[shard], sums->set.keys + i,
                 sums->rows + i * (size_t)spec->width, run, spec->width);
        room[shard] -= run;
    }
    return true;
}

bool rows_pack(struct client *client, struct gradient *gradient, int slot)
{
    struct outgoing_rows **ends[CONFIG_SHARDS_MAX];
    for (int shard = 0; shard < client->shards; shard++)
        for (ends[shard] = &gradient->deliveries[shard].rows; *ends[shard];)
            ends[shard] = &(*ends[shard])->next;
    for (size_t table = 0; table < client->declaration->table_count; table++)
        if (!pack_table(client, &gradient->rows, ends, table, slot))
            return false;
    return true;
}

void rows_discard(struct client *client, struct gradient *gradient)
{
    for (int shard = 0; shard < client->shards; shard++)
        while (gradient->deliveries[shard].rows)
            drop_first(&gradient->deliveries[shard]);
}

static int64_t first_key(const struct first_rows *first, size_t index)
{
    int64_t key;
    memcpy(&key, first->keys + index * sizeof key, sizeof key);
    return key;
}

/* They may be more than memory holds, so each message is made only when the link has room for it.
 */
static bool pack_first_rows(struct client *client, struct delivery *delivery, int shard)
{
    while (!delivery->rows && delivery->next_table < client->declaration->table_count) {
        const struct table_spec *spec = &client->declaration->tables[delivery->next_table];
        const struct first_rows *first = &client->tables[delivery->next_table].first;
        size_t count = 0, end = delivery->next_first_row,
               row_size = (size_t)spec->width * sizeof(float);
        for (size_t room = table_piece_rows(spec); end < first->count && count < room; end++)
            count += table_shard_of(first_key(first, end), client->shards) == shard;
        if (count > 0 &&
            !(delivery->rows = outgoing_new(NULL, spec, delivery->next_table, count, 0)))
            return false;
        for (size_t i = delivery->next_first_row, at = 0; at < count; i++)
            if (table_shard_of(first_key(first, i), client->shards) == shard)
                put_rows(delivery->rows, at++, first->keys + i * sizeof(int64_t),
                         first->values + i * row_size, 1, spec->width);
        delivery->next_first_row = end < first->count ? end : 0;
        delivery->next_table += end == first->count;
    }
    return true;
}

bool rows_send_next(struct client *client, struct gradient *gradient, int shard)
{
    struct delivery *delivery = &gradient->deliveries[shard];
    if (gradient->step == STEP_INIT && !pack_first_rows(client, delivery, shard)) {
        client_lack_memory(client);
        client->links[shard].congested = true;
        return true;
    }
    struct outgoing_rows *rows = delivery->rows;
    if (!rows)
        return false;
    size_t size = rows->count * table_row_bytes(&client->declaration->tables[rows->table]);
    client_send(client, shard,
                &(struct message){.type = MSG_ROWS,
                                  .step = gradient->step,
                                  .slot = rows->slot,
                                  .table = (int64_t)rows->table,
                                  .payload = rows->keys,
                                  .region = rows->is_in_arena ? gradient->rows.region : NULL,
                                  .size = (int64_t)size});
    drop_first(delivery);
    return true;
}
