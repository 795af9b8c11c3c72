#include "common/transport/records.h"

#include <assert.h>
#include <endian.h>
#include <errno.h>
#include <string.h>

#include "common/base/util.h"

/* RFC 8446, section 5.2: a head, then the encrypted content and its type, then a tag. */
#define HEAD_SIZE 5
#define TYPE_SIZE 1
#define TAG_SIZE 16
#define TYPE_DATA 23

#define GATHERED_MAX 4096 /* Copying more would cost more than another record. */

static ssize_t take_bytes(struct fifo *from, void *into, size_t room)
{
    size_t size = MIN_OF(room, from->size);
    memcpy(into, fifo_head(from), size);
    fifo_consume(from, size);
    return (ssize_t)size;
}

static ssize_t pull(gnutls_transport_ptr_t context, void *into, size_t size)
{
    struct records *records = context;
    size = MIN_OF(size, records->offered);
    if (size == 0) {
        gnutls_transport_set_errno(records->session, EAGAIN);
        return -1;
    }
    records->offered -= size;
    return take_bytes(&records->in, into, size);
}

static ssize_t push(gnutls_transport_ptr_t context, const void *bytes, size_t size)
{
    struct records *records = context;
    if (!fifo_reserve(&records->out, size)) {
        gnutls_transport_set_errno(records->session, ENOMEM);
        return -1;
    }
    fifo_append(&records->out, bytes, size);
    return (ssize_t)size;
}

void records_init(struct records *records, gnutls_session_t session)
{
    *records = (struct records){.session = session};
    gnutls_transport_set_ptr(session, records);
    gnutls_transport_set_pull_function(session, pull);
    gnutls_transport_set_push_function(session, push);
    gnutls_handshake_set_timeout(session, 0); /* The link's owner keeps the deadline. */
}

static void forget_key(struct record_key *key)
{
    if (key->cipher)
        gnutls_aead_cipher_deinit(key->cipher);
    explicit_bzero(key, sizeof *key);
}

void records_fini(struct records *records)
{
    forget_key(&records->reading);
    forget_key(&records->writing);
    gnutls_deinit(records->session);
    fifo_fini(&records->in);
    fifo_fini(&records->out);
    fifo_fini(&records->opened);
}

static int take_key(gnutls_session_t session, bool reads, struct record_key *key)
{
    gnutls_datum_t iv, secret;
    uint64_t sequence;
    int result =
        gnutls_record_get_state(session, reads, NULL, &iv, &secret, (unsigned char *)&sequence);
    if (result != 0 || iv.size != sizeof key->iv)
        return GNUTLS_E_INTERNAL_ERROR;
    memcpy(key->iv, iv.data, sizeof key->iv);
    key->sequence = be64toh(sequence);
    return gnutls_aead_cipher_init(&key->cipher, gnutls_cipher_get(session), &secret);
}

static int return_key(gnutls_session_t session, bool reads, struct record_key *key)
{
    assert(key->cipher); /* Or the session would count from 0 again. */
    uint64_t sequence = htobe64(key->sequence);
    forget_key(key);
    return gnutls_record_set_state(session, reads, (unsigned char *)&sequence);
}

/* Either the session has both keys or we do, so no sequence number is used twice. If the session
 * fails it keeps them, and nothing more is read or written. */
static int take_keys(struct records *records)
{
    int result = take_key(records->session, true, &records->reading);
    if (result == 0 && (result = take_key(records->session, false, &records->writing)) != 0)
        forget_key(&records->reading);
    return result;
}

static int return_keys(struct records *records)
{
    int reading = return_key(records->session, true, &records->reading);
    int writing = return_key(records->session, false, &records->writing);
    return reading ? reading : writing;
}

int records_shake_hands(struct records *records)
{
    int result;
    records->offered = records->in.size;
    do
        result = gnutls_handshake(records->session);
    while (result == GNUTLS_E_AGAIN && records->offered > 0);
    records->offered = 0;
    if (result == 0 && gnutls_auth_get_type(records->session) != GNUTLS_CRD_PSK)
        return GNUTLS_E_INSUFFICIENT_CREDENTIALS;
    return result == 0 ? take_keys(records) : result;
}

static void make_nonce(const struct record_key *key, unsigned char nonce[RECORD_NONCE_SIZE])
{
    memcpy(nonce, key->iv, RECORD_NONCE_SIZE);
    for (size_t i = 0; i < sizeof key->sequence; i++)
        nonce[RECORD_NONCE_SIZE - 1 - i] ^= (unsigned char)(key->sequence >> 8 * i);
}

/* The size of the next record's content and type, once all of the record has come. */
static ssize_t next_inner_size(const struct fifo *in)
{
    const unsigned char *head = fifo_head(in);
    if (in->size < HEAD_SIZE)
        return GNUTLS_E_AGAIN;
    size_t size = (size_t)head[3] << 8 | head[4];
    if (head[0] != TYPE_DATA || size < TYPE_SIZE + TAG_SIZE ||
        size > RECORD_MAX + TYPE_SIZE + TAG_SIZE)
        return GNUTLS_E_UNEXPECTED_PACKET;
    return in->size < HEAD_SIZE + size ? GNUTLS_E_AGAIN : (ssize_t)(size - TAG_SIZE);
}

static ssize_t open_in_session(struct records *records, size_t inner, char *into)
{
    ssize_t got = return_keys(records);
    if (got < 0)
        return got;
    records->offered = HEAD_SIZE + inner + TAG_SIZE;
    records->may_owe_answer = true;
    do
        got = gnutls_record_recv(records->session, into, inner);
    while (got == GNUTLS_E_AGAIN && records->offered > 0);
    if (got <= 0 && got != GNUTLS_E_AGAIN)
        return got == 0 ? GNUTLS_E_SESSION_EOF : got;
    int result = take_keys(records);
    return result != 0 ? result : MAX_OF(got, 0);
}

/* Returns how much data the next record had. `into` has room for `inner` bytes. */
static ssize_t open_record(struct records *records, size_t inner, char *into)
{
    struct record_key *key = &records->reading;
    const char *head = fifo_head(&records->in);
    unsigned char nonce[RECORD_NONCE_SIZE];
    make_nonce(key, nonce);
    if (gnutls_aead_cipher_decrypt(key->cipher, nonce, sizeof nonce, head, HEAD_SIZE, TAG_SIZE,
                                   head + HEAD_SIZE, inner + TAG_SIZE, into,
                                   &(size_t){inner}) != 0 ||
        into[inner - TYPE_SIZE] != TYPE_DATA)
        return open_in_session(records, inner, into);
    key->sequence++;
    fifo_consume(&records->in, HEAD_SIZE + inner + TAG_SIZE);
    return (ssize_t)(inner - TYPE_SIZE);
}

static int open_aside(struct records *records, size_t inner)
{
    if (!fifo_reserve(&records->opened, inner))
        return GNUTLS_E_MEMORY_ERROR;
    ssize_t got = open_record(records, inner, fifo_tail(&records->opened));
    records->opened.size += (size_t)MAX_OF(got, 0);
    return (int)MIN_OF(got, 0);
}

int records_read(struct records *records, struct transfer *transfer)
{
    if (!records->reading.cipher)
        return GNUTLS_E_INVALID_SESSION;
    for (const struct iovec *part = transfer->parts; part < transfer->parts + transfer->count;
         part++) {
        for (size_t filled = 0; filled < part->iov_len;) {
            char *into = (char *)part->iov_base + filled;
            size_t room = part->iov_len - filled;
            ssize_t inner = next_inner_size(&records->in), got;
            if (records->opened.size > 0)
                got = take_bytes(&records->opened, into, room);
            else if (inner < 0)
                got = inner;
            else if ((size_t)inner <= room)
                got = open_record(records, (size_t)inner, into);
            else if (transfer->moved == 0)
                got = open_aside(records, (size_t)inner);
            else /* What has been moved may tell the caller where this record belongs. */
                return 0;
            if (got < 0)
                return (int)got;
            filled += (size_t)got;
            transfer->moved += (size_t)got;
        }
    }
    return 0;
}

static ssize_t seal_in_session(struct records *records, struct iovec content)
{
    bool is_worn = records->writing.sequence >= RECORDS_A_KEY;
    ssize_t taken = return_keys(records);
    if (taken == 0 && is_worn)
        taken = gnutls_session_key_update(records->session, 0);
    if (taken == 0)
        taken = gnutls_record_send(records->session, content.iov_base, content.iov_len);
    if (taken < 0)
        return taken;
    records->may_owe_answer = false;
    records->longest = MAX_OF(records->longest, (size_t)taken);
    int result = take_keys(records);
    return result != 0 ? result : taken;
}

/* Returns how much of the content it took. Only the session knows whether the peer has asked for a
 * change of keys, or for short records. */
static ssize_t seal_record(struct records *records, struct iovec content)
{
    struct record_key *key = &records->writing;
    if (records->may_owe_answer || content.iov_len > records->longest ||
        key->sequence >= RECORDS_A_KEY)
        return seal_in_session(records, content);
    size_t size = content.iov_len + TYPE_SIZE + TAG_SIZE;
    if (!fifo_reserve(&records->out, HEAD_SIZE + size))
        return GNUTLS_E_MEMORY_ERROR;
    unsigned char head[HEAD_SIZE] = {TYPE_DATA, 3, 3, (unsigned char)(size >> 8),
                                     (unsigned char)size};
    unsigned char type = TYPE_DATA, nonce[RECORD_NONCE_SIZE];
    make_nonce(key, nonce);
    key->sequence++;
    fifo_append(&records->out, head, sizeof head);
    int result = gnutls_aead_cipher_encryptv(
        key->cipher, nonce, sizeof nonce, &(giovec_t){head, sizeof head}, 1, TAG_SIZE,
        (giovec_t[]){content, {&type, TYPE_SIZE}}, 2, fifo_tail(&records->out), &size);
    if (result != 0)
        return result;
    records->out.size += size;
    return (ssize_t)content.iov_len;
}

/* Short parts are gathered to share a record. A long one leaves its last byte to the next, so that
 * the reader has room for the type behind each of its records, and needs no copy. */
static struct iovec next_content(const struct transfer *transfer, char gathered[GATHERED_MAX])
{
    size_t size = 0, skip = transfer->moved;
    for (size_t i = 0; i < transfer->count; i++) {
        const struct iovec *part = &transfer->parts[i];
        if (skip >= part->iov_len) {
            skip -= part->iov_len;
            continue;
        }
        char *bytes = (char *)part->iov_base + skip;
        size_t length = part->iov_len - skip;
        if (length > GATHERED_MAX - size && size == 0)
            return (struct iovec){bytes, MIN_OF(length - TYPE_SIZE, RECORD_MAX)};
        if (length > GATHERED_MAX - size)
            break;
        memcpy(gathered + size, bytes, length);
        size += length;
        skip = 0;
    }
    return (struct iovec){gathered, size};
}

int records_write(struct records *records, struct transfer *transfer)
{
    if (!records->writing.cipher)
        return GNUTLS_E_INVALID_SESSION;
    char gathered[GATHERED_MAX];
    ssize_t taken = seal_record(records, next_content(transfer, gathered));
    transfer->moved += (size_t)MAX_OF(taken, 0);
    return (int)MIN_OF(taken, 0);
}
