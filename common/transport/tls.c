/* TLS 1.3 with a pre-shared key. GnuTLS sees two queues and never the socket. So it never has a
 * write to retry, and one system call moves many records. */
#include <errno.h>
#include <gnutls/gnutls.h>
#include <stdlib.h>
#include <string.h>

#include "common/base/util.h"
#include "common/transport/fifo.h"
#include "common/transport/stream.h"

#define RECORD_MAX 16384      /* Plain bytes in a record. */
#define GATHERED_MAX 4096     /* Copying more would cost more than another record. */
#define BATCH_MIN 2048        /* Bytes in one system call: reads start here, */
#define BATCH_MAX (96 * 1024) /* and double up to here while they come back full. */

struct tls {
    gnutls_session_t session;
    struct fifo in, out; /* Encrypted. */
    size_t read_size;
    bool heard;                  /* The peer has sent something. */
    bool undecrypted;            /* The last read ended before `in` and GnuTLS ran dry. */
    enum backlog socket_backlog; /* After the last system call. */
    int failure;                 /* Reported once the bytes before it have been handed over. */
};

static ssize_t pull(gnutls_transport_ptr_t context, void *into, size_t size)
{
    struct tls *tls = context;
    if (tls->in.size == 0) {
        gnutls_transport_set_errno(tls->session, EAGAIN);
        return -1;
    }
    size = MIN_OF(size, tls->in.size);
    memcpy(into, fifo_head(&tls->in), size);
    fifo_consume(&tls->in, size);
    return (ssize_t)size;
}

static ssize_t push(gnutls_transport_ptr_t context, const void *bytes, size_t size)
{
    struct tls *tls = context;
    if (!fifo_reserve(&tls->out, size)) {
        gnutls_transport_set_errno(tls->session, ENOMEM);
        return -1;
    }
    fifo_append(&tls->out, bytes, size);
    return (ssize_t)size;
}

static enum status send_encrypted(struct stream *stream, struct error *err)
{
    struct fifo *out = &stream->tls->out;
    struct transfer transfer;
    transfer_init(&transfer);
    if (out->size > 0)
        transfer_add(&transfer, fifo_head(out), out->size);
    enum status status = tcp_stream.write(stream, &transfer, err);
    fifo_consume(out, transfer.moved);
    stream->held = out->size;
    return status;
}

static enum status receive_encrypted(struct stream *stream, struct error *err)
{
    struct tls *tls = stream->tls;
    if (!fifo_reserve(&tls->in, tls->read_size))
        return error_no_memory(err);
    struct transfer transfer;
    transfer_init(&transfer);
    transfer_add(&transfer, fifo_tail(&tls->in), tls->read_size);
    enum status status = tcp_stream.read(stream, &transfer, err);
    tls->in.size += transfer.moved;
    tls->socket_backlog = transfer.backlog;
    if (transfer.moved == tls->read_size && !stream->handshaking)
        tls->read_size = MIN_OF(2 * tls->read_size, BATCH_MAX);
    return status;
}

static enum status check_first_byte(struct tls *tls, struct error *err)
{
    if (tls->heard || tls->in.size == 0)
        return STATUS_OK;
    tls->heard = true;
    unsigned char first = *(unsigned char *)fifo_head(&tls->in);
    if (starts_tls(first))
        return STATUS_OK;
    return error_set(err, STATUS_REFUSED, "%s",
                     starts_message(first)
                         ? "this process has a key, but psd has none; give both the same "
                           "security.key_file"
                         : "what answers there is not psd");
}

static enum status shake_hands(struct stream *stream, struct error *err)
{
    struct tls *tls = stream->tls;
    enum status status = check_first_byte(tls, err);
    if (status != STATUS_OK)
        return status;
    int result;
    do
        result = gnutls_handshake(tls->session);
    while (result == GNUTLS_E_AGAIN && tls->in.size > 0);

    if (result == GNUTLS_E_MEMORY_ERROR || result == GNUTLS_E_PUSH_ERROR)
        return error_no_memory(err);
    if (result == 0 && gnutls_auth_get_type(tls->session) != GNUTLS_CRD_PSK)
        result = GNUTLS_E_INSUFFICIENT_CREDENTIALS;
    if (result == 0 || result == GNUTLS_E_AGAIN) {
        stream->handshaking = result != 0;
        return send_encrypted(stream, err);
    }
    /* The alert lets the peer tell a refusal from a crash. */
    gnutls_alert_send_appropriate(tls->session, result);
    send_encrypted(stream, err);
    return error_set(err, STATUS_REFUSED,
                     "the peer does not have this process's key; give both the same "
                     "security.key_file (TLS: %s)",
                     gnutls_strerror(result));
}

/* Returns whether it stopped for another reason than a lack of input. */
static bool decrypt(struct tls *tls, struct transfer *transfer)
{
    for (size_t i = 0; i < transfer->count; i++) {
        const struct iovec *part = &transfer->parts[i];
        for (size_t filled = 0; filled < part->iov_len;) {
            ssize_t got = gnutls_record_recv(tls->session, (char *)part->iov_base + filled,
                                             part->iov_len - filled);
            if (got > 0) {
                filled += (size_t)got;
                transfer->moved += (size_t)got;
            } else if (got != GNUTLS_E_AGAIN) {
                tls->failure = got == 0 ? GNUTLS_E_SESSION_EOF : (int)got;
                return true;
            } else if (tls->in.size == 0) {
                return false;
            }
        }
    }
    return true;
}

static enum status tls_read(struct stream *stream, struct transfer *transfer, struct error *err)
{
    struct tls *tls = stream->tls;
    if (tls->failure)
        return error_set(err, STATUS_FAILED, "the connection broke: %s",
                         gnutls_strerror(tls->failure));
    enum status status = tls->undecrypted ? STATUS_OK : receive_encrypted(stream, err);
    if (status == STATUS_OK && stream->handshaking)
        status = shake_hands(stream, err);
    if (status != STATUS_OK)
        return status;
    tls->undecrypted = !stream->handshaking && decrypt(tls, transfer);
    transfer->backlog = tls->undecrypted ? BACKLOG_HIDDEN : tls->socket_backlog;
    return STATUS_OK;
}

/* Encrypts the next record, from `moved` on. Short parts are gathered to share one. */
static ssize_t encrypt_record(struct tls *tls, const struct transfer *transfer)
{
    char gathered[GATHERED_MAX];
    size_t size = 0, skip = transfer->moved;
    for (size_t i = 0; i < transfer->count; i++) {
        const struct iovec *part = &transfer->parts[i];
        if (skip >= part->iov_len) {
            skip -= part->iov_len;
            continue;
        }
        const char *bytes = (const char *)part->iov_base + skip;
        size_t length = part->iov_len - skip;
        if (length > GATHERED_MAX - size && size == 0)
            return gnutls_record_send(tls->session, bytes, MIN_OF(length, RECORD_MAX));
        if (length > GATHERED_MAX - size)
            break;
        memcpy(gathered + size, bytes, length);
        size += length;
        skip = 0;
    }
    return gnutls_record_send(tls->session, gathered, size);
}

static enum status tls_write(struct stream *stream, struct transfer *transfer, struct error *err)
{
    struct tls *tls = stream->tls;
    size_t offered = stream->handshaking ? 0 : transfer_size(transfer);
    enum status status = send_encrypted(stream, err);
    while (status == STATUS_OK && stream->held == 0 && transfer->moved < offered) {
        while (tls->out.size < BATCH_MAX && transfer->moved < offered) {
            ssize_t taken = encrypt_record(tls, transfer);
            if (taken < 0)
                return error_set(err, STATUS_FAILED, "the connection broke: %s",
                                 gnutls_strerror((int)taken));
            transfer->moved += (size_t)taken;
        }
        status = send_encrypted(stream, err);
    }
    return status;
}

static void tls_release(struct stream *stream)
{
    gnutls_deinit(stream->tls->session);
    fifo_fini(&stream->tls->in);
    fifo_fini(&stream->tls->out);
    free(stream->tls);
}

static const struct stream_kind tls_stream = {tls_read, tls_write, tls_release};

enum status stream_start_tls(struct stream *stream, const struct key *key, bool is_server,
                             struct error *err)
{
    gnutls_session_t session;
    enum status status = key_start_session(key, is_server, &session, err);
    if (status != STATUS_OK)
        return status;
    struct tls *tls = malloc(sizeof *tls);
    if (!tls) {
        gnutls_deinit(session);
        return error_no_memory(err);
    }
    *tls = (struct tls){.session = session, .read_size = BATCH_MIN};
    gnutls_transport_set_ptr(session, tls);
    gnutls_transport_set_pull_function(session, pull);
    gnutls_transport_set_push_function(session, push);
    gnutls_handshake_set_timeout(session, 0); /* The link's owner keeps the deadline. */
    stream->kind = &tls_stream;
    stream->tls = tls;
    stream->handshaking = true;
    return is_server ? STATUS_OK : shake_hands(stream, err);
}
