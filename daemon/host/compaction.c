#include "daemon/host/compaction.h"

#include <inttypes.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/statvfs.h>

#include "common/base/log.h"
#include "common/base/thread.h"
#include "common/base/util.h"
#include "common/store/record_reader.h"
#include "common/store/record_writer.h"

struct compaction {
    const char *dir;
    struct record_chain chain;
    pthread_t thread;
    atomic_bool is_cancelled, is_over;
    /* The thread's, until it is joined. */
    struct record_writer *writer;
    struct error reading, writing;
};

static bool goes_on(const struct compaction *compaction)
{
    return compaction->reading.status == STATUS_OK && compaction->writing.status == STATUS_OK &&
           !atomic_load_explicit(&compaction->is_cancelled, memory_order_relaxed);
}

static void merge_map(struct compaction *compaction, struct record_reader *reader, size_t map)
{
    struct error *reading = &compaction->reading, *writing = &compaction->writing;
    struct record_scan scan;
    reading->status = record_scan_init(&scan, reader, map, reading);
    record_writer_raise_floor(compaction->writer, map, scan.floor);
    while (goes_on(compaction) && scan.record) {
        writing->status =
            record_writer_add(compaction->writer, map, scan.record, scan.stride, writing);
        reading->status = record_scan_next(&scan, reading);
    }
    record_scan_fini(&scan);
}

/* A merge that fills the disk could fail a checkpoint, and with it the job. This reckons with the
 * largest link, and one more like the newest. */
static enum status check_room(const char *dir, const struct record_chain *chain, struct error *err)
{
    uint64_t largest = 0;
    for (size_t i = 0; i < chain->count; i++)
        largest = MAX_OF(largest, chain->links[i].bytes);
    uint64_t wanted = STATE_COPIES * (largest + chain->links[0].bytes);
    struct statvfs disk;
    if (statvfs(dir, &disk) != 0 || disk.f_blocks == 0 || disk.f_bavail * disk.f_frsize >= wanted)
        return STATUS_OK;
    return error_set(err, STATUS_FAILED, "%s needs %" PRIu64 " MiB free for that", dir,
                     (wanted >> 20) + 1);
}

static void *merge(void *argument)
{
    struct compaction *compaction = argument;
    struct error *reading = &compaction->reading, *writing = &compaction->writing;
    const struct record_chain *chain = &compaction->chain;
    struct state_file name = chain->links[0].name;
    struct record_reader *reader = NULL;
    name.parent = chain->links[chain->count - 1].name.parent;
    if (check_room(compaction->dir, chain, writing) == STATUS_OK)
        reading->status = record_reader_open_chain(compaction->dir, chain, &reader, reading);
    if (reader) {
        writing->status = record_writer_open(compaction->dir, &name, reader->map_count,
                                             &compaction->writer, writing);
        for (size_t map = 0; map < reader->map_count && goes_on(compaction); map++)
            merge_map(compaction, reader, map);
        if (reader->damage.status != STATUS_OK)
            log_line(LEVEL_WARNING, "%s; compacting from its other copy", reader->damage.text);
    }
    record_reader_free(reader);
    if (goes_on(compaction))
        writing->status = record_writer_finish(compaction->writer, writing);
    if (!goes_on(compaction)) { /* The next checkpoint may need the space. */
        record_writer_free(compaction->writer);
        compaction->writer = NULL;
    }
    atomic_store(&compaction->is_over, true);
    return NULL;
}

struct compaction *compaction_start(const char *dir, struct record_chain chain)
{
    struct compaction *compaction = calloc(1, sizeof *compaction);
    if (compaction) {
        compaction->dir = dir;
        compaction->chain = chain;
        if (thread_start(&compaction->thread, merge, compaction))
            return compaction;
    }
    free(chain.links);
    free(compaction);
    return NULL;
}

bool compaction_is_over(const struct compaction *compaction)
{
    return atomic_load(&compaction->is_over);
}

static void release(struct compaction *compaction)
{
    record_writer_free(compaction->writer);
    free(compaction->chain.links);
    free(compaction);
}

enum status compaction_commit(struct compaction *compaction, bool *is_unreadable, struct error *err)
{
    pthread_join(compaction->thread, NULL);
    *is_unreadable = compaction->reading.status != STATUS_OK;
    *err = *is_unreadable ? compaction->reading : compaction->writing;
    enum status status =
        compaction->writer ? record_writer_commit(compaction->writer, err) : err->status;
    release(compaction);
    return status;
}

void compaction_cancel(struct compaction *compaction)
{
    if (!compaction)
        return;
    atomic_store(&compaction->is_cancelled, true);
    pthread_join(compaction->thread, NULL);
    release(compaction);
}
