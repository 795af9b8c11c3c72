#include "tests/unit/store/record_rig.h"

#include <sched.h>
#include <stdlib.h>

#include "daemon/host/compaction.h"

struct rig rig;

unsigned pick(unsigned limit)
{
    static int64_t counter;
    return (unsigned)(table_mix(++counter) % limit);
}

static int64_t key_of(size_t index)
{
    static const int64_t edges[] = {INT64_MIN, -1, 0, INT64_MAX};
    return index < COUNT_OF(edges) ? edges[index]
           : index % 2             ? (int64_t)index
                                   : (int64_t)table_mix((int64_t)index);
}

static size_t stride_of(size_t map)
{
    return map == 1 ? rig.wide_stride : sizeof(struct record) + 4 + 4 * map;
}

static void fill(struct record *record, size_t map, size_t index, uint32_t version)
{
    *record = (struct record){key_of(index), version};
    for (size_t i = 0; i < (stride_of(map) - sizeof *record) / sizeof(float); i++)
        record->data[i] = (float)(index * 1000 + version + i);
}

static void stop_shards(void)
{
    for (int shard = 0; shard < rig.shards; shard++)
        record_store_fini(&rig.stores[shard]);
}

void rig_restart(int shards, const struct state *from)
{
    int64_t generation = rig.now.id.generation + 1;
    stop_shards();
    rig.parent = from && shards == rig.shards ? from->id : (struct checkpoint_id){0};
    rig.now = from ? *from : (struct state){0};
    rig.now.id.generation = generation;
    rig.shards = shards;
    for (int shard = 0; shard < shards; shard++)
        rig.stores[shard] = (struct record_store){scratch, shard, .shards = shards};
}

void rig_create(void)
{
    scratch_create();
    faults.skips_sync = true;
    rig.wide_stride = 4000; /* A few blocks to a run. */
    rig_restart(1, NULL);
}

void rig_remove(void)
{
    stop_shards();
    scratch_remove();
}

void rig_step(unsigned percent)
{
    rig.now.id.step++;
    for (size_t map = 0; map < MAPS; map++)
        for (size_t i = 0; i < KEYS; i++)
            if (pick(100) < percent)
                rig.now.versions[map][i] = (uint32_t)rig.now.id.step;
}

static struct record_part *make_part(int shard, int number, int parts)
{
    struct record_part *part = malloc(sizeof *part + MAPS * sizeof *part->runs);
    *part = (struct record_part){rig.now.id,          rig.parent,       shard, rig.shards, number,
                                 number == parts - 1, .run_count = MAPS};
    for (size_t map = 0; map < MAPS; map++) {
        struct record_run *run = &part->runs[map];
        *run = (struct record_run){stride_of(map), 0, rig.now.floors[map],
                                   malloc(KEYS * stride_of(map))};
        for (size_t i = (size_t)number; i < KEYS; i += (size_t)parts)
            if (rig.now.versions[map][i] > rig.parent.step &&
                table_shard_of(key_of(i), rig.shards) == shard)
                fill(record_at(run, run->count++), map, i, rig.now.versions[map][i]);
    }
    return part;
}

enum status rig_save(int parts)
{
    enum status status = STATUS_OK;
    for (int at = 0; at < rig.shards * parts && status == STATUS_OK; at++) {
        struct record_part *part = make_part(at / parts, at % parts, parts);
        status = record_store_write(&rig.stores[part->shard], part, &err);
        record_part_free(part);
    }
    if (status == STATUS_OK)
        rig.parent = rig.now.id;
    return status;
}

enum status rig_prune(const struct state *kept, size_t count)
{
    struct checkpoint_id ids[8];
    enum status status = STATUS_OK;
    for (size_t i = 0; i < count; i++)
        ids[i] = kept[i].id;
    for (int shard = 0; shard < rig.shards; shard++) {
        struct disk_job job = {.ids = ids, .id_count = count};
        if (record_store_prune(&rig.stores[shard], &job) != STATUS_OK)
            status = (err = job.error).status;
        rig.needs_base |= job.needs_base;
    }
    return status;
}

void rig_await_compactions(void)
{
    for (const struct record_store *store = rig.stores; store < rig.stores + rig.shards; store++)
        while (store->compaction && !compaction_is_over(store->compaction))
            sched_yield();
}

/* Strikes the run's records off `left`. */
static bool is_right(const struct disk_job *job, int shard, struct state *left)
{
    struct record *wanted = malloc(stride_of(job->map));
    bool ok = job->run.stride == stride_of(job->map) && job->run.floor == left->floors[job->map];
    for (size_t at = 0; ok && at < job->run.count; at++) {
        const struct record *record = record_at(&job->run, at);
        size_t i = 0;
        while (i < KEYS - 1 && key_of(i) != record->key)
            i++;
        fill(wanted, job->map, i, left->versions[job->map][i]);
        ok = memcmp(record, wanted, job->run.stride) == 0 && record->version >= job->run.floor &&
             table_shard_of(record->key, rig.shards) == shard &&
             (at == 0 || record_at(&job->run, at - 1)->key < record->key);
        left->versions[job->map][i] = 0;
    }
    free(wanted);
    return ok;
}

enum status rig_read(const struct state *state)
{
    struct state left = *state;
    bool ok = true;
    for (int shard = 0; shard < rig.shards; shard++) {
        struct disk_job job = {.id = state->id, .is_first = true};
        do {
            job.run = (struct record_run){0};
            job.status = record_store_read(&rig.stores[shard], &job);
            ok &= job.status != STATUS_OK || job.run.count == 0 || is_right(&job, shard, &left);
            free(job.run.records);
            job.is_first = false;
        } while (job.status == STATUS_OK && job.run.count > 0);
        if (job.status != STATUS_OK)
            return (err = job.error).status;
    }
    for (size_t map = 0; map < MAPS; map++)
        for (size_t i = 0; i < KEYS; i++)
            ok &= left.versions[map][i] < MAX_OF(left.floors[map], 1);
    cr_assert(ok, "the records of step %d are wrong", (int)state->id.step);
    return STATUS_OK;
}
