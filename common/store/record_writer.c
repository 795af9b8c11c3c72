#include "common/store/record_writer.h"

#include <stdlib.h>
#include <string.h>

#include "common/base/util.h"
#include "common/store/atomic_file.h"
#include "common/store/record_format.h"

#define BUFFER_BYTES (4 * (RECORD_BLOCK_BYTES + RECORD_CHECKSUM_BYTES))
/* With more unsynced, a long write would hold up other files' syncs, and its own cancelling. */
#define SYNC_EVERY_BYTES ((uint64_t)64 << 20)
#define SORTED_MAX ((size_t)1 << 20) /* Records at once, which bounds the sort's memory. */
#define PREFETCH_AHEAD 8

struct record_writer {
    struct state_file name;
    struct atomic_file copies[STATE_COPIES];
    struct record_header header;
    int64_t floors[RECORD_MAPS_MAX];
    struct run_entry *runs;
    size_t run_capacity;
    int64_t last_key;
    uint64_t written, synced; /* The buffer's bytes belong at the first. */
    size_t used, sealed;      /* The open block lies between them. */
    char buffer[BUFFER_BYTES];
};

enum status record_writer_open(const char *dir, const struct state_file *name, size_t map_count,
                               struct record_writer **out, struct error *err)
{
    if (map_count > RECORD_MAPS_MAX || same_checkpoint(name->id, name->parent))
        return error_set(err, STATUS_FAILED, "the rows to store do not make a checkpoint");
    struct record_writer *writer = calloc(1, sizeof *writer);
    if (!writer)
        return error_no_memory(err);
    writer->name = *name;
    writer->header = (struct record_header){.format = RECORD_FORMAT, (uint32_t)map_count};
    memcpy(writer->header.magic, RECORD_MAGIC, sizeof writer->header.magic);
    writer->written = RECORD_RUNS_OFFSET;
    for (int copy = 0; copy < STATE_COPIES; copy++) {
        char path[PATH_MAX];
        writer->name.copy = copy;
        if (state_file_path(dir, &writer->name, path, err) != STATUS_OK ||
            atomic_file_open(&writer->copies[copy], path, err) != STATUS_OK) {
            record_writer_free(writer);
            return STATUS_FAILED;
        }
    }
    *out = writer;
    return STATUS_OK;
}

void record_writer_free(struct record_writer *writer)
{
    if (!writer)
        return;
    for (int copy = 0; copy < STATE_COPIES; copy++)
        atomic_file_discard(&writer->copies[copy]);
    free(writer->runs);
    free(writer);
}

static enum status put(struct record_writer *writer, uint64_t offset, const void *bytes,
                       size_t size, struct error *err)
{
    enum status status = STATUS_OK;
    for (int copy = 0; copy < STATE_COPIES && status == STATUS_OK; copy++)
        status = atomic_file_put(&writer->copies[copy], offset, bytes, size, err);
    return status;
}

static enum status sync_copies(struct record_writer *writer, struct error *err)
{
    enum status status = STATUS_OK;
    for (int copy = 0; copy < STATE_COPIES && status == STATUS_OK; copy++)
        status = atomic_file_sync(&writer->copies[copy], err);
    writer->synced = writer->written;
    return status;
}

/* Puts the checksum after the block, and returns the size of both. */
static size_t seal(const struct record_writer *writer, uint64_t offset, char *block, size_t size)
{
    uint64_t checksum = record_checksum(&writer->name, offset, block, size);
    memcpy(block + size, &checksum, sizeof checksum);
    return size + sizeof checksum;
}

/* Leaves room in the buffer for a whole block more. */
static enum status end_block(struct record_writer *writer, bool must_flush, struct error *err)
{
    if (writer->used > writer->sealed)
        writer->sealed += seal(writer, writer->written + writer->sealed,
                               writer->buffer + writer->sealed, writer->used - writer->sealed);
    writer->used = writer->sealed;
    if (!must_flush && BUFFER_BYTES - writer->used >= RECORD_BLOCK_BYTES + RECORD_CHECKSUM_BYTES)
        return STATUS_OK;
    enum status status = put(writer, writer->written, writer->buffer, writer->used, err);
    writer->written += writer->used;
    writer->used = writer->sealed = 0;
    if (status == STATUS_OK && writer->written - writer->synced >= SYNC_EVERY_BYTES)
        status = sync_copies(writer, err);
    return status;
}

static enum status begin_run(struct record_writer *writer, size_t map, size_t stride,
                             struct error *err)
{
    if (map >= writer->header.map_count || !record_stride_is_valid(stride) ||
        writer->header.run_count == RECORD_RUNS_MAX)
        return error_set(err, STATUS_FAILED, "the rows to store do not fit a checkpoint");
    if (!writer->runs || writer->header.run_count == writer->run_capacity) {
        writer->run_capacity = writer->run_capacity * 2 + 16;
        struct run_entry *runs = realloc(writer->runs, writer->run_capacity * sizeof *runs);
        if (!runs)
            return error_no_memory(err);
        writer->runs = runs;
    }
    writer->runs[writer->header.run_count++] =
        (struct run_entry){(uint32_t)map, (uint32_t)stride, 0};
    return end_block(writer, false, err);
}

enum status record_writer_add(struct record_writer *writer, size_t map, const struct record *record,
                              size_t stride, struct error *err)
{
    enum status status = STATUS_OK;
    if (!writer->runs || writer->runs[writer->header.run_count - 1].map != map ||
        record->key <= writer->last_key)
        status = begin_run(writer, map, stride, err);
    else if (writer->used - writer->sealed + stride > RECORD_BLOCK_BYTES)
        status = end_block(writer, false, err);
    if (status != STATUS_OK)
        return status;
    memcpy(writer->buffer + writer->used, record, stride);
    writer->used += stride;
    writer->runs[writer->header.run_count - 1].count++;
    writer->last_key = record->key;
    return STATUS_OK;
}

void record_writer_raise_floor(struct record_writer *writer, size_t map, int64_t floor)
{
    writer->floors[map] = MAX_OF(writer->floors[map], floor);
}

struct __attribute__((packed, aligned(4))) place {
    uint64_t bits; /* The key's, with the sign flipped so that they sort as it does. */
    uint32_t index;
};

/* A radix sort of the records' places, which passes over the bytes that all keys share. `places`
 * has room for twice as many, and the result is one of its halves. */
static const struct place *sort(const struct record_run *run, struct place *places)
{
    struct place *spare = places + run->count;
    uint32_t starts[sizeof(uint64_t)][256] = {0};
    for (size_t i = 0; i < run->count; i++) {
        places[i] =
            (struct place){(uint64_t)record_at(run, i)->key ^ UINT64_C(1) << 63, (uint32_t)i};
        for (size_t byte = 0; byte < COUNT_OF(starts); byte++)
            starts[byte][(uint8_t)(places[i].bits >> 8 * byte)]++;
    }
    for (size_t byte = 0; byte < COUNT_OF(starts); byte++) {
        uint32_t *start = starts[byte], sum = 0;
        if (start[(uint8_t)(places[0].bits >> 8 * byte)] == run->count)
            continue;
        for (size_t value = 0; value < COUNT_OF(*starts); value++) {
            sum += start[value];
            start[value] = sum - start[value];
        }
        for (size_t i = 0; i < run->count; i++)
            spare[start[(uint8_t)(places[i].bits >> 8 * byte)]++] = places[i];
        struct place *sorted = spare;
        spare = places;
        places = sorted;
    }
    return places;
}

static enum status add_sorted(struct record_writer *writer, size_t map,
                              const struct record_run *run, struct error *err)
{
    struct place *places = malloc(2 * run->count * sizeof *places);
    if (!places)
        return error_no_memory(err);
    const struct place *order = sort(run, places);
    enum status status = STATUS_OK;
    for (size_t i = 0; i < run->count && status == STATUS_OK; i++) {
        const char *ahead =
            (const char *)record_at(run, order[MIN_OF(i + PREFETCH_AHEAD, run->count - 1)].index);
        __builtin_prefetch(ahead);
        __builtin_prefetch(ahead + run->stride - 1);
        status = record_writer_add(writer, map, record_at(run, order[i].index), run->stride, err);
    }
    free(places);
    return status;
}

enum status record_writer_add_part(struct record_writer *writer, const struct record_part *part,
                                   struct error *err)
{
    if (part->run_count != writer->header.map_count)
        return error_set(err, STATUS_FAILED, "the rows to store are of other tables than before");
    enum status status = STATUS_OK;
    for (size_t map = 0; map < part->run_count; map++) {
        const struct record_run *run = &part->runs[map];
        record_writer_raise_floor(writer, map, run->floor);
        for (size_t first = 0; first < run->count && status == STATUS_OK; first += SORTED_MAX) {
            struct record_run some = {run->stride, MIN_OF(run->count - first, SORTED_MAX),
                                      .records = record_at(run, first)};
            status = add_sorted(writer, map, &some, err);
        }
    }
    return status;
}

enum status record_writer_finish(struct record_writer *writer, struct error *err)
{
    struct record_header *header = &writer->header;
    size_t size = record_index_bytes(header), floors = header->map_count * sizeof(int64_t);
    enum status status = end_block(writer, true, err);
    if (status != STATUS_OK)
        return status;
    char *index = malloc(size + RECORD_CHECKSUM_BYTES), start[RECORD_RUNS_OFFSET];
    if (!index)
        return error_no_memory(err);
    header->index_offset = writer->written;
    memcpy(start, header, sizeof *header);
    memcpy(index, writer->floors, floors);
    if (writer->runs)
        memcpy(index + floors, writer->runs, size - floors);
    status = put(writer, writer->written, index, seal(writer, writer->written, index, size), err);
    free(index);
    if (status == STATUS_OK)
        status = put(writer, 0, start, seal(writer, 0, start, sizeof *header), err);
    return status == STATUS_OK ? sync_copies(writer, err) : status;
}

enum status record_writer_commit(struct record_writer *writer, struct error *err)
{
    enum status status = STATUS_OK;
    for (int copy = 0; copy < STATE_COPIES && status == STATUS_OK; copy++)
        status = atomic_file_commit(&writer->copies[copy], err);
    return status;
}
