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

struct lane {
    uv_work_t work;
    struct host *host;
    struct disk_job *running, *waiting;
};

struct storage {
    struct lane lanes[LANE_COUNT];
};

static enum status write_output(const struct config *config, struct disk_job *job)
{
    enum status status = STATUS_OK;
    if (config->train.output)
        status = model_file_write(config->train.output, job->declaration, job->values, &job->error);
    if (status == STATUS_OK && config->train.history)
        status = history_write(config->train.history, config->job, &job->history, &job->error);
    return status;
}

static enum status write_result(const char *path, struct disk_job *job)
{
    struct iovec line[] = {{job->result, strlen(job->result)}, {"\n", 1}};
    return path ? atomic_file_write(path, line, COUNT_OF(line), &job->error) : STATUS_OK;
}

static enum status perform(const struct resources *resources, struct disk_job *job)
{
    const char *dir = resources->config->state.dir;
    int shard = resources->options.task, shards = resources->config->cluster.shards;
    switch (job->work) {
    case DISK_LIST:
        return checkpoint_list(dir, shard, shards, &job->ids, &job->id_count, &job->error);
    case DISK_READ:
        return checkpoint_read(dir, job->id, shard, shards, &job->snapshot, &job->error);
    case DISK_WRITE:
        return checkpoint_write(dir, job->snapshot, &job->error);
    case DISK_PRUNE:
        return checkpoint_prune(dir, shard, shards, job->ids, job->id_count, &job->error);
    case DISK_READ_FROZEN:
        return frozen_file_read(dir, &job->frozen, &job->error);
    case DISK_WRITE_FROZEN:
        return frozen_file_write(dir, &job->frozen, &job->error);
    case DISK_OUTPUT:
        return write_output(resources->config, job);
    case DISK_HISTORY:
        return history_write(resources->config->train.history, resources->config->job,
                             &job->history, &job->error);
    case DISK_RESULT:
        return write_result(resources->result_path, job);
    case DISK_READ_RECORDS:
    case DISK_WRITE_RECORDS:
    case DISK_OUTPUT_ROWS:
        return error_set(&job->error, STATUS_FAILED, "this psd cannot store embedding tables");
    case DISK_JOURNAL:
        break;
    }
    return journal_commit(resources->journal, job->changes, job->change_count, &job->error);
}

static enum status check_folder(const struct resources *resources, struct disk_job *job)
{
    const char *dir = resources->config->state.dir;
    if (!dir || job->work == DISK_OUTPUT || job->work == DISK_HISTORY || job->work == DISK_RESULT)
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
        (job->status = perform(resources, job)) == STATUS_OK)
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
    return storage;
}

void storage_free(struct storage *storage)
{
    free(storage);
}
