/* A link's unsent output: bytes that it has copied, interleaved with payloads that it only points
 * at and with descriptors to pass. A zeroed one is empty. */
#ifndef PSD_TRANSPORT_OUTBOX_H
#define PSD_TRANSPORT_OUTBOX_H

#include "common/transport/fifo.h"
#include "common/transport/stream.h"

struct outbox {
    struct fifo segments;
    struct fifo copied; /* The bytes of the segments that point nowhere, in their order. */
    size_t size;        /* Of all segments. */
};

/* Makes room for one message with `copied_size` bytes to copy, so that adding it cannot fail. */
bool outbox_reserve(struct outbox *outbox, size_t copied_size);

/* Takes over `passed_fd`, which goes out with the first of the bytes, unless it is -1. */
void outbox_copy(struct outbox *outbox, const void *bytes, size_t size, int passed_fd);
void outbox_point_at(struct outbox *outbox, const void *bytes, size_t size);

/* Copies all that is only pointed at. False, with nothing changed, when out of memory. */
bool outbox_spill(struct outbox *outbox);

enum status outbox_flush(struct outbox *outbox, struct stream *stream, struct error *err);
void outbox_fini(struct outbox *outbox);

#endif
