/* A thread that runs blocking errands in order, so that the loop never waits for a disk, a pipe or
 * a program. libuv's own pool will not do: it keeps no order, its threads are shared, and the
 * process cannot exit while one of them hangs. A lane lasts as long as the process. */
#ifndef PSD_LAUNCH_LANE_H
#define PSD_LAUNCH_LANE_H

#include <stdbool.h>
#include <stdint.h>
#include <uv.h>

/* The first member of the caller's own struct. */
struct errand {
    void (*run)(struct errand *errand); /* On the lane's thread. */
    /* On the loop, once, in order; or NULL. It may free the errand unless that is `stuck`. */
    void (*done)(struct errand *errand);
    bool ran;   /* False if the lane was abandoned first; what `run` gives must not be read. */
    bool stuck; /* The thread may still be inside `run`. */
    struct errand *next;
};

struct lane;

/* NULL if no thread can be started. */
struct lane *lane_new(uv_loop_t *loop);

/* Once one errand has taken `patience_us`, calls `on_hang` (unless it is NULL) and abandons the
 * lane: what is queued, then or later, is done without being run. A new lane waits for ever. */
void lane_set_patience(struct lane *lane, int64_t patience_us, void (*on_hang)(void *context),
                       void *context);

void lane_submit(struct lane *lane, struct errand *errand);
bool lane_is_idle(const struct lane *lane);
bool lane_is_abandoned(const struct lane *lane);

#endif
