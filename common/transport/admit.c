#include <errno.h>
#include <gnutls/gnutls.h>
#include <string.h>
#include <sys/socket.h>

#include "common/transport/link_private.h"
#include "common/transport/listen.h"

/* Tells the peer in the clear, as that is all that the two sides have in common. */
static enum status refuse(struct link *link, const char *text, struct error *err)
{
    char bytes[FRAME_HEAD_MAX];
    struct message refusal = {.type = MSG_ERROR, .status = STATUS_REFUSED, .text = text};
    /* Closing a socket with unread input resets it, and the answer could be lost. */
    recv(link->stream.fd, bytes, sizeof bytes, MSG_DONTWAIT);
    send(link->stream.fd, bytes, message_encode(&refusal, bytes), MSG_DONTWAIT | MSG_NOSIGNAL);
    return error_set(err, STATUS_REFUSED, "%s", text);
}

enum status admit_first_byte(struct link *link, struct error *err)
{
    unsigned char first;
    ssize_t got = recv(link->stream.fd, &first, 1, MSG_PEEK | MSG_DONTWAIT);
    if (got < 0 && (errno == EAGAIN || errno == EINTR))
        return STATUS_OK;
    if (got <= 0)
        return error_set(err, STATUS_FAILED, "the connection was closed");
    link->admission = ADMISSION_MAY_MOVE;
    if (starts_tls(first))
        return link->key ? stream_start_tls(&link->stream, link->key, true, err)
                         : refuse(link,
                                  "the client has a key, but psd has none; give both the same "
                                  "security.key_file",
                                  err);
    if (!starts_message(first))
        return error_set(err, STATUS_INVALID, "not psd's protocol: the first byte is 0x%02x",
                         first);
    if (link->key)
        return refuse(
            link, "psd has a key, but the client has none; give both the same security.key_file",
            err);
    return STATUS_OK;
}

static bool presents_token(const struct link *link, const struct message *header)
{
    size_t length = strlen(header->text);
    return header->type == MSG_LOCAL && link->offer && length == strlen(link->offer->token) &&
           gnutls_memcmp(header->text, link->offer->token, length) == 0;
}

enum status admit_header(struct link *link, const struct message *header, bool *is_handled,
                         struct error *err)
{
    enum admission admission = link->admission;
    *is_handled = false;
    if (admission == ADMISSION_NONE)
        return STATUS_OK;
    if (admission == ADMISSION_TOKEN &&
        !(socket_peer_is_same_user(link->stream.fd) && presents_token(link, header)))
        return error_set(err, STATUS_REFUSED, "a local peer is another user's or lacks the token");
    link->admission = ADMISSION_DONE;
    if (header->type != MSG_LOCAL)
        return STATUS_OK;
    if (admission == ADMISSION_DONE || header->size != 0 ||
        (admission == ADMISSION_MAY_MOVE && strcmp(header->magic, WIRE_MAGIC) != 0))
        return error_set(err, STATUS_INVALID, "a \"local\" message is malformed or not the first");

    struct message answer = {.type = MSG_LOCAL, .magic = WIRE_MAGIC};
    if (admission == ADMISSION_MAY_MOVE && link->offer) {
        answer.name = link->offer->name;
        answer.text = link->offer->token;
    }
    *is_handled = true;
    enum status status = link_send(link, &answer, err);
    return status == STATUS_OK ? link_flush(link, err) : status;
}
