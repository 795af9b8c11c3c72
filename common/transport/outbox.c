#include "common/transport/outbox.h"

#include <unistd.h>

#include "common/base/util.h"

struct segment {
    const char *outside; /* NULL if the bytes are in `copied`. */
    size_t size;
    int passed_fd;
};

static size_t segment_count(const struct outbox *outbox)
{
    return outbox->segments.size / sizeof(struct segment);
}

static struct segment *segment_at(const struct outbox *outbox, size_t index)
{
    return (struct segment *)fifo_head(&outbox->segments) + index;
}

bool outbox_reserve(struct outbox *outbox, size_t copied_size)
{
    return fifo_reserve(&outbox->segments, 2 * sizeof(struct segment)) &&
           fifo_reserve(&outbox->copied, copied_size);
}

void outbox_copy(struct outbox *outbox, const void *bytes, size_t size, int passed_fd)
{
    size_t count = segment_count(outbox);
    if (count > 0 && !segment_at(outbox, count - 1)->outside && passed_fd < 0)
        segment_at(outbox, count - 1)->size += size;
    else
        fifo_append(&outbox->segments, &(struct segment){NULL, size, passed_fd},
                    sizeof(struct segment));
    fifo_append(&outbox->copied, bytes, size);
    outbox->size += size;
}

void outbox_point_at(struct outbox *outbox, const void *bytes, size_t size)
{
    fifo_append(&outbox->segments, &(struct segment){bytes, size, -1}, sizeof(struct segment));
    outbox->size += size;
}

bool outbox_spill(struct outbox *outbox)
{
    if (outbox->size == outbox->copied.size)
        return true;
    struct fifo all = {0};
    if (!fifo_reserve(&all, outbox->size))
        return false;
    const char *copied = fifo_head(&outbox->copied);
    for (size_t i = 0; i < segment_count(outbox); i++) {
        struct segment *segment = segment_at(outbox, i);
        fifo_append(&all, segment->outside ? segment->outside : copied, segment->size);
        if (!segment->outside)
            copied += segment->size;
        segment->outside = NULL;
    }
    fifo_fini(&outbox->copied);
    outbox->copied = all;
    return true;
}

/* A write passes at most one descriptor, at its start. */
static void gather(const struct outbox *outbox, struct transfer *transfer)
{
    const char *copied = fifo_head(&outbox->copied);
    size_t count = MIN_OF(segment_count(outbox), TRANSFER_PARTS_MAX);
    transfer_init(transfer);
    for (size_t i = 0; i < count; i++) {
        const struct segment *segment = segment_at(outbox, i);
        if (i == 0)
            transfer->passed_fd = segment->passed_fd;
        else if (segment->passed_fd >= 0)
            break;
        transfer_add(transfer, segment->outside ? segment->outside : copied, segment->size);
        if (!segment->outside)
            copied += segment->size;
    }
}

static void consume(struct outbox *outbox, size_t size)
{
    outbox->size -= size;
    while (size > 0) {
        struct segment *segment = segment_at(outbox, 0);
        size_t part = MIN_OF(size, segment->size);
        if (segment->passed_fd >= 0)
            close(segment->passed_fd);
        segment->passed_fd = -1;
        if (segment->outside)
            segment->outside += part;
        else
            fifo_consume(&outbox->copied, part);
        size -= part;
        segment->size -= part;
        if (segment->size == 0)
            fifo_consume(&outbox->segments, sizeof *segment);
    }
}

enum status outbox_flush(struct outbox *outbox, struct stream *stream, struct error *err)
{
    struct transfer transfer;
    do {
        gather(outbox, &transfer);
        enum status status = stream->kind->write(stream, &transfer, err);
        if (status != STATUS_OK)
            return status;
        consume(outbox, transfer.moved);
    } while (outbox->size > 0 && transfer.moved == transfer_size(&transfer));
    return STATUS_OK;
}

void outbox_fini(struct outbox *outbox)
{
    consume(outbox, outbox->size);
    fifo_fini(&outbox->segments);
    fifo_fini(&outbox->copied);
}
