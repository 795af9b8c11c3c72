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

static void write_checkpoint(int shard, const struct snapshot *snapshot)
{
    struct range range = layout_range(snapshot->total, shard, snapshot->shards);
    check_values("a checkpoint", snapshot_find(snapshot, "values"), range.first, range.count,
                 snapshot->id.step);
    struct stored *stored = find(shard, snapshot->id);
    if (!stored) {
        struct stored **at = &world.disks[shard].checkpoints;
        while (*at && (*at)->snapshot->id.step > snapshot->id.step)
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

/* A job that is stopped writes the model too, as it stands. */
static void write_output(const struct disk_job *job)
{
    const struct scenario *scenario = &world.scenario;
    const struct lead *lead = process_find(PROCESS_SHARD, 0)->server->lead;
    if (lead->stop_wanted && lead->ending != JOB_FINISHED && lead->ending != JOB_EARLY_STOPPED)
        return;
    check_values("the output", job->values, 0, scenario->total, scenario->output_step);
    world.has_output = true;
}

void disk_perform(int shard, struct disk_job *job)
{
    struct disk *disk = &world.disks[shard];
    const struct stored *stored = job->work == DISK_READ ? find(shard, job->id) : NULL;
    switch (job->work) {
    case DISK_LIST:
        list(disk, job);
        break;
    case DISK_READ:
        if (stored && !stored->damaged)
            job->snapshot = copy_of(stored->snapshot);
        else
            job->status = error_set(&job->error, STATUS_FAILED, "the file is damaged or gone");
        break;
    case DISK_WRITE:
        if (world.doom == DOOM_FULL_DISK && job->id.step >= world.doom_step &&
            shard == (int)(world.seed % (uint64_t)job->snapshot->shards))
            job->status = error_set(&job->error, STATUS_FAILED, "no space is left");
        else
            write_checkpoint(shard, job->snapshot);
        break;
    case DISK_PRUNE:
        prune(disk, job->ids, job->id_count);
        break;
    case DISK_OUTPUT:
        write_output(job);
        break;
    case DISK_JOURNAL:
        commit(disk, job);
        break;
    }
}

void disk_clear(struct disk *disk)
{
    prune(disk, NULL, 0);
    json_decref(disk->journal);
}

bool disk_has_outcome(int shard)
{
    return json_object_get(world.disks[shard].journal, "outcome") != NULL;
}

int64_t disk_newest_common(int *count)
{
    int64_t newest = -1;
    *count = 0;
    for (const struct stored *own = world.disks[0].checkpoints; own; own = own->next) {
        bool readable = true;
        for (int shard = 0; readable && shard < world.scenario.config.cluster.shards; shard++) {
            const struct stored *stored = find(shard, own->snapshot->id);
            readable = stored && !stored->damaged;
        }
        *count += readable;
        newest = readable ? MAX_OF(newest, own->snapshot->id.step) : newest;
    }
    return newest;
}

void disk_damage_newest(int shard)
{
    world.disks[shard].checkpoints->damaged = true;
}
