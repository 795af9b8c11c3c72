/* Threads that share a large update with the event loop's. They start on first need, and sleep
 * between updates. */
#ifndef PSD_HOST_UPDATE_POOL_H
#define PSD_HOST_UPDATE_POOL_H

#include <stddef.h>

struct update_pool *update_pool_new(void);
void update_pool_free(struct update_pool *pool);

/* As struct parallel's `run`, with the pool as its context. */
void update_pool_run(void *context, void (*work)(void *, size_t), void *argument, size_t count,
                     size_t elements);

#endif
