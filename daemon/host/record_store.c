#include "daemon/host/record_store.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "common/base/log.h"
#include "common/base/util.h"
#include "daemon/host/compaction.h"

#define RUN_BYTES ((size_t)4 << 20)
#define PAUSE_MAX 32

static void stop_writing(struct record_store *store)
{
    record_writer_free(store->writer);
    store->writer = NULL;
}

static void stop_reading(struct record_store *store)
{
    record_scan_fini(&store->scan);
    record_reader_free(store->reader);
    store->reader = NULL;
    store->next_map = 0;
}

void record_store_fini(struct record_store *store)
{
    compaction_cancel(store->compaction);
    stop_writing(store);
    stop_reading(store);
}

static enum status add_part(struct record_store *store, const struct record_part *part,
                            struct error *err)
{
    if (part->number == 0) {
        struct state_file name = {STATE_RECORDS, part->shard, part->shards, part->id,
                                  .parent = part->parent};
        stop_writing(store);
        store->writing = part->id;
        store->next_part = 0;
        if (record_writer_open(store->dir, &name, part->run_count, &store->writer, err) !=
            STATUS_OK)
            return STATUS_FAILED;
    }
    if (!store->writer || !same_checkpoint(part->id, store->writing) ||
        part->number != store->next_part++)
        return error_set(err, STATUS_FAILED, "some rows of step %" PRId64 " were not stored",
                         part->id.step);
    return record_writer_add_part(store->writer, part, err);
}

enum status record_store_write(struct record_store *store, const struct record_part *part,
                               struct error *err)
{
    enum status status = add_part(store, part, err);
    if (status == STATUS_OK && !part->is_last)
        return STATUS_OK;
    if (status == STATUS_OK)
        status = record_writer_finish(store->writer, err);
    if (status == STATUS_OK)
        status = record_writer_commit(store->writer, err);
    if (status == STATUS_OK)
        store->written = part->id;
    stop_writing(store);
    return status;
}

enum status record_store_check(const struct record_store *store, const struct snapshot *snapshot,
                               struct error *err)
{
    if (!snapshot->has_tables || same_checkpoint(snapshot->id, store->written))
        return STATUS_OK;
    return error_set(err, STATUS_FAILED, "some rows of step %" PRId64 " were not stored",
                     snapshot->id.step);
}

static enum status read_run(struct record_store *store, struct disk_job *job)
{
    struct record_scan *scan = &store->scan;
    struct record_run *run = &job->run;
    job->is_resharded = store->reader->is_resharded;
    *run = (struct record_run){0};
    while (!scan->record && store->next_map < store->reader->map_count) {
        record_scan_fini(scan);
        if (record_scan_init(scan, store->reader, store->next_map++, &job->error) != STATUS_OK)
            return STATUS_FAILED;
    }
    if (!scan->record)
        return STATUS_OK;
    job->map = store->next_map - 1;
    *run = (struct record_run){scan->stride, 0, scan->floor, malloc(RUN_BYTES)};
    enum status status = run->records ? STATUS_OK : error_no_memory(&job->error);
    while (status == STATUS_OK && scan->record && (run->count + 1) * run->stride <= RUN_BYTES) {
        memcpy(record_at(run, run->count++), scan->record, run->stride);
        status = record_scan_next(scan, &job->error);
    }
    return status;
}

enum status record_store_read(struct record_store *store, struct disk_job *job)
{
    if (job->is_first) {
        stop_writing(store);
        stop_reading(store);
        if (record_reader_open(store->dir, job->id, store->shard, store->shards, &store->reader,
                               &job->error) != STATUS_OK)
            return STATUS_FAILED;
    }
    if (!store->reader)
        return error_set(&job->error, STATUS_FAILED, "no rows are being read");
    enum status status = read_run(store, job);
    if (status == STATUS_OK && job->run.count > 0)
        return STATUS_OK;
    const struct error *damage = &store->reader->damage;
    if (status == STATUS_OK && damage->status != STATUS_OK)
        log_line(LEVEL_WARNING, "%s; its other copy was used", damage->text);
    store->is_damaged = damage->status != STATUS_OK;
    store->is_mending = false;
    stop_reading(store);
    return status;
}

static void note_failure(struct record_store *store, const char *reason)
{
    log_line(LEVEL_WARNING, "the stored rows were not compacted, which loses nothing: %s", reason);
    store->resting = store->pause = MIN_OF(store->pause * 2 + 1, PAUSE_MAX);
}

/* Changes to rows that cannot be read back are worthless. */
static void note_loss(struct disk_job *job, const char *reason)
{
    log_line(LEVEL_WARNING, "%s; the next checkpoint will hold every row", reason);
    job->needs_base = true;
}

static bool commit_compaction(struct record_store *store, struct disk_job *job)
{
    struct error err;
    bool is_unreadable;
    enum status status = compaction_commit(store->compaction, &is_unreadable, &err);
    store->compaction = NULL;
    if (status == STATUS_OK)
        store->pause = 0;
    else if (is_unreadable)
        note_loss(job, err.text);
    else
        note_failure(store, err.text);
    store->is_damaged &= status != STATUS_OK || !store->is_mending;
    return status == STATUS_OK;
}

static enum status consider_compaction(struct record_store *store, struct disk_job *job)
{
    struct state_file *files,
        head = {STATE_RECORDS, store->shard, store->shards, .id = job->ids[0]};
    struct record_chain chain = {0};
    struct error err;
    size_t count;
    if (state_files_list(store->dir, &files, &count, &job->error) != STATUS_OK)
        return STATUS_FAILED;
    if (record_chain_find(store->dir, files, count, &head, &chain, &err) != STATUS_OK)
        note_loss(job, err.text);
    free(files);
    chain.count =
        job->needs_base || store->compaction ? 0 : record_chain_due(&chain, store->is_damaged);
    if (chain.count == 0 || store->resting > 0) {
        store->resting -= store->resting > 0;
        free(chain.links);
        return STATUS_OK;
    }
    store->compacting = head.id;
    store->is_mending = store->is_damaged;
    if (!(store->compaction = compaction_start(store->dir, chain)))
        note_failure(store, "out of memory or threads");
    return STATUS_OK;
}

enum status record_store_prune(struct record_store *store, struct disk_job *job)
{
    if (store->written.generation == 0) /* The job has no tables. */
        return STATUS_OK;
    /* After a failure the new names may not be durable, until the next checkpoint makes them so. */
    if (store->compaction && compaction_is_over(store->compaction) &&
        !commit_compaction(store, job))
        return STATUS_OK;
    size_t count = job->id_count;
    struct checkpoint_id *keep = calloc(count + 2, sizeof *keep);
    if (!keep)
        return error_no_memory(&job->error);
    memcpy(keep, job->ids, count * sizeof *keep);
    keep[count++] = store->written; /* The next checkpoint's parent, committed or not. */
    if (store->compaction)
        keep[count++] = store->compacting;
    enum status status =
        record_chain_prune(store->dir, store->shard, store->shards, keep, count, &job->error);
    free(keep);
    return job->id_count > 0 && consider_compaction(store, job) != STATUS_OK ? STATUS_FAILED
                                                                             : status;
}
