/* The bytes of a file of records. It is made of blocks, each followed by its checksum:
 *
 *   the header
 *   the runs, one after another, each cut into blocks of record_block_count records
 *   the index: each map's floor as an int64, then a run_entry for each run
 *
 * A run holds records of one map by ascending key. The copies of a file have the same bytes. */
#ifndef PSD_STORE_RECORD_FORMAT_H
#define PSD_STORE_RECORD_FORMAT_H

#include <xxhash.h>

#include "common/job/records.h"
#include "common/job/tables.h"
#include "common/store/state_names.h"

#define RECORD_MAGIC "psd.rows"
#define RECORD_FORMAT 1
#define RECORD_BLOCK_BYTES ((size_t)128 << 10) /* At most, and so the largest stride. */
#define RECORD_CHECKSUM_BYTES sizeof(uint64_t)
#define RECORD_MAPS_MAX (MAP_KINDS * TABLES_MAX)
#define RECORD_RUNS_MAX (1 << 22)

struct record_header {
    char magic[8];
    uint32_t format, map_count;
    uint64_t run_count, index_offset;
};

struct run_entry {
    uint32_t map, stride;
    uint64_t count; /* Above 0. */
};

#define RECORD_RUNS_OFFSET (sizeof(struct record_header) + RECORD_CHECKSUM_BYTES)

static inline bool record_stride_is_valid(size_t stride)
{
    return stride >= sizeof(struct record) && stride <= RECORD_BLOCK_BYTES &&
           stride % _Alignof(struct record) == 0;
}

static inline size_t record_block_count(size_t stride)
{
    return RECORD_BLOCK_BYTES / stride;
}

static inline size_t record_index_bytes(const struct record_header *header)
{
    return header->map_count * sizeof(int64_t) + header->run_count * sizeof(struct run_entry);
}

/* It covers the file's name and the block's place, so that no block passes for another. */
static inline uint64_t record_checksum(const struct state_file *name, uint64_t offset,
                                       const void *block, size_t size)
{
    int64_t place[] = {name->id.generation, name->id.step, name->parent.generation,
                       name->parent.step,   name->shard,   name->shards,
                       (int64_t)offset};
    return XXH3_64bits_withSeed(block, size, XXH3_64bits(place, sizeof place));
}

#endif
