/* The tables' records on a shard's disk: parts over their parent's, read as common/job/records.h
 * says. */
#include <string.h>

#include "tests/sim/sim.h"

static bool is_of(const struct stored_part *stored, struct checkpoint_id id)
{
    return stored->part->id.generation == id.generation && stored->part->id.step == id.step;
}

/* A checkpoint's last part is its newest. */
static const struct record_part *last_part(const struct disk *disk, struct checkpoint_id id)
{
    const struct stored_part *stored = disk->parts;
    while (stored && !is_of(stored, id))
        stored = stored->next;
    if (!stored || !stored->part->is_last)
        violation("a checkpoint rests on records that were never all written");
    return stored->part;
}

void records_write(struct disk *disk, struct disk_job *job)
{
    struct stored_part *stored = ALLOC(struct stored_part, 1);
    *stored = (struct stored_part){disk->parts, job->part};
    disk->parts = stored;
    world.coverage.split_deltas += job->part->number == 1;
    job->part = NULL;
}

/* NULL if it is dead, or there is none. */
static const struct record *find(const struct disk *disk, struct checkpoint_id id, size_t map,
                                 int64_t key)
{
    int64_t floor = last_part(disk, id)->runs[map].floor;
    for (; id.generation != 0; id = last_part(disk, id)->parent) {
        for (const struct stored_part *it = disk->parts; it; it = it->next) {
            const struct record_run *run = &it->part->runs[map];
            for (size_t i = 0; is_of(it, id) && i < run->count; i++)
                if (record_at(run, i)->key == key)
                    return record_at(run, i)->version >= floor ? record_at(run, i) : NULL;
        }
    }
    return NULL;
}

void records_read(struct disk *disk, struct disk_job *job)
{
    const struct record_part *last = last_part(disk, job->id);
    if (job->is_first) {
        disk->next_record = 0;
        world.coverage.delta_restores += last->parent.generation != 0;
    }
    for (; disk->next_record < last->run_count * SIM_KEYS; disk->next_record++) {
        size_t map = disk->next_record / SIM_KEYS;
        const struct record *record =
            find(disk, job->id, map, rows_key(disk->next_record % SIM_KEYS));
        if (job->run.count > 0 && (map != job->map || one_in(6)))
            return;
        if (!record)
            continue;
        job->map = map;
        job->run.stride = last->runs[map].stride;
        job->run.records = must(realloc(job->run.records, (job->run.count + 1) * job->run.stride));
        memcpy(record_at(&job->run, job->run.count++), record, job->run.stride);
    }
}

void records_give_rows(const struct disk *disk, const struct snapshot *snapshot, bool as_result,
                       struct rows *rows)
{
    const struct declaration *model = world.scenario.declaration;
    if (model->table_count == 0)
        return;
    json_t *record = must(json_loads(snapshot->record, 0, NULL));
    int64_t best = json_integer_value(json_object_get(json_object_get(record, "tables"), "best"));
    int64_t version = as_result && best >= 0 ? best : snapshot->id.step;
    json_decref(record);
    for (size_t table = 0; table < model->table_count; table++) {
        for (size_t place = 0; place < SIM_KEYS; place++) {
            const struct record *row =
                find(disk, snapshot->id, table * MAP_KINDS + MAP_ROWS, rows_key(place));
            if (row && row->version > version)
                row = find(disk, snapshot->id, table * MAP_KINDS + MAP_BEST, rows_key(place));
            if (!row || row->version < table_expiry_floor(&model->tables[table], version))
                continue;
            rows->present[table][place] = true;
            memcpy(rows->values[table][place], row->data,
                   (size_t)model->tables[table].width * sizeof(float));
        }
    }
}

void records_clear(struct disk *disk)
{
    for (struct stored_part *it = disk->parts, *next; it; it = next) {
        next = it->next;
        record_part_free(it->part);
        free(it);
    }
}
