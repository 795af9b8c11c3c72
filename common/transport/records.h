/* A TLS 1.3 session between two queues of encrypted bytes. It does no I/O.
 *
 * GnuTLS's record calls copy every byte four times, so records of plain data are offloaded, as they
 * would be to a kernel: GnuTLS's cipher runs straight between the queues and the caller's memory.
 * The handshake, changes of keys, alerts, padding and whatever does not decrypt are left to the
 * session. Results are GnuTLS's codes. */
#ifndef PSD_TRANSPORT_RECORDS_H
#define PSD_TRANSPORT_RECORDS_H

#include <gnutls/crypto.h>
#include <gnutls/gnutls.h>
#include <stdint.h>

#include "common/transport/fifo.h"
#include "common/transport/stream.h"

#define RECORD_MAX 16384 /* Plain bytes in a record. */
#define RECORD_NONCE_SIZE 12

/* Well within the 2^24.5 that RFC 8446 allows AES-GCM. */
#define RECORDS_A_KEY (UINT64_C(1) << 23)

struct record_key {
    gnutls_aead_cipher_hd_t cipher; /* NULL while the session has the key. */
    unsigned char iv[RECORD_NONCE_SIZE];
    uint64_t sequence; /* Of the next record. */
};

struct records {
    gnutls_session_t session;
    struct fifo in, out; /* The owner fills the one and empties the other. */

    struct record_key reading, writing;
    struct fifo opened;  /* What a read had no room for. */
    size_t offered;      /* The bytes at the start of `in` that the session may take. */
    size_t longest;      /* The most data that the session has put in a record. */
    bool may_owe_answer; /* The session has read a record since it last wrote one. */
};

/* Takes over the session. *records must not move afterwards. */
void records_init(struct records *records, gnutls_session_t session);
void records_fini(struct records *records);

/* Goes on with the handshake, and is GNUTLS_E_AGAIN while that needs more input. The calls below
 * come after it has succeeded. */
int records_shake_hands(struct records *records);

/* Decrypts into the transfer, and adds to its `moved`. Is GNUTLS_E_AGAIN if the input ran out, and
 * 0 if there may be more, though the transfer need not be full. The parts hold nothing of use
 * beyond what was moved. */
int records_read(struct records *records, struct transfer *transfer);

/* Encrypts one record of the transfer, from its `moved` on, and adds to that. */
int records_write(struct records *records, struct transfer *transfer);

#endif
