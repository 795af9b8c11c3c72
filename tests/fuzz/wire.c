/* Feeds a peer's bytes to a real link. The first byte chooses the kind of link and where payloads
 * go; the second, the size of the pieces in which the rest arrives. */
#include <poll.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

#include "common/base/util.h"
#include "common/transport/link.h"
#include "common/transport/listen.h"
#include "common/transport/regions.h"
#include "common/transport/stream.h"

enum mode { MODE_ACCEPTED = 1, MODE_LOCAL = 2, MODE_PLACES = 4, MODE_PASSES_REGION = 8 };

#define PLACED_MAX (1 << 20)

struct reader {
    bool places;
    void *placed;
    volatile unsigned char sum;
};

static bool place(void *context, const struct message *header, void **into)
{
    struct reader *reader = context;
    free(reader->placed);
    *into = reader->placed =
        reader->places && header->size <= PLACED_MAX ? malloc((size_t)header->size) : NULL;
    return true;
}

/* Whatever was accepted can be read to its end, and encodes to a header that decodes. */
static bool deliver(void *context, const struct message *message)
{
    struct reader *reader = context;
    for (int64_t i = 0; i < message->size; i++)
        reader->sum += ((const unsigned char *)message->payload)[i];

    char head[WIRE_HEADER_MAX + WIRE_PREFIX_MAX];
    size_t size = message_encode(message, head), used;
    struct decoder *decoder = decoder_new();
    struct message again;
    struct error err;
    if (message_decode(decoder, head, size, &again, &used, &err) != STATUS_OK || used != size ||
        again.type != message->type || again.size != message->size)
        abort();
    decoder_free(decoder);
    return true;
}

static enum status drain(struct link *link, struct reader *reader)
{
    struct link_receiver receiver = {reader, place, deliver};
    struct error err;
    enum status status = STATUS_OK;
    while (status == STATUS_OK &&
           poll(&(struct pollfd){.fd = link_fd(link), .events = POLLIN}, 1, 0) > 0)
        status = link_receive(link, &receiver, &err);
    return status;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static const struct local_offer offer = {.fd = -1, .name = "name", .token = "token"};
    int fds[2];
    if (size < 2 || socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, fds) != 0)
        return 0;
    int mode = data[0];
    size_t piece = 1 + (size_t)data[1] * data[1];
    struct link *link = mode & MODE_ACCEPTED ? link_accept(fds[0], NULL, &offer, mode & MODE_LOCAL)
                                             : link_connect(fds[0], NULL, mode & MODE_LOCAL);
    struct region *region = mode & MODE_PASSES_REGION ? shareable_regions.create(4096) : NULL;
    struct reader reader = {.places = mode & MODE_PLACES};
    struct error err;
    for (size_t at = 2; at < size;) {
        struct transfer transfer;
        transfer_init(&transfer);
        transfer_add(&transfer, data + at, MIN_OF(piece, size - at));
        transfer.passed_fd = region && at == 2 ? region->fd : -1;
        if (unix_stream.write(&(struct stream){.fd = fds[1]}, &transfer, &err) != STATUS_OK ||
            drain(link, &reader) != STATUS_OK)
            break;
        at += transfer.moved;
    }
    close(fds[1]);
    link_free(link);
    shareable_regions.destroy(region);
    free(reader.placed);
    return 0;
}
