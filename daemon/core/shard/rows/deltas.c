#include "daemon/core/shard/rows/deltas.h"

#include <string.h>

#ifndef PART_BYTES /* The simulator's tables are tiny. */
#define PART_BYTES ((size_t)64 << 20)
#endif

static struct record_map *map_at(const struct tables *tables, size_t map)
{
    return &tables->all[map / MAP_KINDS].maps[map % MAP_KINDS];
}

static bool copy_changed(struct delta *delta, struct record_map *map, size_t count,
                         struct record_run *run)
{
    if (count > 0 && !(run->records = malloc(count * map->stride)))
        return false;
    for (; run->count < count; run->count++) {
        delta->next_record = record_map_take_changed(map, delta->next_record);
        memcpy(record_at(run, run->count), record_map_at(map, delta->next_record), run->stride);
    }
    return true;
}

struct delta delta_begin(struct tables *tables, struct checkpoint_id id)
{
    struct delta delta = {id,
                          .parent = tables->can_extend ? tables->saved : (struct checkpoint_id){0}};
    for (size_t map = 0; !tables->can_extend && map < tables->count * MAP_KINDS; map++)
        record_map_mark_all(map_at(tables, map));
    tables->saved = id;
    tables->can_extend = true;
    return delta;
}

struct record_part *delta_copy_part(struct delta *delta, struct tables *tables,
                                    const struct node *node)
{
    size_t maps = tables->count * MAP_KINDS, room = PART_BYTES;
    struct record_part *part = must(calloc(1, sizeof *part + maps * sizeof *part->runs));
    *part = (struct record_part){delta->id,          delta->parent,
                                 node->options.task, node->config->cluster.shards,
                                 delta->parts++,     .run_count = maps};
    for (size_t map = 0; map < maps; map++) {
        part->runs[map].stride = map_at(tables, map)->stride;
        part->runs[map].floor =
            table_floor(&tables->all[map / MAP_KINDS], map % MAP_KINDS, tables->version);
    }
    for (; delta->map < maps; delta->map++, delta->next_record = 0) {
        struct record_map *map = map_at(tables, delta->map);
        size_t changed = record_map_count_changed(map), count = MIN_OF(changed, room / map->stride);
        if (!copy_changed(delta, map, count, &part->runs[delta->map])) {
            record_part_free(part);
            return NULL;
        }
        if (count < changed)
            return part;
        room -= count * map->stride;
    }
    part->is_last = true;
    return part;
}

static const char *optimizer_name(const struct config *config)
{
    return row_optimizer_names[config->optimizer.embeddings.kind];
}

json_t *delta_describe(const struct tables *tables)
{
    return must(json_pack("{ss sI sI}", "optimizer", optimizer_name(tables->config), "since",
                          (json_int_t)tables->optimizer_since, "best", (json_int_t)tables->best));
}

enum status restoration_begin(struct restoration *restoration, const struct node *node,
                              json_t *record, struct checkpoint_id id, struct error *err)
{
    struct declaration *declaration;
    const char *optimizer;
    json_int_t since, best;
    json_t *stored = json_object_get(record, "tables");
    *restoration = (struct restoration){0};
    if (!stored)
        return STATUS_OK;
    if (json_unpack(stored, "{ss sI sI}", "optimizer", &optimizer, "since", &since, "best",
                    &best) != 0 ||
        since < 0 || since > id.step || best < NO_BEST || best > id.step ||
        declaration_new(json_object_get(record, "declaration"), &declaration, err) != STATUS_OK)
        return error_set(err, STATUS_FAILED, "the checkpoint does not describe its tables");
    struct tables *tables = restoration->tables = tables_new(node, declaration);
    declaration_free(declaration);
    restoration->keeps_state = strcmp(optimizer, optimizer_name(node->config)) == 0;
    tables_set_versions(tables, id.step, best);
    tables->optimizer_since = restoration->keeps_state ? since : id.step;
    tables->saved = id;
    tables->can_extend = restoration->keeps_state;
    return STATUS_OK;
}

enum status restoration_check(const struct restoration *restoration, const struct disk_job *read,
                              struct error *err)
{
    const struct tables *tables = restoration->tables;
    const struct record_run *run = &read->run;
    bool fits = run->count == 0 || read->map < tables->count * MAP_KINDS;
    if (fits && run->count > 0)
        fits = restoration->keeps_state || read->map % MAP_KINDS != MAP_ROWS
                   ? run->stride == map_at(tables, read->map)->stride
                   : run->stride >= map_at(tables, read->map + MAP_BEST)->stride;
    for (size_t i = 0; fits && i < run->count; i++)
        fits = record_at(run, i)->version <= tables->version;
    return fits ? STATUS_OK
                : error_set(err, STATUS_FAILED, "the checkpoint's rows do not fit its tables");
}

enum status restoration_take(struct restoration *restoration, const struct disk_job *read,
                             struct error *err)
{
    struct tables *tables = restoration->tables;
    tables->can_extend &= !read->is_resharded;
    if (read->run.count > 0 &&
        !table_restore(&tables->all[read->map / MAP_KINDS], read->map % MAP_KINDS, &read->run,
                       restoration->keeps_state,
                       (float)tables->config->optimizer.embeddings.initial_accumulator))
        return tables_out_of_memory(tables, err);
    return STATUS_OK;
}
