/* The timing and flow control that both ends of a connection keep to. */
#ifndef PSD_WIRE_PACING_H
#define PSD_WIRE_PACING_H

#include "common/base/util.h"
#include "common/config/config.h"

/* No more tensor chunks are queued on a connection with this many bytes unsent. */
#define SEND_WINDOW_BYTES ((size_t)512 * 1024)

/* A wait is first reported after this long, and then at this interval. */
#define FIRST_NOTE_US (2 * SECOND)
#define NOTE_INTERVAL_US (5 * SECOND)

/* How often heartbeats are sent and deadlines are checked. */
static inline int64_t pacing_tick_us(const struct config *config)
{
    int64_t shortest_us = MIN_OF(config->timeouts.worker_us, config->timeouts.connect_us);
    return MIN_OF(MAX_OF(shortest_us / 5, 10 * MILLISECOND), SECOND);
}

/* How far a core's clock moves when the real one has moved by `elapsed_us`. Its host calls at least
 * once a tick, so a longer gap means that the process was frozen or starved, and it must not blame
 * its peers for the silence. */
static inline int64_t pacing_credit_us(int64_t elapsed_us, int64_t tick_us)
{
    return MIN_OF(elapsed_us, 2 * tick_us);
}

#endif
