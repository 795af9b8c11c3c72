/* A checkpoint's live records, merged from its chains of files through a block of memory for each
 * run. Every call blocks, and every fault is STATUS_FAILED. */
#ifndef PSD_STORE_RECORD_READER_H
#define PSD_STORE_RECORD_READER_H

#include "common/store/record_chain.h"
#include "common/store/record_file.h"

struct record_reader {
    struct record_file *files; /* Chain after chain, each newest first. */
    size_t file_count, map_count;
    int shard, shards;
    bool is_resharded;   /* Another number of shards wrote the files. */
    struct error damage; /* Unless STATUS_OK, a copy is bad or missing, and the other served. */
};

/* For the keys of one shard; shard 0 of 1 has all. It borrows `dir`, and the caller owns *out. */
enum status record_reader_open(const char *dir, struct checkpoint_id id, int shard, int shards,
                               struct record_reader **out, struct error *err);

/* For just these links. If the last is no base, dead records are given too, as they may hide older
 * ones. */
enum status record_reader_open_chain(const char *dir, const struct record_chain *chain,
                                     struct record_reader **out, struct error *err);
void record_reader_free(struct record_reader *reader);

/* One map's records, by ascending key. A reader may have several scans, and must outlive them. */
struct record_scan {
    size_t stride; /* 0 if no file has a record of the map. */
    int64_t floor;
    const struct record *record; /* NULL after the last. It lasts until the scan moves on. */

    const struct record_reader *reader;
    struct cursor *cursors;
    struct contender *heap;
    size_t cursor_count, heap_count;
};

/* Goes to the first record. Call record_scan_fini whatever the outcome. */
enum status record_scan_init(struct record_scan *scan, struct record_reader *reader, size_t map,
                             struct error *err);
enum status record_scan_next(struct record_scan *scan, struct error *err);

/* Leaves it zeroed, and accepts it so. */
void record_scan_fini(struct record_scan *scan);

#endif
