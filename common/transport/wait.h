/* Blocking, for the callers that have nothing else to do: dials and control requests. */
#ifndef PSD_TRANSPORT_WAIT_H
#define PSD_TRANSPORT_WAIT_H

#include <stdint.h>

#include "common/transport/link.h"

/* When to give up: with STATUS_TIMEOUT at the deadline, else with STATUS_INTERRUPTED. */
struct patience {
    int64_t deadline_us;
    int cancel_fd;                      /* Once this is readable; -1 for none. */
    bool (*interrupted)(void *context); /* Or NULL. Asked ten times a second. */
    void *context;
};

/* Waits for poll's `events` or an error on `fd`. With -1 it only waits. */
enum status wait_for_fd(int fd, short events, const struct patience *patience, struct error *err);

/* Flushes, waits until the link can make progress, and receives what has come. */
enum status wait_for_link(struct link *link, const struct link_receiver *receiver,
                          const struct patience *patience, struct error *err);

#endif
