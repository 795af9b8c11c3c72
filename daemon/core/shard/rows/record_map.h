/* A growing map from keys to records of one size, without collisions. Records lie end to end, in no
 * order. The index is in partitions that grow one at a time, so that no step waits for a whole
 * rehash. Beside its data a record costs 12 bytes, and in the index of a large map 10 to 13. */
#ifndef PSD_CORE_RECORD_MAP_H
#define PSD_CORE_RECORD_MAP_H

#include "common/base/region.h"
#include "common/base/util.h"
#include "common/job/records.h"
#include "common/job/tables.h"

#define RECORD_MAP_PARTITIONS 32
#define RECORD_MAP_BATCH 64  /* Keys whose misses of the cache are worth overlapping. */
#define RECORD_FIRST_SHIFT 2 /* The first block holds 2 to this power. */
#define RECORD_NONE UINT32_MAX

struct index_partition {
    struct region *region;
    uint64_t *entries; /* 32 bits of the key's hash, then its record's number plus one; or 0. */
    uint32_t count, capacity;
};

struct record_block {
    struct region *region;
    char *records;
    uint64_t *changed; /* A bit a record. */
};

struct record_map {
    const struct region_allocator *regions;
    size_t stride, bytes; /* The second is of all its memory. */
    uint32_t count, capacity;
    unsigned block_shift; /* Blocks double until they hold 2 to this power. */
    struct record_block *blocks;
    size_t block_count;
    struct index_partition partitions[RECORD_MAP_PARTITIONS];
};

void record_map_init(struct record_map *map, size_t data_size,
                     const struct region_allocator *regions);
/* Frees all its memory, and leaves it empty. */
void record_map_clear(struct record_map *map);

struct record_place {
    size_t block, index, block_size;
};

static inline struct record_place record_map_locate(const struct record_map *map, uint32_t number)
{
    uint32_t shifted = number + (1 << RECORD_FIRST_SHIFT);
    unsigned shift = MIN_OF(31 - (unsigned)__builtin_clz(shifted), map->block_shift);
    size_t size = (size_t)1 << shift;
    return (struct record_place){shift - RECORD_FIRST_SHIFT + (shifted >> shift) - 1,
                                 shifted & (size - 1), size};
}

/* Only the removal of another can move or renumber a record. */
static inline struct record *record_map_at(const struct record_map *map, uint32_t number)
{
    struct record_place place = record_map_locate(map, number);
    return (struct record *)(map->blocks[place.block].records + place.index * map->stride);
}

/* Gives RECORD_NONE for a key that has no record. */
uint32_t record_map_find(const struct record_map *map, int64_t key);
/* The same for up to RECORD_MAP_BATCH keys. It brings `wanted` bytes of data into the cache. */
void record_map_find_batch(const struct record_map *map, const int64_t *keys, size_t count,
                           size_t wanted, uint32_t *numbers);

/* For a key that has none; only the key is set. RECORD_NONE when out of memory or numbers. */
uint32_t record_map_add(struct record_map *map, int64_t key);
/* The last record takes its number. */
void record_map_remove(struct record_map *map, uint32_t number);

/* Gives the record a new version, and marks it as changed. */
struct record *record_map_touch(struct record_map *map, uint32_t number, int64_t version);
void record_map_mark_all(struct record_map *map);
/* Finds the first marked record from `from` on and unmarks it. RECORD_NONE if there is none. */
uint32_t record_map_take_changed(struct record_map *map, uint32_t from);
size_t record_map_count_changed(const struct record_map *map);

#endif
