#include "daemon/host/storage.h"

#include <string.h>

#include "common/store/atomic_file.h"
#include "common/store/checkpoint.h"
#include "common/store/frozen_file.h"
#include "common/store/model_file.h"
#include "common/store/state_dir.h"
#include "daemon/core/alloc.h"
#include "daemon/host/history_file.h"
#include "daemon/host/journal.h"
#include "daemon/host/record_store.h"

struct lane {
    uv_work_t work;
    struct host *host;
    struct disk_job *running, *waiting;
};

struct storage {
    struct lane lanes[LANE_COUNT];
    struct record_store records; /* For LANE_CHECKPOINTS. */
    struct model_writer *output; /* For LANE_OUTPUTS, from the first rows on. Or NULL. */
};

static void drop_output(struct storage *storage)
{
    model_writer_free(storage->output);
    storage->output = NULL;
}

static enum status need_output(const struct storage *storage, const char *path, struct error *err)
{
    if (storage->output)
        return STATUS_OK;
    return error_set(err, STATUS_FAILED, "cannot write %s: some rows were not stored", path);
}

static enum status write_rows(struct storage *storage, const char *path, struct disk_job *job)
{
    const struct output_rows *rows = &job->rows;
    if (job->is_first) {
        drop_output(storage);
        return model_writer_open(path, job->declaration, job->summaries, &storage->output,
                                 &job->error);
    }
    enum status status = need_output(storage, path, &job->error);
    if (status == STATUS_OK)
        status = model_writer_add(storage->output, rows->table, rows->keys, rows->values,
                                  rows->count, &job->error);
    if (status != STATUS_OK)
        drop_output(storage);
    return status;
}

static enum status write_model(struct storage *storage, const char *path, struct disk_job *job)
{
    if (job->declaration->table_count == 0)
        return model_file_write(path, job->declaration, job->values, &job->error);
    enum status status = need_output(storage, path, &job->error);
    if (status == STATUS_OK)
        status = model_writer_finish(storage->output, job->declaration, job->values, &job->error);
    drop_output(storage);
    return status;
}

static enum status write_output(struct storage *storage, const struct config *config,
                                struct disk_job *job)
{
    enum status status = STATUS_OK;
    if (config->train.output)
        status = write_model(storage, config->train.output, job);
    if (status == STATUS_OK && config->train.history)
        status = history_write(config->train.history, config->job, &job->history, &job->error);
    return status;
}

static enum status write_result(const char *path, struct disk_job *job)
{
    struct iovec line[] = {{job->result, strlen(job->result)}, {"\n", 1}};
    return path ? atomic_file_write(path, line, COUNT_OF(line), &job->error) : STATUS_OK;
}

static enum status prune(struct record_store *records, struct disk_job *job)
{
    enum status status = checkpoint_prune(records->dir, records->shard, records->shards, job->ids,
                                          job->id_count, &job->error);
    return record_store_prune(records, job) == STATUS_OK ? status : STATUS_FAILED;
}

static enum status perform(struct storage *storage, const struct resources *resources,
                           struct disk_job *job)
{
    const char *dir = resources->config->state.dir;
    int shard = resources->options.task, shards = resources->config->cluster.shards;
    switch (job->work) {
    case DISK_LIST:
        return checkpoint_list(dir, shard, shards, &job->ids, &job->id_count, &job->error);
    case DISK_READ:
        return checkpoint_read(dir, job->id, shard, shards, &job->snapshot, &job->error);
    case DISK_WRITE:
        if (record_store_check(&storage->records, job->snapshot, &job->error) != STATUS_OK)
            return STATUS_FAILED;
        return checkpoint_write(dir, job->snapshot, &job->error);
    case DISK_READ_RECORDS:
        return record_store_read(&storage->records, job);
    case DISK_WRITE_RECORDS:
        return record_store_write(&storage->records, job->part, &job->error);
    case DISK_PRUNE:
        return prune(&storage->records, job);
    case DISK_READ_FROZEN:
        return frozen_file_read(dir, &job->frozen, &job->error);
    case DISK_WRITE_FROZEN:
        return frozen_file_write(dir, &job->frozen, &job->error);
    case DISK_OUTPUT_ROWS:
        return write_rows(storage, resources->config->train.output, job);
    case DISK_OUTPUT:
        return write_output(storage, resources->config, job);
    case DISK_HISTORY:
        return history_write(resources->config->train.history, resources->config->job,
                             &job->history, &job->error);
    case DISK_DIGEST:
        digest_text(job->values, job->value_count * sizeof(float), job->digest);
        return STATUS_OK;
    case DISK_RESULT:
        return write_result(resources->result_path, job);
    case DISK_JOURNAL:
        break;
    }
    return journal_commit(resources->journal, job->changes, job->change_count, &job->error);
}

static enum status check_folder(const struct resources *resources, struct disk_job *job)
{
    const char *dir = resources->config->state.dir;
    if (!dir || disk_lane_of(job->work) == LANE_OUTPUTS || job->work == DISK_RESULT)
        return STATUS_OK;
    return state_dir_verify(dir, resources->options.task, resources->state_lock_fd, &job->error);
}

/* The folder is checked before, as it may now be another job's, and after, as it may just have
 * gone. */
static void work(uv_work_t *request)
{
    struct lane *lane = request->data;
    const struct resources *resources = lane->host->resources;
    struct disk_job *job = lane->running;
    if ((job->status = check_folder(resources, job)) == STATUS_OK &&
        (job->status = perform(lane->host->storage, resources, job)) == STATUS_OK)
        job->status = check_folder(resources, job);
}

static void start_next(struct lane *lane);

static void after_work(uv_work_t *request, int status)
{
    (void)status;
    struct lane *lane = request->data;
    struct disk_job *job = lane->running;
    lane->running = NULL;
    server_disk_done(host_event(lane->host), job);
    start_next(lane);
}

static void start_next(struct lane *lane)
{
    if (lane->running || !lane->waiting)
        return;
    lane->running = lane->waiting;
    lane->waiting = lane->running->next;
    lane->work.data = lane;
    uv_queue_work(&lane->host->loop, &lane->work, work, after_work);
}

void storage_submit(struct storage *storage, struct disk_job *job)
{
    struct lane *lane = &storage->lanes[disk_lane_of(job->work)];
    struct disk_job **end = &lane->waiting;
    while (*end)
        end = &(*end)->next;
    *end = job;
    start_next(lane);
}

struct storage *storage_new(struct host *host)
{
    struct storage *storage = ALLOC(struct storage, 1);
    for (int lane = 0; lane < LANE_COUNT; lane++)
        storage->lanes[lane].host = host;
    const struct config *config = host->resources->config;
    storage->records = (struct record_store){config->state.dir, host->resources->options.task,
                                             .shards = config->cluster.shards};
    return storage;
}

void storage_free(struct storage *storage)
{
    record_store_fini(&storage->records);
    drop_output(storage);
    free(storage);
}
