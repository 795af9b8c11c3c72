/* A running psd: the core, and the libuv edge that hosts it. */
#ifndef PSD_HOST_LOOP_H
#define PSD_HOST_LOOP_H

#include <uv.h>

#include "common/transport/dialler.h"
#include "daemon/host/startup.h"

struct host {
    uv_loop_t loop;
    struct resources *resources;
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
    int exit_status; /* Until the end, the one for SIGTERM in mid-job. */
    bool has_events;
    int64_t active_us; /* When the last event came. */
};

/* Serves until the job is over, and returns the exit status. Errors that the core has not logged
 * come back in `err`. */
int host_run(struct resources *resources, int terminated_status, struct error *err);

/* To be called before any event is given to the core. Returns the core. */
struct server *host_event(struct host *host);

#endif
