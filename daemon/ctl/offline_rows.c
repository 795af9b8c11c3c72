#include "daemon/ctl/offline_rows.h"

#include <stdlib.h>
#include <string.h>

/* One table's rows by ascending key, chosen as enum map_kind describes. */
struct walk {
    struct record_scan latest, best;
    int64_t oldest, newest; /* The versions of `latest` that count. */
    size_t row_bytes;
};

static enum status walk_init(struct walk *walk, const struct offline_rows *rows, size_t table,
                             struct error *err)
{
    const struct table_spec *spec = &rows->declaration->tables[table];
    int64_t version = rows->best >= 0 ? rows->best : rows->step;
    *walk = (struct walk){.oldest = table_expiry_floor(spec, version),
                          .newest = version,
                          .row_bytes = (size_t)spec->width * sizeof(float)};
    size_t map = MAP_KINDS * table, stride = sizeof(struct record) + walk->row_bytes;
    bool fits = rows->reader->map_count == MAP_KINDS * rows->declaration->table_count;
    if (fits && (record_scan_init(&walk->latest, rows->reader, map + MAP_ROWS, err) != STATUS_OK ||
                 (rows->best >= 0 &&
                  record_scan_init(&walk->best, rows->reader, map + MAP_BEST, err) != STATUS_OK)))
        return STATUS_FAILED;
    if (!fits || (walk->latest.record && walk->latest.stride < stride) ||
        (walk->best.record && walk->best.stride < stride))
        return error_set(err, STATUS_FAILED, "its rows do not fit the model that it declares");
    return STATUS_OK;
}

/* Copies up to `most` rows; fewer only at the end. */
static enum status walk_on(struct walk *walk, int64_t *keys, char *values, size_t most,
                           size_t *count, struct error *err)
{
    for (*count = 0; *count < most && (walk->latest.record || walk->best.record);) {
        const struct record *latest = walk->latest.record, *best = walk->best.record;
        bool takes_best = best && (!latest || best->key <= latest->key);
        bool passes_latest = latest && (!best || latest->key <= best->key);
        const struct record *record = takes_best ? best : latest;
        if (takes_best || (record->version >= walk->oldest && record->version <= walk->newest)) {
            memcpy(values + *count * walk->row_bytes, record->data, walk->row_bytes);
            keys[(*count)++] = record->key;
        }
        if ((takes_best && record_scan_next(&walk->best, err) != STATUS_OK) ||
            (passes_latest && record_scan_next(&walk->latest, err) != STATUS_OK))
            return STATUS_FAILED;
    }
    return STATUS_OK;
}

static enum status pour_table(const struct offline_rows *rows, size_t table,
                              const struct row_sink *sink, struct error *err)
{
    size_t most = table_piece_rows(&rows->declaration->tables[table]), count = most;
    int64_t *keys = malloc(TABLE_PIECE_BYTES);
    if (!keys)
        return error_no_memory(err);
    struct walk walk;
    enum status status = walk_init(&walk, rows, table, err);
    while (status == STATUS_OK && count == most) {
        status = walk_on(&walk, keys, (char *)(keys + most), most, &count, err);
        if (status == STATUS_OK)
            status = sink->add(sink->context, table, keys, keys + most, count, err);
    }
    record_scan_fini(&walk.latest);
    record_scan_fini(&walk.best);
    free(keys);
    return status;
}

enum status offline_rows_pour(const struct offline_rows *rows, const struct row_sink *sink,
                              struct error *err)
{
    enum status status = sink->begin
                             ? sink->begin(sink->context, rows->declaration, rows->summaries, err)
                             : STATUS_OK;
    for (size_t i = 0; i < rows->declaration->table_count && status == STATUS_OK; i++)
        status = pour_table(rows, i, sink, err);
    return status;
}

static enum status add_to_summary(void *context, size_t table, const void *keys, const void *values,
                                  size_t count, struct error *err)
{
    (void)err;
    struct offline_rows *rows = context;
    int width = rows->declaration->tables[table].width;
    for (size_t i = 0; i < count; i++)
        table_summary_add(&rows->summaries[table], ((const int64_t *)keys)[i],
                          (const float *)values + i * (size_t)width, width);
    return STATUS_OK;
}

enum status offline_rows_summarise(struct offline_rows *rows, struct error *err)
{
    memset(rows->summaries, 0, sizeof rows->summaries);
    return offline_rows_pour(rows, &(struct row_sink){rows, .add = add_to_summary}, err);
}
