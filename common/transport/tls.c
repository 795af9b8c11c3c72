/* TLS 1.3 with a pre-shared key. The session sees two queues and never the socket. So it never has
 * a write to retry, and one system call moves many records. */
#include <stdlib.h>

#include "common/base/util.h"
#include "common/transport/records.h"

#define BATCH_MIN 2048        /* Bytes in one system call: reads start here, */
#define BATCH_MAX (96 * 1024) /* and double up to here while they come back full. */

struct tls {
    struct records records;
    size_t read_size;
    bool heard;                  /* The peer has sent something. */
    bool undecrypted;            /* The last read ended before the records ran out. */
    enum backlog socket_backlog; /* After the last system call. */
    int failure;                 /* Reported once the bytes before it have been handed over. */
};

static enum status send_encrypted(struct stream *stream, struct error *err)
{
    struct fifo *out = &stream->tls->records.out;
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
    if (!fifo_reserve(&tls->records.in, tls->read_size))
        return error_no_memory(err);
    struct transfer transfer;
    transfer_init(&transfer);
    transfer_add(&transfer, fifo_tail(&tls->records.in), tls->read_size);
    enum status status = tcp_stream.read(stream, &transfer, err);
    tls->records.in.size += transfer.moved;
    tls->socket_backlog = transfer.backlog;
    if (transfer.moved == tls->read_size && !stream->handshaking)
        tls->read_size = MIN_OF(2 * tls->read_size, BATCH_MAX);
    return status;
}

static enum status check_first_byte(struct tls *tls, struct error *err)
{
    if (tls->heard || tls->records.in.size == 0)
        return STATUS_OK;
    tls->heard = true;
    unsigned char first = *(unsigned char *)fifo_head(&tls->records.in);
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
    int result = records_shake_hands(&tls->records);
    if (result == GNUTLS_E_MEMORY_ERROR || result == GNUTLS_E_PUSH_ERROR)
        return error_no_memory(err);
    if (result == 0 || result == GNUTLS_E_AGAIN) {
        stream->handshaking = result != 0;
        return send_encrypted(stream, err);
    }
    /* The alert lets the peer tell a refusal from a crash. */
    gnutls_alert_send_appropriate(tls->records.session, result);
    send_encrypted(stream, err);
    return error_set(err, STATUS_REFUSED,
                     "the peer does not have this process's key; give both the same "
                     "security.key_file (TLS: %s)",
                     gnutls_strerror(result));
}

static enum status broke(int result, struct error *err)
{
    return error_set(err, STATUS_FAILED, "the connection broke: %s", gnutls_strerror(result));
}

static enum status tls_read(struct stream *stream, struct transfer *transfer, struct error *err)
{
    struct tls *tls = stream->tls;
    if (tls->failure)
        return broke(tls->failure, err);
    enum status status = tls->undecrypted ? STATUS_OK : receive_encrypted(stream, err);
    if (status == STATUS_OK && stream->handshaking)
        status = shake_hands(stream, err);
    if (status != STATUS_OK)
        return status;
    int result = stream->handshaking ? GNUTLS_E_AGAIN : records_read(&tls->records, transfer);
    tls->undecrypted = result != GNUTLS_E_AGAIN;
    tls->failure = tls->undecrypted ? result : 0;
    transfer->backlog = tls->undecrypted ? BACKLOG_HIDDEN : tls->socket_backlog;
    return STATUS_OK;
}

static enum status tls_write(struct stream *stream, struct transfer *transfer, struct error *err)
{
    struct tls *tls = stream->tls;
    size_t offered = stream->handshaking ? 0 : transfer_size(transfer);
    enum status status = send_encrypted(stream, err);
    while (status == STATUS_OK && stream->held == 0 && transfer->moved < offered) {
        while (tls->records.out.size < BATCH_MAX && transfer->moved < offered) {
            int result = records_write(&tls->records, transfer);
            if (result != 0)
                return broke(result, err);
        }
        status = send_encrypted(stream, err);
    }
    return status;
}

static void tls_release(struct stream *stream)
{
    records_fini(&stream->tls->records);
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
    *tls = (struct tls){.read_size = BATCH_MIN};
    records_init(&tls->records, session);
    stream->kind = &tls_stream;
    stream->tls = tls;
    stream->handshaking = true;
    return is_server ? STATUS_OK : shake_hands(stream, err);
}
