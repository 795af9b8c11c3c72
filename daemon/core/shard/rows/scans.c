#include "daemon/core/shard/rows/scans.h"

#include <string.h>

#define FETCHED_AHEAD 16

void scan_drop(struct scan *scan)
{
    free(scan->order.items);
    free(scan->order.pivots);
    *scan = (struct scan){0};
}

static void summarise(const struct tables *tables, int64_t version, struct peer *lead, int64_t id)
{
    struct table_summary summaries[TABLES_MAX] = {0};
    for (const struct table *it = tables->all; it < tables->all + tables->count; it++) {
        const struct record_map *rows = &it->maps[MAP_ROWS];
        for (uint32_t number = 0; number < rows->count; number++) {
            const float *values = table_values(it, number, version);
            if (values)
                table_summary_add(&summaries[it->index], record_map_at(rows, number)->key, values,
                                  it->spec->width);
        }
    }
    peer_send(lead, &(struct message){.type = MSG_SUMMARY,
                                      .id = id,
                                      .payload = summaries,
                                      .size = (int64_t)(tables->count * sizeof *summaries)});
}

/* Each of these was a row at that version. */
static bool send_rows(const struct table *table, int64_t version, const struct keyed *items,
                      size_t count, struct peer *lead, int64_t id)
{
    size_t size = count * table_row_bytes(table->spec);
    int64_t *keys = malloc(size + 1);
    if (!keys)
        return false;
    float *rows = (float *)(keys + count);
    for (size_t i = 0; i < count; i++, rows += table->spec->width) {
        if (i + FETCHED_AHEAD < count)
            __builtin_prefetch(
                record_map_at(&table->maps[MAP_ROWS], items[i + FETCHED_AHEAD].number));
        keys[i] = items[i].key;
        table_copy_row(rows, table_values(table, items[i].number, version), table->spec->width);
    }
    peer_send(lead, &(struct message){.type = MSG_ROWS,
                                      .id = id,
                                      .table = (int64_t)table->index,
                                      .payload = keys,
                                      .size = (int64_t)size});
    free(keys);
    return true;
}

static bool begin(struct scan *scan, const struct table *table, int64_t version, int64_t id)
{
    const struct record_map *rows = &table->maps[MAP_ROWS];
    scan_drop(scan);
    struct keyed *items = malloc(((size_t)rows->count + 1) * sizeof *items);
    if (!items)
        return false;
    *scan = (struct scan){id, (int64_t)table->index, version, .order.items = items};
    for (uint32_t number = 0; number < rows->count; number++)
        if (table_values(table, number, version))
            items[scan->order.count++] = (struct keyed){record_map_at(rows, number)->key, number};
    return true;
}

static bool go_on(struct scan *scan, const struct table *table, struct peer *lead)
{
    size_t count = MIN_OF(scan->order.count - scan->sent, table_piece_rows(table->spec));
    key_order_sort_to(&scan->order, scan->sent + count);
    bool is_sent =
        send_rows(table, scan->version, scan->order.items + scan->sent, count, lead, scan->id);
    if ((scan->sent += count) == scan->order.count)
        scan_drop(scan);
    return is_sent;
}

static bool find(const struct table *table, int64_t version, const struct message *request,
                 struct peer *lead)
{
    struct keyed found[SHARED_VALUES_MAX];
    size_t count = 0;
    for (size_t i = 0; i < MIN_OF((size_t)request->size / sizeof(int64_t), COUNT_OF(found)); i++) {
        int64_t key;
        memcpy(&key, (const char *)request->payload + i * sizeof key, sizeof key);
        uint32_t number = record_map_find(&table->maps[MAP_ROWS], key);
        if (table_values(table, number, version))
            found[count++] = (struct keyed){key, number};
    }
    return send_rows(table, version, found, count, lead, request->id);
}

enum status scans_answer(struct scan *scan, const struct tables *tables, struct peer *lead,
                         const struct message *request, struct error *err)
{
    if (!tables || request->table < 0 || (size_t)request->table >= tables->count ||
        request->step > tables->version)
        return error_set(err, STATUS_INVALID, "asked for rows that do not exist");
    const struct table *table = &tables->all[request->table];
    int64_t version = tables_version_of(tables, request->step, (enum view)request->view);
    bool continues = request->type == MSG_SCAN && request->offset > 0, has_memory = true;
    if (request->step < tables->oldest ||
        (continues && (scan->id != request->id || scan->table != request->table)))
        peer_send(lead, &(struct message){.type = MSG_GONE, .id = request->id});
    else if (request->type == MSG_SUMMARISE)
        summarise(tables, version, lead, request->id);
    else if (request->type == MSG_FIND)
        has_memory = find(table, version, request, lead);
    else
        has_memory =
            (continues || begin(scan, table, version, request->id)) && go_on(scan, table, lead);
    if (has_memory)
        return STATUS_OK;
    return tables_out_of_memory(tables, err);
}
