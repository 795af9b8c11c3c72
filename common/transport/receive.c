/* Headers, and whatever payload comes in the same read, pass through a buffer on the stack. The
 * rest of a payload goes from the socket straight to its destination. */
#include <inttypes.h>
#include <string.h>

#include "common/base/util.h"
#include "common/transport/link_private.h"

#define SCRATCH_SIZE (16 * 1024)
/* Behind a long payload there is probably another, so little more than its header is read. */
#define READ_AHEAD 512
#define BUDGET_BYTES (4 << 20)
#define BUDGET_READS 32

static size_t payload_filled(const struct link *link)
{
    return (size_t)link->incoming.size - link->missing;
}

/* Where the payload's next bytes go. The link's own buffer at most doubles each time, so that a
 * peer must send the bytes for which it claims memory. */
static enum status payload_room(struct link *link, struct iovec *room, struct error *err)
{
    if (link->destination) {
        *room = (struct iovec){link->destination + payload_filled(link), link->missing};
        return STATUS_OK;
    }
    size_t size = MIN_OF(link->missing, MAX_OF(link->document.size, SCRATCH_SIZE));
    if (!fifo_reserve(&link->document, size))
        return error_no_memory(err);
    *room = (struct iovec){fifo_tail(&link->document), size};
    return STATUS_OK;
}

static void deliver(struct link *link, const struct link_receiver *receiver)
{
    if (!receiver->deliver(receiver->context, &link->incoming))
        link->reading_ended = true;
}

static void payload_advance(struct link *link, const struct link_receiver *receiver, size_t size)
{
    link->missing -= size;
    if (!link->destination)
        link->document.size += size;
    if (link->missing > 0)
        return;
    link->incoming.payload = link->destination ? link->destination : fifo_head(&link->document);
    deliver(link, receiver);
    fifo_consume(&link->document, link->document.size);
}

static enum status payload_begin(struct link *link, const struct link_receiver *receiver,
                                 struct error *err)
{
    const struct message *header = &link->incoming;
    void *into = NULL;
    if (receiver->place && !receiver->place(receiver->context, header, &into)) {
        link->reading_ended = true;
        return STATUS_OK;
    }
    if (!into && header->size > WIRE_DOCUMENT_MAX)
        return error_set(err, STATUS_INVALID,
                         "a \"%s\" message claims %" PRId64 " bytes; the limit is %d",
                         message_name(header->type), header->size, WIRE_DOCUMENT_MAX);
    link->destination = into;
    link->missing = (size_t)header->size;
    return STATUS_OK;
}

static enum status handle_header(struct link *link, const struct link_receiver *receiver,
                                 struct error *err)
{
    struct message *header = &link->incoming;
    bool is_handled, is_lent = header->lent_region != 0 || header->lent_offset != 0;
    if (is_lent && !link->is_shared)
        return error_set(err, STATUS_INVALID, "a message lends memory over TCP");
    enum status status = admit_header(link, header, &is_handled, err);
    if (status != STATUS_OK || is_handled)
        return status;
    if (is_lent)
        status = loans_borrow(&link->loans, header, err);
    else if (header->size > 0)
        return payload_begin(link, receiver, err);
    if (status == STATUS_OK)
        deliver(link, receiver);
    return status;
}

/* Works through bytes in the scratch buffer, and keeps an incomplete header for the next read. */
static enum status parse(struct link *link, const struct link_receiver *receiver, const char *bytes,
                         size_t size, struct error *err)
{
    while (size > 0 && !link->reading_ended) {
        size_t used;
        enum status status;
        if (link->missing > 0) {
            struct iovec room;
            if ((status = payload_room(link, &room, err)) != STATUS_OK)
                return status;
            used = MIN_OF(size, room.iov_len);
            memcpy(room.iov_base, bytes, used);
            payload_advance(link, receiver, used);
        } else {
            status = message_decode(link->decoder, bytes, size, &link->incoming, &used, err);
            if (status == STATUS_OK && used > 0)
                status = handle_header(link, receiver, err);
            if (status != STATUS_OK)
                return status;
            if (used == 0) {
                memcpy(link->partial, bytes, size); /* The decoder refuses a longer one. */
                link->partial_size = size;
                break;
            }
        }
        bytes += used;
        size -= used;
    }
    return STATUS_OK;
}

static enum status read_once(struct link *link, const struct link_receiver *receiver,
                             struct transfer *transfer, struct error *err)
{
    char scratch[SCRATCH_SIZE];
    size_t kept = link->partial_size;
    struct iovec room = {0};
    transfer_init(transfer);
    if (link->missing > 0) {
        enum status status = payload_room(link, &room, err);
        if (status != STATUS_OK)
            return status;
        transfer_add(transfer, room.iov_base, room.iov_len);
    }
    bool in_long_payload = link->missing > 0 && link->incoming.size > SCRATCH_SIZE;
    transfer_add(transfer, scratch + kept, in_long_payload ? READ_AHEAD : sizeof scratch - kept);

    enum status status = link->stream.kind->read(&link->stream, transfer, err);
    if (status == STATUS_OK && transfer->passed_fd >= 0)
        status = loans_take_fd(&link->loans, transfer->passed_fd, err);
    if (status != STATUS_OK || transfer->moved == 0)
        return status;

    size_t direct = MIN_OF(transfer->moved, room.iov_len);
    if (direct > 0)
        payload_advance(link, receiver, direct);
    memcpy(scratch, link->partial, kept);
    link->partial_size = 0;
    return parse(link, receiver, scratch, kept + transfer->moved - direct, err);
}

static enum status read_within_budget(struct link *link, const struct link_receiver *receiver,
                                      struct error *err)
{
    size_t total = 0;
    for (int reads = 1; !link->reading_ended; reads++) {
        struct transfer transfer;
        enum status status = read_once(link, receiver, &transfer, err);
        if (status != STATUS_OK || transfer.backlog == BACKLOG_NONE)
            return status;
        total += transfer.moved;
        if (transfer.backlog == BACKLOG_SOCKET && (reads >= BUDGET_READS || total >= BUDGET_BYTES))
            break;
    }
    return STATUS_OK;
}

enum status link_receive(struct link *link, const struct link_receiver *receiver, struct error *err)
{
    if (link->stream.fd < 0)
        return error_set(err, STATUS_FAILED, "the connection was closed");
    enum status status = STATUS_OK;
    if (link->admission == ADMISSION_FIRST_BYTE)
        status = admit_first_byte(link, err);
    if (status == STATUS_OK && link->admission != ADMISSION_FIRST_BYTE)
        status = read_within_budget(link, receiver, err);
    if (status != STATUS_OK)
        link->reading_ended = true;
    return status;
}
