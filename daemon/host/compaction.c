#include "daemon/host/compaction.h"

#include <stdatomic.h>
#include <stdlib.h>

#include "common/base/log.h"
#include "common/base/thread.h"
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

static void *merge(void *argument)
{
    struct compaction *compaction = argument;
    struct error *reading = &compaction->reading, *writing = &compaction->writing;
    const struct record_chain *chain = &compaction->chain;
    struct state_file name = chain->links[0].name;
    struct record_reader *reader = NULL;
    name.parent = chain->links[chain->count - 1].name.parent;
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
