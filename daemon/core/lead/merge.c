#include "daemon/core/lead/merge.h"

#include <string.h>

static const struct table_spec *table_of(const struct merge *merge)
{
    return &merge->declaration->tables[merge->scan.table];
}

static int64_t rows_to_come(const struct merge *merge, int shard)
{
    size_t at = (size_t)shard * merge->declaration->table_count + (size_t)merge->scan.table;
    return merge->held[at].rows - merge->sources[shard].received;
}

/* Asks each shard that has room for a piece, and passes over the tables that are through. */
static void ask(struct merge *merge)
{
    for (; (size_t)merge->scan.table < merge->declaration->table_count; merge->scan.table++) {
        bool is_through = true;
        for (int shard = 0; shard < merge->shards->count; shard++) {
            struct merge_source *source = &merge->sources[shard];
            is_through &= rows_to_come(merge, shard) == 0 && !source->pieces[0].keys;
            if (rows_to_come(merge, shard) == 0 || source->is_asked || source->pieces[1].keys)
                continue;
            source->is_asked = true;
            merge->scan.offset = source->received;
            shards_set_debt(merge->shards, shard, OWES_ROWS, true);
            peer_send(merge->shards->seats[shard].peer, &merge->scan);
        }
        if (!is_through)
            return;
        memset(merge->sources, 0, (size_t)merge->shards->count * sizeof *merge->sources);
    }
}

struct merge *merge_new(struct shards *shards, const struct declaration *declaration,
                        const struct table_summary *held, struct message scan)
{
    struct merge *merge = ALLOC(struct merge, 1);
    *merge = (struct merge){shards,
                            declaration,
                            held,
                            scan,
                            ALLOC(struct merge_source, shards->count),
                            ALLOC(int, shards->count)};
    merge->scan.type = MSG_SCAN;
    ask(merge);
    return merge;
}

void merge_free(struct merge *merge)
{
    if (!merge)
        return;
    for (int shard = 0; shard < merge->shards->count; shard++)
        for (int i = 0; i < 2; i++)
            free(merge->sources[shard].pieces[i].keys);
    shards_set_all_debts(merge->shards, OWES_ROWS, false);
    free(merge->sources);
    free(merge->heap);
    free(merge);
}

enum status merge_hear(struct merge *merge, int shard, const struct message *rows,
                       struct error *err)
{
    struct merge_source *source = &merge->sources[shard];
    size_t size = (size_t)rows->size,
           count = source->is_asked ? size / table_row_bytes(table_of(merge)) : 0;
    if (count == 0 || size != count * table_row_bytes(table_of(merge)) ||
        rows->table != merge->scan.table || (int64_t)count > rows_to_come(merge, shard))
        return error_set(err, STATUS_INVALID, "rows that were not asked for");
    int64_t *keys = must(malloc(size));
    source->pieces[source->pieces[0].keys != NULL] =
        (struct merge_piece){memcpy(keys, rows->payload, size), count};
    source->received += (int64_t)count;
    source->is_asked = false;
    shards_set_debt(merge->shards, shard, OWES_ROWS, false);
    ask(merge);
    return STATUS_OK;
}

size_t merge_room(const struct merge *merge, size_t *table)
{
    *table = (size_t)merge->scan.table;
    return *table < merge->declaration->table_count ? table_piece_rows(table_of(merge)) : 0;
}

static int64_t key_at(const struct merge *merge, size_t place)
{
    const struct merge_source *source = &merge->sources[merge->heap[place]];
    return source->pieces[0].keys[source->taken];
}

static void sink(struct merge *merge, size_t place, size_t count)
{
    for (size_t child; (child = 2 * place + 1) < count; place = child) {
        child += child + 1 < count && key_at(merge, child + 1) < key_at(merge, child);
        if (key_at(merge, place) < key_at(merge, child))
            return;
        int shard = merge->heap[place];
        merge->heap[place] = merge->heap[child];
        merge->heap[child] = shard;
    }
}

/* Returns the number of shards that have rows here, or 0 if another has rows to come. */
static size_t build_heap(struct merge *merge)
{
    size_t count = 0;
    for (int shard = 0; shard < merge->shards->count; shard++) {
        if (merge->sources[shard].pieces[0].keys)
            merge->heap[count++] = shard;
        else if (rows_to_come(merge, shard) > 0)
            return 0;
    }
    for (size_t place = count / 2; place-- > 0;)
        sink(merge, place, count);
    return count;
}

size_t merge_take(struct merge *merge, int64_t *keys, float *rows)
{
    size_t table, room = merge_room(merge, &table), given = 0;
    for (size_t sources = room ? build_heap(merge) : 0; sources > 0 && given < room; given++) {
        struct merge_source *source = &merge->sources[merge->heap[0]];
        struct merge_piece *piece = source->pieces;
        size_t width = (size_t)table_of(merge)->width;
        keys[given] = piece->keys[source->taken];
        table_copy_row(rows + given * width,
                       (float *)(piece->keys + piece->count) + source->taken * width, (int)width);
        if (++source->taken < piece->count) {
            sink(merge, 0, sources);
            continue;
        }
        free(piece->keys);
        piece[0] = piece[1];
        piece[1] = (struct merge_piece){0};
        source->taken = 0;
        sources = build_heap(merge);
    }
    ask(merge);
    return given;
}
