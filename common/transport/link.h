/* A link carries messages over a non-blocking socket: TCP, TLS over TCP, or a Unix socket whose
 * tensors lie in shared memory. Its owner polls the descriptor; nothing here blocks, raises
 * SIGPIPE or logs. */
#ifndef PSD_TRANSPORT_LINK_H
#define PSD_TRANSPORT_LINK_H

#include <stdbool.h>
#include <stddef.h>

#include "common/base/error.h"
#include "common/wire/message.h"

struct link;
struct key;         /* key.h */
struct local_offer; /* listen.h */

struct link_receiver {
    void *context;
    /* Called once for a payload that is about to arrive as bytes, so never for a borrowed one.
     * Set *into to where its `size` bytes go, or leave it NULL for the link's own buffer, which
     * holds up to WIRE_DOCUMENT_MAX, grows only as bytes come and lasts until `deliver` returns.
     * Returning false ends reading on this link for good; it can still be flushed. */
    bool (*place)(void *context, const struct message *header, void **into);
    /* Called when a message's last byte is in. Returning false acts as for `place`. Both may call
     * link_send and link_spill, but not link_free. */
    bool (*deliver)(void *context, const struct message *message);
};

/* Takes over a socket that a listener accepted. With a key, TLS comes first. With an offer, the
 * link itself answers a peer that asks for shared memory. `is_local` marks a socket from the
 * offer's own listener, whose peer must be the same user and present the offer's token. Closes
 * `fd` and returns NULL when out of memory. Borrows the key and the offer. */
struct link *link_accept(int fd, const struct key *key, const struct local_offer *offer,
                         bool is_local);

/* Takes over a connected socket in the same way. `is_local` marks a Unix one. With a key, the link
 * is handshaking until enough flushing and receiving has proved it. */
struct link *link_connect(int fd, const struct key *key, bool is_local);
bool link_is_handshaking(const struct link *link);

/* Closes the socket and drops unsent output, but keeps borrowed payloads mapped. */
void link_close(struct link *link);
void link_free(struct link *link);

int link_fd(const struct link *link);
bool link_is_shared(const struct link *link);

/* Reads what is ready, up to a budget so that one peer cannot starve the rest, and leaves nothing
 * undelivered that polling would not report. Anything but STATUS_OK means that the link is over:
 * STATUS_FAILED if the peer closed or the socket broke, STATUS_INVALID for bytes that are not the
 * protocol, STATUS_REFUSED for a missing or wrong key. It may add to link_unsent. */
enum status link_receive(struct link *link, const struct link_receiver *receiver,
                         struct error *err);

/* Queues a message. Fails only when out of memory or descriptors. Allocates nothing in a steady
 * state. */
enum status link_send(struct link *link, const struct message *message, struct error *err);

/* Writes as much as the socket takes, in as few calls as it can. Output for a peer that has gone
 * is dropped without an error: link_receive delivers what the peer said last, and then fails. */
enum status link_flush(struct link *link, struct error *err);

/* Bytes that wait for the socket. While above zero, poll for writing and flush. */
size_t link_unsent(const struct link *link);

/* Copies the unsent payloads that the link still points at, so that their memory can change. */
enum status link_spill(struct link *link, struct error *err);

#endif
