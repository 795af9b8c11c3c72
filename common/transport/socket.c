/* The streams that are a bare socket. */
#include <errno.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "common/transport/endpoint.h"
#include "common/transport/stream.h"

union one_descriptor {
    struct cmsghdr header;
    char bytes[CMSG_SPACE(sizeof(int))];
};

size_t transfer_size(const struct transfer *transfer)
{
    size_t size = 0;
    for (size_t i = 0; i < transfer->count; i++)
        size += transfer->parts[i].iov_len;
    return size;
}

static enum status receive_parts(int fd, struct msghdr *message, struct transfer *transfer,
                                 struct error *err)
{
    message->msg_iov = transfer->parts;
    message->msg_iovlen = transfer->count;
    ssize_t got = recvmsg(fd, message, MSG_DONTWAIT | MSG_CMSG_CLOEXEC);
    if (got == 0)
        return error_set(err, STATUS_FAILED, "the connection was closed");
    if (got < 0 && errno != EAGAIN && errno != EINTR)
        return error_set(err, STATUS_FAILED, "the connection broke: %s", strerror(errno));
    transfer->moved = got < 0 ? 0 : (size_t)got;
    transfer->backlog = transfer->moved == transfer_size(transfer) ? BACKLOG_SOCKET : BACKLOG_NONE;
    return STATUS_OK;
}

/* MSG_EOR keeps TCP from merging writes that wait into packets of 64 KiB. Connections that share a
 * busy link take turns by packet, and a chunk is updated only once every worker's has got through,
 * so with such long turns few values would come back while gradients still go out. */
static enum status send_parts(int fd, struct msghdr *message, struct transfer *transfer,
                              struct error *err)
{
    if (transfer->count == 0)
        return STATUS_OK;
    message->msg_iov = transfer->parts;
    message->msg_iovlen = transfer->count;
    ssize_t put = sendmsg(fd, message, MSG_DONTWAIT | MSG_NOSIGNAL | MSG_EOR);
    if (put >= 0)
        transfer->moved = (size_t)put;
    else if (errno == EPIPE || errno == ECONNRESET)
        transfer->moved = transfer_size(transfer); /* Reading finds the peer's last words first. */
    else if (errno != EAGAIN && errno != EINTR)
        return error_set(err, STATUS_FAILED, "the connection broke: %s", strerror(errno));
    return STATUS_OK;
}

static enum status tcp_read(struct stream *stream, struct transfer *transfer, struct error *err)
{
    return receive_parts(stream->fd, &(struct msghdr){0}, transfer, err);
}

static enum status tcp_write(struct stream *stream, struct transfer *transfer, struct error *err)
{
    return send_parts(stream->fd, &(struct msghdr){0}, transfer, err);
}

static enum status unix_read(struct stream *stream, struct transfer *transfer, struct error *err)
{
    union one_descriptor control;
    /* CMSG_SPACE's padding would let a second descriptor in. */
    struct msghdr message = {.msg_control = &control, .msg_controllen = CMSG_LEN(sizeof(int))};
    enum status status = receive_parts(stream->fd, &message, transfer, err);
    if (status != STATUS_OK || transfer->moved == 0)
        return status;

    int fd = -1;
    const struct cmsghdr *header = CMSG_FIRSTHDR(&message);
    if (header && header->cmsg_type == SCM_RIGHTS && header->cmsg_len == CMSG_LEN(sizeof fd))
        memcpy(&fd, CMSG_DATA(header), sizeof fd);
    if (message.msg_flags & MSG_CTRUNC) {
        if (fd < 0)
            return error_set(err, STATUS_FAILED, "no file descriptor is free for shared memory");
        close(fd);
        return error_set(err, STATUS_INVALID, "the peer passed several descriptors at once");
    }
    transfer->passed_fd = fd;
    if (fd >= 0) /* The kernel ends a read at a descriptor, whatever follows. */
        transfer->backlog = BACKLOG_SOCKET;
    return STATUS_OK;
}

static enum status unix_write(struct stream *stream, struct transfer *transfer, struct error *err)
{
    union one_descriptor control = {.bytes = {0}};
    struct msghdr message = {0};
    if (transfer->passed_fd >= 0) {
        control.header.cmsg_len = CMSG_LEN(sizeof(int));
        control.header.cmsg_level = SOL_SOCKET;
        control.header.cmsg_type = SCM_RIGHTS;
        memcpy(CMSG_DATA(&control.header), &transfer->passed_fd, sizeof(int));
        message.msg_control = &control;
        message.msg_controllen = sizeof control;
    }
    return send_parts(stream->fd, &message, transfer, err);
}

const struct stream_kind tcp_stream = {.read = tcp_read, .write = tcp_write};
const struct stream_kind unix_stream = {.read = unix_read, .write = unix_write};

void stream_close(struct stream *stream)
{
    if (stream->kind->release)
        stream->kind->release(stream);
    if (stream->fd >= 0)
        close(stream->fd);
    *stream = (struct stream){.kind = &tcp_stream, .fd = -1};
}

/* A host that talks to itself has no congestion to control, and BBR's pacing would only slow it. */
void socket_tune_tcp(int fd)
{
    struct endpoint peer = {.size = sizeof peer.local};
    setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    if (getpeername(fd, &peer.any, &peer.size) == 0 && endpoint_is_loopback(&peer))
        setsockopt(fd, IPPROTO_TCP, TCP_CONGESTION, "reno", strlen("reno"));
}

bool socket_peer_is_same_user(int fd)
{
    struct ucred peer;
    socklen_t size = sizeof peer;
    return getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &size) == 0 && peer.uid == geteuid();
}
