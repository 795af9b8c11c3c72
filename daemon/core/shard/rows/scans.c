#include "daemon/core/shard/rows/scans.h"

#include <string.h>

#define FETCHED_AHEAD 16
#ifndef TURN_BYTES /* The simulator's tables are tiny. */
#define TURN_BYTES ((size_t)16 << 20)
#endif

void scan_drop(struct scan *scan)
{
    free(scan->summaries);
    free(scan->order.items);
    free(scan->order.pivots);
    *scan = (struct scan){scan->request, scan->is_owed, .table = (size_t)scan->request.table};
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

static int64_t version_of(const struct tables *tables, const struct message *request)
{
    return tables_version_of(tables, request->step, (enum view)request->view);
}

static void say_gone(struct peer *lead, const struct message *request)
{
    peer_send(lead, &(struct message){.type = MSG_GONE, .id = request->id});
}

enum status scans_take(struct scan *scan, const struct tables *tables, struct peer *lead,
                       const struct message *request, struct error *err)
{
    if (!tables || request->table < 0 || (size_t)request->table >= tables->count ||
        request->step > tables->version)
        return error_set(err, STATUS_INVALID, "asked for rows that do not exist");
    if (request->type == MSG_FIND) {
        if (request->step < tables->oldest)
            say_gone(lead, request);
        else if (!find(&tables->all[request->table], version_of(tables, request), request, lead))
            return tables_out_of_memory(tables, err);
        return STATUS_OK;
    }
    const struct message *last = &scan->request;
    bool goes_on = request->type == MSG_SCAN && last->type == MSG_SCAN && request->id == last->id &&
                   request->table == last->table && request->step == last->step &&
                   request->view == last->view;
    scan->request =
        (struct message){request->type,         .id = request->id,       .step = request->step,
                         .view = request->view, .table = request->table, .offset = request->offset};
    scan->is_owed = true;
    if (!goes_on)
        scan_drop(scan);
    return STATUS_OK;
}

/* Adds a turn's worth of the table's rows to its summary, or else to those to be put in order.
 * Returns whether it has been through them all. */
static bool pass_over(struct scan *scan, const struct table *table, int64_t version)
{
    const struct record_map *rows = &table->maps[MAP_ROWS];
    for (size_t left = TURN_BYTES / rows->stride + 1; scan->next < rows->count && left > 0;
         scan->next++, left--) {
        const float *values = table_values(table, scan->next, version);
        int64_t key = record_map_at(rows, scan->next)->key;
        if (values && scan->summaries)
            table_summary_add(&scan->summaries[table->index], key, values, table->spec->width);
        else if (values)
            scan->order.items[scan->order.count++] = (struct keyed){key, scan->next};
    }
    return scan->next == rows->count;
}

static void summarise(struct scan *scan, const struct tables *tables, struct peer *lead)
{
    scan->summaries =
        scan->summaries ? scan->summaries : ALLOC(struct table_summary, tables->count);
    if (!pass_over(scan, &tables->all[scan->table], version_of(tables, &scan->request)))
        return;
    scan->next = 0;
    if ((scan->is_owed = ++scan->table < tables->count))
        return;
    peer_send(lead, &(struct message){.type = MSG_SUMMARY,
                                      .id = scan->request.id,
                                      .payload = scan->summaries,
                                      .size = (int64_t)(tables->count * sizeof *scan->summaries)});
    scan_drop(scan);
}

/* False when out of memory. */
static bool send_in_order(struct scan *scan, const struct table *table, int64_t version,
                          struct peer *lead)
{
    struct key_order *order = &scan->order;
    if (!order->items &&
        !(order->items = malloc(((size_t)table->maps[MAP_ROWS].count + 1) * sizeof *order->items)))
        return false;
    if (!pass_over(scan, table, version))
        return true;
    size_t count = MIN_OF(order->count - scan->sent, table_piece_rows(table->spec));
    key_order_sort_to(order, scan->sent + count);
    bool is_sent =
        send_rows(table, version, order->items + scan->sent, count, lead, scan->request.id);
    scan->is_owed = false;
    if ((scan->sent += count) == order->count)
        scan_drop(scan);
    return is_sent;
}

enum status scans_advance(struct scan *scan, const struct tables *tables, struct peer *lead,
                          struct error *err)
{
    const struct message *request = &scan->request;
    if (!scan->is_owed)
        return STATUS_OK;
    if (request->step < tables->oldest || (size_t)request->offset != scan->sent) {
        scan->is_owed = false;
        say_gone(lead, request);
    } else if (request->type == MSG_SUMMARISE) {
        summarise(scan, tables, lead);
    } else if (!send_in_order(scan, &tables->all[scan->table], version_of(tables, request), lead)) {
        return tables_out_of_memory(tables, err);
    }
    if (scan->is_owed)
        node_yield(lead->node);
    return STATUS_OK;
}
