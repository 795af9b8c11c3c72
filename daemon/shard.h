/* A running psd: the core, and the libuv edge that hosts it. */
#ifndef PSD_SHARD_H
#define PSD_SHARD_H

#include <uv.h>

#include "common/transport/dialler.h"
#include "common/transport/key.h"
#include "common/transport/listen.h"
#include "daemon/core/server.h"

/* What the process holds before the loop starts (startup.c). */
struct holdings {
    const struct config *config;
    struct server_options options;
    const char *result_path; /* Or NULL. */
    struct key *key;
    struct listeners listeners;
    struct local_offer offer; /* Its fd is -1 without shared memory. */
    int state_lock_fd, address_lock_fd;
    bool published;
    struct journal *journal; /* NULL without a state directory. */
};

struct listen_request {
    const char *address; /* --listen, or NULL */
    int fd;              /* --listen-fd, or -1 */
    bool reuse_port;
};

/* Claims the state, the task index and the sockets, and finds what would fail only at the end of
 * the job. The caller has set the first three members, and releases them after a failure too. */
enum status holdings_acquire(struct holdings *holdings, const struct listen_request *request,
                             struct error *err);

/* Tells clients where to dial. */
enum status holdings_publish(struct holdings *holdings, struct error *err);
void holdings_release(struct holdings *holdings);

struct shard {
    uv_loop_t loop;
    struct holdings *holdings;
    struct server *server;
    struct connections *connections;
    struct storage *storage;
    struct update_pool *pool;
    struct metrics *metrics;
    struct dialler *dialler; /* Followers only. */
    uv_poll_t dial_poll;
    uv_check_t after_events;
    uv_timer_t deadline, heartbeat;
    uv_idle_t polling;
    uv_signal_t signals[2];
    bool has_events;
    int64_t active_us; /* When the last event came. */
};

/* Serves until the job is over. Errors that the core has not logged come back in `err`. */
enum status shard_run(struct holdings *holdings, struct error *err);

/* To be called before any event is given to the core. Returns the core. */
struct server *shard_event(struct shard *shard);

#endif
