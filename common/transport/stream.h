/* What a link frames its messages over: a non-blocking stream of bytes. socket.c has the TCP and
 * the Unix kind, tls.c the encrypted one. */
#ifndef PSD_TRANSPORT_STREAM_H
#define PSD_TRANSPORT_STREAM_H

#include <stdbool.h>
#include <stddef.h>
#include <sys/uio.h>

#include "common/base/error.h"
#include "common/transport/key.h"

/* What is left after a read. */
enum backlog {
    BACKLOG_NONE,   /* Nothing, or nothing worth a system call before the next poll. */
    BACKLOG_SOCKET, /* Perhaps more, which polling would report. */
    BACKLOG_HIDDEN, /* Perhaps more, which polling would not report. */
};

#define TRANSFER_PARTS_MAX 64

/* One read or write. */
struct transfer {
    struct iovec parts[TRANSFER_PARTS_MAX];
    size_t count;
    int passed_fd;        /* Goes or came with the bytes, on a Unix socket; else -1. */
    size_t moved;         /* Result: bytes read or written, which may be none. */
    enum backlog backlog; /* Result of a read. */
};

struct stream;

struct stream_kind {
    enum status (*read)(struct stream *stream, struct transfer *transfer, struct error *err);
    /* Moves fewer bytes than offered only if the socket is full. Keeps no pointer to them. */
    enum status (*write)(struct stream *stream, struct transfer *transfer, struct error *err);
    void (*release)(struct stream *stream); /* Or NULL. */
};

struct stream {
    const struct stream_kind *kind;
    int fd;
    bool handshaking; /* Writes take nothing yet. */
    size_t held;      /* The stream's own bytes that wait for the socket; any write sends them. */
    struct tls *tls;
};

extern const struct stream_kind tcp_stream, unix_stream;

/* Turns a TCP stream into a TLS one. Reading drives the handshake, which ends in STATUS_REFUSED
 * unless the peer proves that it has the key. Borrows the key. */
enum status stream_start_tls(struct stream *stream, const struct key *key, bool is_server,
                             struct error *err);

void stream_close(struct stream *stream);

/* Sets a connected TCP socket up for bursts that somebody is waiting for. */
void socket_tune_tcp(int fd);

/* Whether a Unix socket's peer runs as this process's user. */
bool socket_peer_is_same_user(int fd);

static inline void transfer_init(struct transfer *transfer)
{
    transfer->count = transfer->moved = 0;
    transfer->passed_fd = -1;
    transfer->backlog = BACKLOG_NONE;
}

static inline void transfer_add(struct transfer *transfer, const void *bytes, size_t size)
{
    transfer->parts[transfer->count++] = (struct iovec){(void *)bytes, size};
}

size_t transfer_size(const struct transfer *transfer);

/* A connection's first byte tells TLS (a handshake or an alert) from a plain message (a map). */
static inline bool starts_tls(unsigned char byte)
{
    return byte == 0x15 || byte == 0x16;
}

static inline bool starts_message(unsigned char byte)
{
    return (byte & 0xf0) == 0x80 || byte == 0xde || byte == 0xdf;
}

#endif
