/* Each shard's own disk. A job takes effect whole or not at all, as the real store's do. */
#include <string.h>

#include "tests/sim/sim.h"

static bool same_id(struct checkpoint_id a, struct checkpoint_id b)
{
    return a.generation == b.generation && a.step == b.step;
}

static struct stored *find(int shard, struct checkpoint_id id)
{
    struct stored *stored = world.disks[shard].checkpoints;
    while (stored && !same_id(stored->snapshot->id, id))
        stored = stored->next;
    return stored;
}

static struct snapshot *copy_of(const struct snapshot *from)
{
    struct snapshot *copy = ALLOC(struct snapshot, 1);
    *copy = (struct snapshot){.id = from->id,
                              .shard = from->shard,
                              .shards = from->shards,
                              .total = from->total,
                              .record = must(strdup(from->record))};
    size_t size =
        (size_t)layout_range(from->total, from->shard, from->shards).count * sizeof(float);
    for (size_t i = 0; i < from->array_count; i++)
        memcpy(must(snapshot_add(copy, from->arrays[i].name)), from->arrays[i].data, size);
    return copy;
}

static void list(const struct disk *disk, struct disk_job *job)
{
    size_t capacity = 0;
    for (const struct stored *stored = disk->checkpoints; stored; stored = stored->next) {
        RESERVE(job->ids, job->id_count, capacity);
        job->ids[job->id_count++] = stored->snapshot->id;
    }
}

static bool is_listed_before(struct checkpoint_id a, struct checkpoint_id b)
{
    return a.step != b.step ? a.step > b.step : a.generation > b.generation;
}

static const float *result_in(const struct snapshot *snapshot)
{
    const float *best = snapshot_find(snapshot, "best");
    return best ? best : snapshot_find(snapshot, "values");
}

static void write_checkpoint(int shard, const struct snapshot *snapshot)
{
    struct range range = layout_range(snapshot->total, shard, snapshot->shards);
    check_values("a checkpoint", snapshot_find(snapshot, "values"), range.first, range.count,
                 snapshot->id.step);
    check_best("a checkpoint's best", result_in(snapshot), range.first, range.count,
               snapshot->id.step);
    struct rows newest_rows = {0}, best_rows = {0};
    records_give_rows(&world.disks[shard], snapshot, false, &newest_rows);
    records_give_rows(&world.disks[shard], snapshot, true, &best_rows);
    if (!rows_are_of(&newest_rows, snapshot->id.step, shard))
        violation("a checkpoint's rows differ from the fault-free run");
    check_best_rows("a checkpoint", &best_rows, snapshot->id.step, shard);
    if (world.disks[0].frozen_count != world.scenario.frozen)
        violation("a checkpoint is written before the frozen values");
    const struct stored *newest = world.disks[shard].checkpoints;
    world.coverage.saved_again += shard == 0 && newest &&
                                  newest->snapshot->id.step == snapshot->id.step &&
                                  strcmp(newest->snapshot->record, snapshot->record) != 0;
    struct stored *stored = find(shard, snapshot->id);
    if (!stored) {
        struct stored **at = &world.disks[shard].checkpoints;
        while (*at && is_listed_before((*at)->snapshot->id, snapshot->id))
            at = &(*at)->next;
        stored = ALLOC(struct stored, 1);
        stored->next = *at;
        *at = stored;
    }
    snapshot_free(stored->snapshot);
    stored->snapshot = copy_of(snapshot);
    stored->damaged = false;
}

static void prune(struct disk *disk, const struct checkpoint_id *keep, size_t count)
{
    for (struct stored **at = &disk->checkpoints; *at;) {
        struct stored *stored = *at;
        bool kept = false;
        for (size_t i = 0; i < count; i++)
            kept = kept || same_id(keep[i], stored->snapshot->id);
        if (kept) {
            at = &stored->next;
            continue;
        }
        *at = stored->next;
        snapshot_free(stored->snapshot);
        free(stored);
    }
}

static void commit(struct disk *disk, const struct disk_job *job)
{
    for (const struct change *it = job->changes; it < job->changes + job->change_count; it++)
        if (it->value)
            json_object_set_new(disk->journal, it->key, json_string(it->value));
        else
            json_object_del(disk->journal, it->key);
}

static void write_rows(const struct disk_job *job)
{
    if (job->is_first) {
        world.coverage.outputs_begun_again += world.is_writing;
        world.is_writing = true;
        world.writing = (struct arriving_rows){0};
        memcpy(world.writing.promised, job->summaries,
               job->declaration->table_count * sizeof *job->summaries);
    }
    rows_arrive(&world.writing, job->rows.table, job->rows.keys, job->rows.values, job->rows.count);
}

static bool is_full(int shard, int64_t step)
{
    return world.doom == DOOM_FULL_DISK && step >= world.doom_step &&
           shard == (int)(world.seed % (uint64_t)world.scenario.config.cluster.shards);
}

void disk_perform(int shard, struct disk_job *job)
{
    struct disk *disk = &world.disks[shard];
    const struct stored *stored = find(shard, job->id);
    bool rows_are_damaged = world.scenario.declaration->table_count > 0 && world.seed % 2;
    switch (job->work) {
    case DISK_LIST:
        list(disk, job);
        break;
    case DISK_READ:
        if (stored && (!stored->damaged || rows_are_damaged))
            job->snapshot = copy_of(stored->snapshot);
        else
            job->status = error_set(&job->error, STATUS_FAILED, "the file is damaged or gone");
        break;
    case DISK_READ_RECORDS:
        records_read(disk, job);
        if (!stored || (stored->damaged && (job->run.count == 0 || one_in(2))))
            job->status = error_set(&job->error, STATUS_FAILED, "the records are damaged or gone");
        break;
    case DISK_WRITE_RECORDS:
        if (is_full(shard, job->id.step) && one_in(2))
            job->status = error_set(&job->error, STATUS_FAILED, "no space is left");
        else
            records_write(disk, job);
        break;
    case DISK_WRITE:
        if (is_full(shard, job->id.step))
            job->status = error_set(&job->error, STATUS_FAILED, "no space is left");
        else
            write_checkpoint(shard, job->snapshot);
        break;
    case DISK_PRUNE:
        prune(disk, job->ids, job->id_count);
        job->needs_base = one_in(16);
        break;
    case DISK_READ_FROZEN:
        if (disk->frozen_count != job->frozen.count)
            violation("the frozen values were not stored");
        memcpy(job->frozen.data, disk->frozen_data, (size_t)job->frozen.count * sizeof(float));
        world.coverage.frozen_reads++;
        break;
    case DISK_WRITE_FROZEN:
        disk->frozen_count = job->frozen.count;
        memcpy(disk->frozen_data, job->frozen.data, (size_t)job->frozen.count * sizeof(float));
        break;
    case DISK_OUTPUT_ROWS:
        write_rows(job);
        break;
    case DISK_OUTPUT:
        if (job->declaration->table_count > 0 &&
            (!world.is_writing || !rows_have_arrived(&world.writing)))
            violation("the output is put in place without all its rows");
        world.output_rows = world.writing.rows;
        world.is_writing = false;
        memcpy(world.output, job->values,
               (size_t)declaration_size(job->declaration) * sizeof(float));
        world.has_output = true;
        break;
    case DISK_DIGEST:
        digest_text(job->values, job->value_count * sizeof(float), job->digest);
        break;
    case DISK_HISTORY:
    case DISK_RESULT:
        break;
    case DISK_JOURNAL:
        commit(disk, job);
        break;
    }
}

void disk_clear(struct disk *disk)
{
    prune(disk, NULL, 0);
    records_clear(disk);
    json_decref(disk->journal);
}

bool disk_has_outcome(int shard)
{
    return json_object_get(world.disks[shard].journal, "outcome") != NULL;
}

static const struct stored *next_common(const struct stored *own)
{
    for (; own; own = own->next) {
        bool readable = true;
        for (int shard = 0; readable && shard < world.scenario.config.cluster.shards; shard++) {
            const struct stored *stored = find(shard, own->snapshot->id);
            readable = stored && !stored->damaged;
        }
        if (readable)
            break;
    }
    return own;
}

int64_t disk_newest_common(int *count)
{
    const struct stored *newest = next_common(world.disks[0].checkpoints);
    *count = 0;
    for (const struct stored *it = newest; it; it = next_common(it->next))
        ++*count;
    return newest ? newest->snapshot->id.step : -1;
}

bool disk_is_read_first(struct checkpoint_id id)
{
    const struct stored *it = next_common(world.disks[0].checkpoints);
    while (it && it->snapshot->id.step > id.step)
        it = next_common(it->next);
    return it && same_id(it->snapshot->id, id);
}

int64_t disk_export(float *values, struct rows *rows)
{
    const struct stored *newest = next_common(world.disks[0].checkpoints);
    for (int shard = 0; newest && shard < newest->snapshot->shards; shard++) {
        struct range range = layout_range(world.scenario.total, shard, newest->snapshot->shards);
        memcpy(values + range.first, result_in(find(shard, newest->snapshot->id)->snapshot),
               (size_t)range.count * sizeof *values);
        records_give_rows(&world.disks[shard], find(shard, newest->snapshot->id)->snapshot, true,
                          rows);
    }
    memcpy(values + world.scenario.total, world.disks[0].frozen_data,
           (size_t)world.disks[0].frozen_count * sizeof *values);
    return newest ? newest->snapshot->id.step : -1;
}

int64_t disk_validated_step(void)
{
    const struct stored *newest = next_common(world.disks[0].checkpoints);
    json_t *record = must(json_loads(newest->snapshot->record, 0, NULL));
    int64_t step =
        json_integer_value(json_object_get(json_object_get(record, "progress"), "validated_step"));
    json_decref(record);
    return step;
}

void disk_damage_newest(int shard)
{
    world.disks[shard].checkpoints->damaged = true;
}
