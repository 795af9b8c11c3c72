/* A queue of bytes that lie in one piece. A zeroed one is empty. */
#ifndef PSD_TRANSPORT_FIFO_H
#define PSD_TRANSPORT_FIFO_H

#include <stdbool.h>
#include <stddef.h>

/* A queue that runs empty keeps up to this much memory for its next use. */
#define FIFO_KEPT_MAX (256 * 1024)

struct fifo {
    char *memory;
    size_t capacity, start, size;
};

/* Makes room for `more` bytes at the tail, which may move the contents. False when out of memory.
 */
bool fifo_reserve(struct fifo *fifo, size_t more);

/* The room must have been reserved. */
void fifo_append(struct fifo *fifo, const void *bytes, size_t size);

void fifo_consume(struct fifo *fifo, size_t size);
void fifo_fini(struct fifo *fifo);

static inline void *fifo_head(const struct fifo *fifo)
{
    return fifo->memory ? fifo->memory + fifo->start : NULL;
}

/* Whoever writes into reserved room adds to `size`. */
static inline void *fifo_tail(const struct fifo *fifo)
{
    return fifo->memory + fifo->start + fifo->size;
}

#endif
