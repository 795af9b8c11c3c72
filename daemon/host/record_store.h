/* A shard's embedding tables in the state directory: what lasts from one disk job to the next.
 * Every call blocks, and they are made one at a time. Trouble that loses nothing is only logged. */
#ifndef PSD_HOST_RECORD_STORE_H
#define PSD_HOST_RECORD_STORE_H

#include "common/store/record_reader.h"
#include "common/store/record_writer.h"
#include "daemon/core/disk.h"

/* Starts as zeros, but for the first three members. */
struct record_store {
    const char *dir;
    int shard, shards;

    struct record_writer *writer;
    struct checkpoint_id writing, written; /* The second is the last that got all its parts. */
    int next_part;

    struct record_reader *reader;
    struct record_scan scan;
    size_t next_map;

    struct compaction *compaction;
    struct checkpoint_id compacting;
    bool is_damaged;    /* The last restore met a bad copy, and no compaction has mended it. */
    bool is_mending;    /* The compaction began after that. */
    int pause, resting; /* Prunes to let pass after a failed compaction, and those still to. */
};

void record_store_fini(struct record_store *store);

/* DISK_WRITE_RECORDS and DISK_READ_RECORDS. */
enum status record_store_write(struct record_store *store, const struct record_part *part,
                               struct error *err);
enum status record_store_read(struct record_store *store, struct disk_job *job);

/* Fails unless the snapshot may be stored: a shard that lists it must have its records too. */
enum status record_store_check(const struct record_store *store, const struct snapshot *snapshot,
                               struct error *err);

/* DISK_PRUNE. It also puts a finished compaction in place, and starts the next that is due. */
enum status record_store_prune(struct record_store *store, struct disk_job *job);

#endif
