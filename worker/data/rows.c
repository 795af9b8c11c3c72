#include "worker/data/rows.h"

#include <errno.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "common/base/util.h"

#define FIRST_MAPPING_BYTES (64 << 10)
#define HUGE_PAGE_BYTES ((size_t)2 << 20)
#define WRITE_BYTES (256 << 10)

/* Not through a mapping, where a full disk would be a signal. */
enum status rows_file_write(const struct rows_file *file, const void *bytes, size_t size,
                            size_t offset, struct error *err)
{
    for (size_t done = 0; done < size;) {
        ssize_t count =
            pwrite(file->fd, (const char *)bytes + done, size - done, (off_t)(offset + done));
        if (count < 0 && errno != EINTR)
            return error_set(err, STATUS_FAILED,
                             "cannot write %s: %s; make room there, or change data.cache_dir",
                             file->name, strerror(errno));
        done += (size_t)MAX_OF(count, 0);
    }
    return STATUS_OK;
}

static void unmap(struct rows *rows)
{
    if (rows->bytes)
        munmap(rows->bytes, rows->mapped);
    rows->bytes = NULL;
    rows->used = rows->mapped = 0;
}

enum status rows_file_map(const struct rows_file *file, size_t size, struct rows *rows,
                          struct error *err)
{
    void *mapping = mmap(NULL, size, PROT_READ, MAP_SHARED, file->fd, 0);
    if (mapping == MAP_FAILED)
        return error_set(err, STATUS_FAILED,
                         "cannot map the %zu bytes of %s: %s; raise the limit on address space, or "
                         "split the table among the workers with {task}",
                         size, file->name, strerror(errno));
    unmap(rows);
    rows->bytes = mapping;
    rows->mapped = size;
    rows->is_on_disk = true;
    return STATUS_OK;
}

static enum status write_out(struct rows *rows, struct error *err)
{
    size_t size = rows->used;
    rows->used = 0;
    return rows_file_write(rows->file, rows->bytes, size, rows->count * rows->stride - size, err);
}

/* Growing a mapping copies nothing, and its unused end costs only address space, which may be
 * limited. */
enum status rows_add(struct rows *rows, void **row, struct error *err)
{
    if (rows->file && rows->used >= WRITE_BYTES && write_out(rows, err))
        return err->status;
    size_t needed = rows->used + rows->stride;
    if (needed > rows->mapped) {
        size_t size = MAX_OF(needed + needed / 8, FIRST_MAPPING_BYTES);
        bool is_large = size >= 8 * HUGE_PAGE_BYTES;
        if (is_large) /* The kernel then aligns it, and moves huge pages whole. */
            size += -size % HUGE_PAGE_BYTES;
        void *mapping = rows->bytes ? mremap(rows->bytes, rows->mapped, size, MREMAP_MAYMOVE)
                                    : mmap(NULL, size, PROT_READ | PROT_WRITE,
                                           MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
        if (mapping == MAP_FAILED)
            return error_no_memory(err);
        if (is_large)
            madvise(mapping, size, MADV_HUGEPAGE);
        rows->bytes = mapping;
        rows->mapped = size;
    }
    *row = rows->bytes + rows->used;
    rows->used = needed;
    rows->count++;
    return STATUS_OK;
}

enum status rows_finish(struct rows *rows, struct error *err)
{
    if (rows->file && rows->count &&
        (write_out(rows, err) || rows_file_map(rows->file, rows->count * rows->stride, rows, err)))
        return err->status;
    rows->file = NULL;
    return STATUS_OK;
}

void rows_fini(struct rows *rows)
{
    unmap(rows);
    *rows = (struct rows){0};
}

void rows_expect_shuffling(const struct rows *rows)
{
    if (rows->is_on_disk)
        madvise(rows->bytes, rows->mapped, MADV_RANDOM);
}

static size_t page_start(size_t offset)
{
    return offset - offset % (size_t)getpagesize();
}

bool rows_would_wait(const struct rows *rows, size_t row)
{
    unsigned char state;
    return rows->is_on_disk &&
           mincore(rows->bytes + page_start(row * rows->stride), 1, &state) == 0 && !(state & 1);
}

void rows_request(const struct rows *rows, size_t row)
{
    size_t start = page_start(row * rows->stride);
    madvise(rows->bytes + start, (row + 1) * rows->stride - start, MADV_WILLNEED);
}
