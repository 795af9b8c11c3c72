#include "common/store/record_reader.h"

#include <stdlib.h>

#include "common/base/util.h"

/* ---- Finding the files ---- */

static enum status load_link(struct record_reader *reader, const char *dir,
                             const struct chain_link *link, struct error *err)
{
    struct record_file *file = &reader->files[reader->file_count++];
    *file = (struct record_file){dir, link->name, .damage = &reader->damage};
    /* Starting with the copy that is missing has it reported. */
    file->name.copy = link->copies < STATE_COPIES ? (link->name.copy + 1) % STATE_COPIES : 0;
    if (record_file_load(file, err) != STATUS_OK)
        return STATUS_FAILED;
    reader->map_count = reader->files[0].map_count;
    if (file->map_count != reader->map_count)
        return error_set(err, STATUS_FAILED, "the files of rows in %s are of different tables",
                         dir);
    return STATUS_OK;
}

enum status record_reader_open_chain(const char *dir, const struct record_chain *chain,
                                     struct record_reader **out, struct error *err)
{
    struct record_reader *reader = calloc(1, sizeof *reader);
    if (!reader)
        return error_no_memory(err);
    reader->files = calloc(chain->count + 1, sizeof *reader->files);
    enum status status = reader->files ? STATUS_OK : error_no_memory(err);
    for (size_t i = 0; i < chain->count && status == STATUS_OK; i++)
        status = load_link(reader, dir, &chain->links[i], err);
    if (status == STATUS_OK)
        *out = reader;
    else
        record_reader_free(reader);
    return status;
}

/* Whether the two shards' shares of the keys overlap. Each is a fraction of one range. */
static bool overlaps(const struct state_file *writer, int shard, int shards)
{
    return writer->shard * shards < (shard + 1) * writer->shards &&
           shard * writer->shards < (writer->shard + 1) * shards;
}

enum status record_reader_open(const char *dir, struct checkpoint_id id, int shard, int shards,
                               struct record_reader **out, struct error *err)
{
    struct state_file *files, head = {.id = id, .shards = shards};
    struct record_chain chains = {0};
    size_t count;
    enum status status = state_files_list(dir, &files, &count, err);
    if (status != STATUS_OK)
        return status;
    for (size_t i = 0; i < count; i++) /* A generation has one number of shards. */
        if (files[i].shards && same_checkpoint(files[i].id, id))
            head.shards = files[i].shards;
    for (; head.shard < head.shards && status == STATUS_OK; head.shard++)
        if (overlaps(&head, shard, shards))
            status = record_chain_find(dir, files, count, &head, &chains, err);
    if (status == STATUS_OK)
        status = record_reader_open_chain(dir, &chains, out, err);
    if (status == STATUS_OK) {
        (*out)->shard = shard;
        (*out)->shards = shards;
        (*out)->is_resharded = head.shards != shards;
    }
    free(chains.links);
    free(files);
    return status;
}

void record_reader_free(struct record_reader *reader)
{
    if (!reader)
        return;
    for (size_t i = 0; i < reader->file_count; i++)
        record_file_fini(&reader->files[i]);
    free(reader->files);
    free(reader);
}

/* ---- Merging their runs ---- */

struct cursor {
    struct record_file *file;
    struct stored_run unread;
    int64_t floor;
    char *block;
    size_t at, size; /* Bytes: where its record is in the block, and where the block ends. */
};

/* Cursors lie newest first, so of two with one key the earlier wins. */
struct contender {
    int64_t key;
    struct cursor *cursor;
};

static const struct record *record_of(const struct cursor *cursor)
{
    return (const struct record *)(cursor->block + cursor->at);
}

static enum status read_block(struct cursor *cursor, struct error *err)
{
    struct stored_run *run = &cursor->unread;
    size_t count = MIN_OF(run->count, record_block_count(run->stride));
    uint64_t offset = run->offset;
    cursor->at = 0;
    cursor->size = count * run->stride;
    run->count -= count;
    run->offset += cursor->size + RECORD_CHECKSUM_BYTES;
    if (!cursor->block && !(cursor->block = malloc(cursor->size + RECORD_CHECKSUM_BYTES)))
        return error_no_memory(err);
    return record_file_read(cursor->file, offset, cursor->block, cursor->size, err);
}

static bool precedes(struct contender a, struct contender b)
{
    return (a.key < b.key) | ((a.key == b.key) & (a.cursor < b.cursor));
}

static void sift_down(struct record_scan *scan, size_t at)
{
    struct contender *heap = scan->heap, moving = heap[at];
    for (size_t child; (child = 2 * at + 1) < scan->heap_count; at = child) {
        child += child + 1 < scan->heap_count && precedes(heap[child + 1], heap[child]);
        if (!precedes(heap[child], moving))
            break;
        heap[at] = heap[child];
    }
    heap[at] = moving;
}

/* Moves every cursor past the lowest key. */
static enum status pass_key(struct record_scan *scan, struct error *err)
{
    struct contender *top = scan->heap;
    for (int64_t key = top->key; scan->heap_count > 0 && top->key == key; sift_down(scan, 0)) {
        struct cursor *cursor = top->cursor;
        cursor->at += scan->stride;
        if (cursor->at == cursor->size && cursor->unread.count == 0) {
            *top = scan->heap[--scan->heap_count];
            continue;
        }
        if (cursor->at == cursor->size && read_block(cursor, err) != STATUS_OK)
            return STATUS_FAILED;
        if ((top->key = record_of(cursor)->key) <= key)
            return error_set(err, STATUS_FAILED, "a file of rows in %s is out of order",
                             cursor->file->dir);
    }
    return STATUS_OK;
}

/* Goes on to a record that is live and this shard's, unless it is at one. */
static enum status settle(struct record_scan *scan, struct error *err)
{
    const struct record_reader *reader = scan->reader;
    scan->record = NULL;
    while (scan->heap_count > 0) {
        const struct record *record = record_of(scan->heap->cursor);
        if (record->version >= scan->heap->cursor->floor &&
            (!reader->is_resharded ||
             table_shard_of(record->key, reader->shards) == reader->shard)) {
            scan->record = record;
            break;
        }
        if (pass_key(scan, err) != STATUS_OK)
            return STATUS_FAILED;
    }
    return STATUS_OK;
}

enum status record_scan_next(struct record_scan *scan, struct error *err)
{
    scan->record = NULL;
    return pass_key(scan, err) == STATUS_OK ? settle(scan, err) : STATUS_FAILED;
}

static enum status add_cursor(struct record_scan *scan, struct cursor start, struct error *err)
{
    if (scan->stride && scan->stride != start.unread.stride)
        return error_set(err, STATUS_FAILED, "the files of rows in %s are of different tables",
                         start.file->dir);
    scan->stride = start.unread.stride;
    struct cursor *cursor = &scan->cursors[scan->cursor_count++];
    *cursor = start;
    if (read_block(cursor, err) != STATUS_OK)
        return STATUS_FAILED;
    scan->heap[scan->heap_count++] = (struct contender){record_of(cursor)->key, cursor};
    return STATUS_OK;
}

enum status record_scan_init(struct record_scan *scan, struct record_reader *reader, size_t map,
                             struct error *err)
{
    struct record_file *files = reader->files, *end = files + reader->file_count;
    size_t count = 1;
    for (const struct record_file *file = files; file < end; file++)
        for (size_t i = 0; i < file->run_count; i++)
            count += file->runs[i].map == map;
    *scan = (struct record_scan){.reader = reader,
                                 .cursors = calloc(count, sizeof *scan->cursors),
                                 .heap = calloc(count, sizeof *scan->heap)};
    if (!scan->cursors || !scan->heap)
        return error_no_memory(err);

    int64_t floor = 0;
    for (struct record_file *file = files; file < end; file++) {
        if (file == files || file->name.shard != file[-1].name.shard) { /* A chain's head. */
            floor = end[-1].name.parent.generation == 0 ? file->floors[map] : 0;
            scan->floor = MAX_OF(scan->floor, file->floors[map]);
        }
        for (size_t i = file->run_count; i-- > 0;)
            if (file->runs[i].map == map &&
                add_cursor(scan, (struct cursor){file, file->runs[i], .floor = floor}, err) !=
                    STATUS_OK)
                return STATUS_FAILED;
    }
    for (size_t at = scan->heap_count / 2; at-- > 0;)
        sift_down(scan, at);
    return settle(scan, err);
}

void record_scan_fini(struct record_scan *scan)
{
    for (size_t i = 0; i < scan->cursor_count; i++)
        free(scan->cursors[i].block);
    free(scan->cursors);
    free(scan->heap);
    *scan = (struct record_scan){0};
}
