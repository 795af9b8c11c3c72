#include "common/store/record_file.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "common/base/text.h"
#include "common/store/atomic_file.h"

static enum status read_copy(const struct record_file *file, uint64_t offset, void *block,
                             size_t size, struct error *err)
{
    char path[PATH_MAX];
    if (state_file_path(file->dir, &file->name, path, err) != STATUS_OK)
        return STATUS_FAILED;
    int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK); /* Opening a FIFO would wait. */
    int problem = fd < 0 ? errno : file_read_at(fd, offset, block, size + RECORD_CHECKSUM_BYTES);
    if (fd >= 0)
        close(fd);
    if (problem)
        return error_set(err, STATUS_FAILED, "cannot read %s: %s", path,
                         problem == ENODATA ? "it is cut short" : strerror(problem));
    uint64_t checksum = record_checksum(&file->name, offset, block, size);
    if (memcmp((char *)block + size, &checksum, sizeof checksum) != 0)
        return error_set(err, STATUS_FAILED,
                         "%s is damaged: the checksum of the block at byte %" PRIu64
                         " does not match",
                         path, offset);
    return STATUS_OK;
}

enum status record_file_read(struct record_file *file, uint64_t offset, void *block, size_t size,
                             struct error *err)
{
    struct error fault;
    if (read_copy(file, offset, block, size, &fault) == STATUS_OK)
        return STATUS_OK;
    file->name.copy = (file->name.copy + 1) % STATE_COPIES;
    if (read_copy(file, offset, block, size, err) != STATUS_OK)
        return error_set(err, STATUS_FAILED, "%.700s, and its other copy is no better", fault.text);
    if (file->damage->status == STATUS_OK)
        *file->damage = fault;
    return STATUS_OK;
}

static enum status refuse(const struct record_file *file, const char *reason, struct error *err)
{
    char name[STATE_NAME_MAX];
    state_file_name(&file->name, name);
    return error_set(err, STATUS_FAILED, "%s/%s: %s", file->dir, name, reason);
}

static enum status load_header(struct record_file *file, struct record_header *header,
                               struct error *err)
{
    char block[RECORD_RUNS_OFFSET] = {0}, reason[128] = "";
    enum status status = record_file_read(file, 0, block, sizeof *header, err);
    memcpy(header, block, sizeof *header);
    bool is_ours = memcmp(header->magic, RECORD_MAGIC, sizeof header->magic) == 0;
    /* The version comes first, as another format may be checksummed in another way. */
    if (is_ours && header->format != RECORD_FORMAT)
        text_append(reason, sizeof reason,
                    "it is in format %" PRIu32
                    ", and this release reads format %d; use a newer one",
                    header->format, RECORD_FORMAT);
    else if (status == STATUS_OK &&
             (!is_ours || header->map_count > RECORD_MAPS_MAX ||
              header->run_count > RECORD_RUNS_MAX || header->index_offset > INT64_MAX / 2))
        text_copy(reason, sizeof reason, "its header is not that of a file of rows");
    return reason[0] ? refuse(file, reason, err) : status;
}

/* The runs must fill the space between the header and the index. */
static bool place_runs(struct record_file *file, const struct run_entry *entries, uint64_t end)
{
    uint64_t offset = RECORD_RUNS_OFFSET;
    for (size_t i = 0; i < file->run_count; i++) {
        struct run_entry entry = entries[i];
        if (entry.map >= file->map_count || !record_stride_is_valid(entry.stride) ||
            entry.count == 0 || offset > end || entry.count > (end - offset) / entry.stride)
            return false;
        file->runs[i] = (struct stored_run){entry.map, entry.stride, entry.count, offset};
        uint64_t blocks = (entry.count - 1) / record_block_count(entry.stride) + 1;
        offset += entry.count * entry.stride + blocks * RECORD_CHECKSUM_BYTES;
    }
    return offset == end;
}

enum status record_file_load(struct record_file *file, struct error *err)
{
    struct record_header header;
    if (load_header(file, &header, err) != STATUS_OK)
        return STATUS_FAILED;
    size_t size = record_index_bytes(&header);
    file->map_count = header.map_count;
    file->run_count = header.run_count;
    file->floors = malloc(size + RECORD_CHECKSUM_BYTES);
    file->runs = calloc(file->run_count + 1, sizeof *file->runs);
    if (!file->floors || !file->runs)
        return error_no_memory(err);
    if (record_file_read(file, header.index_offset, file->floors, size, err) != STATUS_OK)
        return STATUS_FAILED;
    if (!place_runs(file, (const void *)(file->floors + file->map_count), header.index_offset))
        return refuse(file, "its index does not fit its contents", err);
    return STATUS_OK;
}

void record_file_fini(struct record_file *file)
{
    free(file->floors);
    free(file->runs);
}
