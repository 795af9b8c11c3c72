#include "daemon/core/shard/rows/record_map.h"

#include <stdlib.h>
#include <string.h>

#include "common/base/util.h"

#ifndef BLOCK_BYTES_MIN                   /* The simulator's tables are tiny. */
#define BLOCK_BYTES_MIN ((size_t)4 << 20) /* Enough for huge pages. */
#endif
#define MARKS_A_WORD 64
#define RECORDS_MAX (UINT32_C(15) << 28)

/* psd aborts if its own small allocations fail, so tables must run out of memory before they do. */
#define HEADROOM_BYTES ((size_t)32 << 20)
#define HEADROOM_CHECKED_FROM ((size_t)1 << 20)

void record_map_init(struct record_map *map, size_t data_size,
                     const struct region_allocator *regions)
{
    *map = (struct record_map){regions, sizeof(struct record) + data_size,
                               .block_shift = RECORD_FIRST_SHIFT};
    while (map->stride << map->block_shift < BLOCK_BYTES_MIN)
        map->block_shift++;
}

void record_map_clear(struct record_map *map)
{
    for (size_t i = 0; i < map->block_count; i++)
        map->regions->destroy(map->blocks[i].region);
    for (size_t i = 0; i < RECORD_MAP_PARTITIONS; i++)
        map->regions->destroy(map->partitions[i].region);
    free(map->blocks);
    record_map_init(map, map->stride - sizeof(struct record), map->regions);
}

static struct region *allocate(struct record_map *map, size_t size)
{
    struct region *region = map->regions->create(size), *headroom = NULL;
    if (region && size >= HEADROOM_CHECKED_FROM &&
        !(headroom = map->regions->create(HEADROOM_BYTES))) {
        map->regions->destroy(region);
        return NULL;
    }
    map->regions->destroy(headroom);
    map->bytes += region ? size : 0;
    return region;
}

static void release(struct record_map *map, struct region *region)
{
    map->bytes -= region ? region->size : 0;
    map->regions->destroy(region);
}

/* ---- The index: linear probing, with each entry's home worked out from the entry alone ---- */

static size_t partition_of(uint64_t hash)
{
    return hash % RECORD_MAP_PARTITIONS;
}

static uint32_t tag_of(uint64_t hash)
{
    return (uint32_t)(hash / RECORD_MAP_PARTITIONS);
}

static uint32_t home_of(const struct index_partition *partition, uint32_t tag)
{
    return (uint32_t)((uint64_t)tag * partition->capacity >> 32);
}

static uint32_t after(const struct index_partition *partition, uint32_t at)
{
    return at + 1 == partition->capacity ? 0 : at + 1;
}

/* The first entry from `at` on that is empty or has the tag. */
static uint32_t probe(const struct index_partition *partition, uint32_t at, uint32_t tag)
{
    while (partition->entries[at] && partition->entries[at] >> 32 != tag)
        at = after(partition, at);
    return at;
}

/* The key's entry, or else an empty one. Its partition must have some. */
static uint64_t *entry_of(const struct record_map *map, int64_t key)
{
    uint64_t hash = table_mix(key);
    const struct index_partition *partition = &map->partitions[partition_of(hash)];
    for (uint32_t at = home_of(partition, tag_of(hash));; at = after(partition, at)) {
        uint64_t *entry = &partition->entries[at = probe(partition, at, tag_of(hash))];
        if (!*entry || record_map_at(map, (uint32_t)*entry - 1)->key == key)
            return entry;
    }
}

uint32_t record_map_find(const struct record_map *map, int64_t key)
{
    return map->partitions[partition_of(table_mix(key))].count ? (uint32_t)*entry_of(map, key) - 1
                                                               : RECORD_NONE;
}

void record_map_find_batch(const struct record_map *map, const int64_t *keys, size_t count,
                           size_t wanted, uint32_t *numbers)
{
    uint64_t hashes[RECORD_MAP_BATCH];
    for (size_t i = 0; i < count; i++) {
        const struct index_partition *partition =
            &map->partitions[partition_of(hashes[i] = table_mix(keys[i]))];
        numbers[i] = home_of(partition, tag_of(hashes[i]));
        if (partition->count)
            __builtin_prefetch(&partition->entries[numbers[i]]);
    }
    for (size_t i = 0; i < count; i++) {
        const struct index_partition *partition = &map->partitions[partition_of(hashes[i])];
        numbers[i] =
            partition->count
                ? (uint32_t)partition->entries[probe(partition, numbers[i], tag_of(hashes[i]))] - 1
                : RECORD_NONE;
        if (numbers[i] == RECORD_NONE)
            continue;
        const char *record = (const char *)record_map_at(map, numbers[i]);
        size_t size = MIN_OF(sizeof(struct record) + wanted, 4 * CACHE_LINE_BYTES);
        for (size_t at = 0; at < size; at += CACHE_LINE_BYTES)
            __builtin_prefetch(record + at);
        __builtin_prefetch(record + size - 1);
    }
    for (size_t i = 0; i < count; i++)
        if (numbers[i] != RECORD_NONE && record_map_at(map, numbers[i])->key != keys[i])
            numbers[i] = record_map_find(map, keys[i]);
}

static void place_entry(struct index_partition *partition, uint64_t entry)
{
    uint32_t at = home_of(partition, (uint32_t)(entry >> 32));
    while (partition->entries[at])
        at = after(partition, at);
    partition->entries[at] = entry;
    partition->count++;
}

/* Partitions start at different sizes within a page, so that they fill up in different steps. While
 * they are small, the mapping of their memory costs more than any spare room in it. */
static uint64_t next_capacity(uint64_t capacity, size_t index)
{
    return capacity == 0      ? 256 + 8 * index
           : capacity < 4096  ? capacity * 4
           : capacity < 32768 ? capacity * 2
                              : capacity * 5 / 4;
}

static bool grow_partition(struct record_map *map, size_t index)
{
    struct index_partition *old = &map->partitions[index];
    uint64_t capacity = next_capacity(old->capacity, index);
    struct region *region =
        capacity < UINT32_MAX ? allocate(map, capacity * sizeof(uint64_t)) : NULL;
    if (!region)
        return false;
    struct index_partition grown = {region, region->base, 0, (uint32_t)capacity};
    for (uint32_t at = 0; at < old->capacity; at++)
        if (old->entries[at])
            place_entry(&grown, old->entries[at]);
    release(map, old->region);
    *old = grown;
    return true;
}

/* Closes the gap with whichever later entries could no longer be found across it. */
static void erase_entry(struct index_partition *partition, uint32_t gap)
{
    for (uint32_t at = after(partition, gap); partition->entries[at]; at = after(partition, at)) {
        uint32_t home = home_of(partition, (uint32_t)(partition->entries[at] >> 32));
        if (gap < at ? home <= gap || home > at : home <= gap && home > at) {
            partition->entries[gap] = partition->entries[at];
            gap = at;
        }
    }
    partition->entries[gap] = 0;
    partition->count--;
}

/* ---- The records ---- */

static size_t mark_words(size_t records)
{
    return (records + MARKS_A_WORD - 1) / MARKS_A_WORD;
}

static bool add_block(struct record_map *map)
{
    size_t room = record_map_locate(map, map->capacity).block_size;
    size_t marks = mark_words(room) * sizeof(uint64_t);
    struct record_block *blocks = realloc(map->blocks, (map->block_count + 1) * sizeof *blocks);
    map->blocks = blocks ? blocks : map->blocks;
    struct region *region = blocks ? allocate(map, marks + room * map->stride) : NULL;
    if (!region)
        return false;
    blocks[map->block_count++] =
        (struct record_block){region, (char *)region->base + marks, region->base};
    map->capacity += (uint32_t)room;
    return true;
}

uint32_t record_map_add(struct record_map *map, int64_t key)
{
    uint64_t hash = table_mix(key);
    struct index_partition *partition = &map->partitions[partition_of(hash)];
    if (map->count == RECORDS_MAX || (map->count == map->capacity && !add_block(map)) ||
        (partition->count >= partition->capacity / 5 * 4 &&
         !grow_partition(map, partition_of(hash))))
        return RECORD_NONE;
    record_map_at(map, map->count)->key = key;
    place_entry(partition, (uint64_t)tag_of(hash) << 32 | ++map->count);
    return map->count - 1;
}

/* Sets the record's mark, and returns what it was. */
static bool swap_mark(struct record_map *map, uint32_t number, bool changed)
{
    struct record_place place = record_map_locate(map, number);
    uint64_t *word = &map->blocks[place.block].changed[place.index / MARKS_A_WORD];
    uint64_t bit = UINT64_C(1) << place.index % MARKS_A_WORD, was = *word & bit;
    *word = changed ? *word | bit : *word & ~bit;
    return was;
}

void record_map_remove(struct record_map *map, uint32_t number)
{
    struct record *record = record_map_at(map, number);
    struct index_partition *partition = &map->partitions[partition_of(table_mix(record->key))];
    erase_entry(partition, (uint32_t)(entry_of(map, record->key) - partition->entries));
    uint32_t last = --map->count;
    bool last_changed = swap_mark(map, last, false);
    if (number == last)
        return;
    *entry_of(map, record_map_at(map, last)->key) -= last - number;
    memcpy(record, record_map_at(map, last), map->stride);
    swap_mark(map, number, last_changed);
}

struct record *record_map_touch(struct record_map *map, uint32_t number, int64_t version)
{
    struct record *record = record_map_at(map, number);
    record->version = (uint32_t)version;
    swap_mark(map, number, true);
    return record;
}

void record_map_mark_all(struct record_map *map)
{
    for (uint32_t number = 0; number < map->count;) {
        struct record_place place = record_map_locate(map, number);
        size_t run = MIN_OF(MIN_OF(place.block_size, MARKS_A_WORD), map->count - number);
        map->blocks[place.block].changed[place.index / MARKS_A_WORD] =
            UINT64_MAX >> (MARKS_A_WORD - run);
        number += (uint32_t)run;
    }
}

uint32_t record_map_take_changed(struct record_map *map, uint32_t from)
{
    while (from < map->count) {
        struct record_place place = record_map_locate(map, from);
        size_t bit = place.index % MARKS_A_WORD;
        uint64_t marks = map->blocks[place.block].changed[place.index / MARKS_A_WORD] >> bit;
        if (marks) {
            from += (uint32_t)__builtin_ctzll(marks);
            swap_mark(map, from, false);
            return from;
        }
        from += (uint32_t)MIN_OF(MARKS_A_WORD - bit, place.block_size - place.index);
    }
    return RECORD_NONE;
}

size_t record_map_count_changed(const struct record_map *map)
{
    size_t count = 0;
    for (const struct record_block *it = map->blocks; it && it < map->blocks + map->block_count;
         it++)
        for (const uint64_t *word = it->changed; (const char *)word < it->records; word++)
            count += (size_t)__builtin_popcountll(*word);
    return count;
}
