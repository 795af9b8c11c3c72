#include "daemon/host/update_pool.h"

#include <sched.h>
#include <stdatomic.h>
#include <stdbool.h>

#include "common/base/system.h"
#include "common/base/thread.h"
#include "common/base/util.h"
#include "daemon/core/alloc.h"

#define HELPERS_MAX 7 /* The update is bound by memory long before this. */

/* Below this many elements a thread, waking it costs more than it saves. */
#define ELEMENTS_A_THREAD 65536

/* The helpers' last items usually end sooner than the caller could sleep and wake. */
#define SPIN_BEFORE_SLEEP_US 50

struct update_pool {
    pthread_t helpers[HELPERS_MAX];
    size_t helper_count, helper_limit;
    cpu_set_t allowed;
    int avoided; /* The core that the helpers keep off, or -1. */

    pthread_mutex_t lock; /* Guards the rest. An item is tens of microseconds of work. */
    pthread_cond_t has_work, is_done;
    void (*work)(void *, size_t);
    void *argument;
    size_t next, end;         /* Those between have not been taken. */
    atomic_size_t unfinished; /* May be read without the lock. */
    bool closing;
};

/* Cores take items from opposite ends, so that each tends to get those that are in its cache. */
static void work_through(struct update_pool *pool)
{
    bool is_backward = sched_getcpu() % 2 == 1;
    while (pool->next < pool->end) {
        size_t index = is_backward ? --pool->end : pool->next++;
        pthread_mutex_unlock(&pool->lock);
        pool->work(pool->argument, index);
        pthread_mutex_lock(&pool->lock);
        if (--pool->unfinished == 0)
            pthread_cond_signal(&pool->is_done);
    }
}

static void *help(void *argument)
{
    struct update_pool *pool = argument;
    pthread_mutex_lock(&pool->lock);
    for (work_through(pool); !pool->closing; work_through(pool))
        pthread_cond_wait(&pool->has_work, &pool->lock);
    pthread_mutex_unlock(&pool->lock);
    return NULL;
}

/* Where workers poll on every other core, the kernel would wake a helper on this one, behind us. */
static void keep_helpers_away(struct update_pool *pool)
{
    int core = sched_getcpu();
    if (core == pool->avoided || core < 0)
        return;
    cpu_set_t others = pool->allowed;
    pool->avoided = core;
    CPU_CLR(core, &others);
    for (size_t i = 0; i < pool->helper_count; i++)
        pthread_setaffinity_np(pool->helpers[i], sizeof others, &others);
}

static void await_helpers(struct update_pool *pool)
{
    int64_t until_us = system_now_us() + SPIN_BEFORE_SLEEP_US;
    while (system_now_us() < until_us)
        if (pool->unfinished == 0)
            return;
    pthread_mutex_lock(&pool->lock);
    while (pool->unfinished > 0)
        pthread_cond_wait(&pool->is_done, &pool->lock);
    pthread_mutex_unlock(&pool->lock);
}

void update_pool_run(void *context, void (*work)(void *, size_t), void *argument, size_t count,
                     size_t elements)
{
    struct update_pool *pool = context;
    size_t threads = MIN_OF(MIN_OF(count, elements / ELEMENTS_A_THREAD), pool->helper_limit + 1);
    if (threads < 2) {
        for (size_t i = 0; i < count; i++)
            work(argument, i);
        return;
    }
    while (pool->helper_count + 1 < threads &&
           thread_start(&pool->helpers[pool->helper_count], help, pool)) {
        pool->helper_count++;
        pool->avoided = -1;
    }
    keep_helpers_away(pool);

    pthread_mutex_lock(&pool->lock);
    pool->work = work;
    pool->argument = argument;
    pool->next = 0;
    pool->end = count;
    pool->unfinished = count;
    for (size_t i = 1; i < threads; i++)
        pthread_cond_signal(&pool->has_work);
    work_through(pool);
    pthread_mutex_unlock(&pool->lock);
    await_helpers(pool);
}

struct update_pool *update_pool_new(void)
{
    cpu_set_t allowed = {0};
    int cores = sched_getaffinity(0, sizeof allowed, &allowed) == 0 ? CPU_COUNT(&allowed) : 1;
    struct update_pool *pool = ALLOC(struct update_pool, 1);
    *pool = (struct update_pool){
        .helper_limit = (size_t)MIN_OF(cores - 1, HELPERS_MAX),
        .allowed = allowed,
        .lock = PTHREAD_MUTEX_INITIALIZER,
        .has_work = PTHREAD_COND_INITIALIZER,
        .is_done = PTHREAD_COND_INITIALIZER,
    };
    return pool;
}

void update_pool_free(struct update_pool *pool)
{
    pthread_mutex_lock(&pool->lock);
    pool->closing = true;
    pthread_cond_broadcast(&pool->has_work);
    pthread_mutex_unlock(&pool->lock);
    for (size_t i = 0; i < pool->helper_count; i++)
        pthread_join(pool->helpers[i], NULL);
    free(pool);
}
