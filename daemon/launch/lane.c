#include "daemon/launch/lane.h"

#include <stdatomic.h>
#include <stdlib.h>

#include "common/base/thread.h"
#include "common/base/util.h"
#include "daemon/core/alloc.h"

/* Patience runs out in steps, so that time for which the launcher was suspended counts as one. */
#define PATIENCE_STEPS 4

/* The loop owns the queue, and hands the thread one errand at a time. */
struct lane {
    struct errand *first, *last;
    bool abandoned;
    int64_t patience_us;
    int steps_left;
    void (*on_hang)(void *context);
    void *context;
    uv_timer_t timer;

    _Atomic(struct errand *) running; /* Cleared by the thread once it has run. */
    uv_sem_t handed;
    uv_async_t returned;
};

static void *work(void *context)
{
    struct lane *lane = context;
    for (;;) {
        uv_sem_wait(&lane->handed);
        struct errand *errand = lane->running;
        errand->run(errand);
        lane->running = NULL;
        uv_async_send(&lane->returned);
    }
    return NULL;
}

static void on_timeout(uv_timer_t *timer)
{
    struct lane *lane = timer->data;
    if (--lane->steps_left > 0 || !lane->running)
        return;
    uv_timer_stop(timer);
    lane->abandoned = lane->first->stuck = true;
    if (lane->on_hang)
        lane->on_hang(lane->context);
    uv_async_send(&lane->returned);
}

static void start_timer(struct lane *lane)
{
    uint64_t step_ms = (uint64_t)(lane->patience_us / MILLISECOND / PATIENCE_STEPS);
    lane->steps_left = PATIENCE_STEPS;
    uv_timer_start(&lane->timer, on_timeout, step_ms, step_ms);
}

static void begin_first(struct lane *lane)
{
    if (lane->abandoned) {
        uv_async_send(&lane->returned);
        return;
    }
    start_timer(lane);
    lane->running = lane->first;
    uv_sem_post(&lane->handed);
}

static void on_returned(uv_async_t *async)
{
    struct lane *lane = async->data;
    struct errand *errand = lane->first;
    /* Reading `running` also makes all that the errand wrote visible here. */
    if (!errand || (lane->running && !lane->abandoned))
        return;
    uv_timer_stop(&lane->timer);
    errand->ran = !lane->abandoned;
    lane->first = errand->next;
    if (lane->first)
        begin_first(lane);
    if (errand->done)
        errand->done(errand);
}

struct lane *lane_new(uv_loop_t *loop)
{
    struct lane *lane = ALLOC(struct lane, 1);
    pthread_t thread;
    if (uv_sem_init(&lane->handed, 0) != 0 || !thread_start(&thread, work, lane)) {
        free(lane);
        return NULL;
    }
    lane->patience_us = NEVER;
    lane->timer.data = lane->returned.data = lane;
    uv_timer_init(loop, &lane->timer);
    uv_async_init(loop, &lane->returned, on_returned); /* It shares the loop's descriptor. */
    return lane;
}

void lane_set_patience(struct lane *lane, int64_t patience_us, void (*on_hang)(void *context),
                       void *context)
{
    lane->patience_us = patience_us;
    lane->on_hang = on_hang;
    lane->context = context;
    if (lane->first && !lane->abandoned)
        start_timer(lane);
}

void lane_submit(struct lane *lane, struct errand *errand)
{
    errand->ran = errand->stuck = false;
    errand->next = NULL;
    *(lane->first ? &lane->last->next : &lane->first) = errand;
    lane->last = errand;
    if (lane->first == errand)
        begin_first(lane);
}

bool lane_is_idle(const struct lane *lane)
{
    return !lane->first;
}

bool lane_is_abandoned(const struct lane *lane)
{
    return lane->abandoned;
}
