#include <errno.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

#include "common/transport/link_private.h"

/* Up to this size, copying a payload costs less than another part in a vectored write. */
#define COPIED_PAYLOAD_MAX 1024

static struct link *link_new(int fd, bool is_local)
{
    struct link *link = calloc(1, sizeof *link);
    if (!link || !(link->decoder = decoder_new())) {
        free(link);
        close(fd);
        return NULL;
    }
    link->stream = (struct stream){.kind = is_local ? &unix_stream : &tcp_stream, .fd = fd};
    link->is_shared = is_local;
    if (!is_local)
        socket_tune_tcp(fd);
    return link;
}

struct link *link_accept(int fd, const struct key *key, const struct local_offer *offer,
                         bool is_local)
{
    struct link *link = link_new(fd, is_local);
    if (!link)
        return NULL;
    link->admission = is_local ? ADMISSION_TOKEN : ADMISSION_FIRST_BYTE;
    link->key = key;
    link->offer = offer;
    link->stream.handshaking = key && !is_local; /* Nothing may go out in the clear. */
    return link;
}

struct link *link_connect(int fd, const struct key *key, bool is_local)
{
    struct link *link = link_new(fd, is_local);
    struct error err;
    if (link && key && stream_start_tls(&link->stream, key, false, &err) != STATUS_OK) {
        link_free(link);
        return NULL;
    }
    return link;
}

void link_close(struct link *link)
{
    link->reading_ended = true;
    stream_close(&link->stream);
    outbox_fini(&link->outbox);
}

void link_free(struct link *link)
{
    if (!link)
        return;
    link_close(link);
    loans_fini(&link->loans);
    fifo_fini(&link->document);
    decoder_free(link->decoder);
    free(link);
}

int link_fd(const struct link *link)
{
    return link->stream.fd;
}

bool link_is_shared(const struct link *link)
{
    return link->is_shared;
}

bool link_is_handshaking(const struct link *link)
{
    return link->stream.handshaking;
}

enum status link_send(struct link *link, const struct message *message, struct error *err)
{
    if (link->stream.fd < 0)
        return STATUS_OK;
    size_t size = (size_t)message->size;
    bool copies = !message->region || size <= COPIED_PAYLOAD_MAX;
    if (!outbox_reserve(&link->outbox, FRAME_HEAD_MAX + (copies ? size : 0)))
        return error_no_memory(err);

    struct message header = *message;
    int passed_fd = -1;
    header.lent_region = 0; /* The message may be one that was received. */
    errno = 0;
    bool is_lent = link->is_shared && loans_lend(&link->loans, &header, &passed_fd);
    if (!is_lent && errno == EMFILE) /* A loan may be larger than the peer takes as bytes. */
        return error_set(err, STATUS_FAILED, "out of descriptors");
    char head[FRAME_HEAD_MAX];
    outbox_copy(&link->outbox, head, message_encode(&header, head), passed_fd);
    if (is_lent)
        return STATUS_OK;
    if (copies)
        outbox_copy(&link->outbox, message->payload, size, -1);
    else
        outbox_point_at(&link->outbox, message->payload, size);
    return STATUS_OK;
}

enum status link_flush(struct link *link, struct error *err)
{
    if (link->stream.fd < 0)
        return error_set(err, STATUS_FAILED, "the connection was closed");
    return link_unsent(link) > 0 ? outbox_flush(&link->outbox, &link->stream, err) : STATUS_OK;
}

size_t link_unsent(const struct link *link)
{
    /* Messages behind a handshake wait for the peer, not for the socket. */
    return link->stream.held + (link->stream.handshaking ? 0 : link->outbox.size);
}

enum status link_spill(struct link *link, struct error *err)
{
    return outbox_spill(&link->outbox) ? STATUS_OK : error_no_memory(err);
}
