/* Reaching a shard: look its address up, connect, prove the key, and move to shared memory if both
 * sides are on one host. */
#ifndef PSD_TRANSPORT_DIAL_H
#define PSD_TRANSPORT_DIAL_H

#include <stdbool.h>
#include <stdint.h>

#include "common/config/config.h"
#include "common/transport/link.h"

struct dial {
    const struct config *config;
    const struct key *key; /* Or NULL. */
    int shard;
    bool want_shared_memory;
    int cancel_fd;      /* The attempt ends once this is readable; -1 for none. */
    int64_t timeout_us; /* For the whole attempt. */
    /* Optional. Asked ten times a second; the attempt ends once it returns true. */
    bool (*interrupted)(void *context);
    void *context;
};

/* Makes one blocking attempt, rereading address_dir and trying every address that the name has.
 * The link is ready for `hello`; if psd wants a key and there is none, the refusal may instead be
 * the answer to that. Failures, which name the address:
 *   STATUS_FAILED       nothing listens there, or no address is published; worth another try
 *   STATUS_TIMEOUT      no answer, no route, no such name, or cut off; worth another try
 *   STATUS_REFUSED      the two sides disagree about the key, or the peer is no psd
 *   STATUS_INVALID      the address can never be known: port 0 without address_dir
 *   STATUS_INTERRUPTED  cancelled */
enum status dial_shard(const struct dial *dial, struct link **out, struct error *err);

/* How long to pause after `failures` attempts in a row: brief at first, and never long. */
int64_t dial_pause_us(int failures);

#endif
