#include "common/transport/fifo.h"

#include <stdlib.h>
#include <string.h>

#include "common/base/util.h"

#define FIFO_SMALLEST 256

bool fifo_reserve(struct fifo *fifo, size_t more)
{
    /* Moving no more bytes than were consumed keeps the cost of a byte constant. */
    if (fifo->start + fifo->size + more > fifo->capacity && fifo->start > fifo->size) {
        memcpy(fifo->memory, fifo->memory + fifo->start, fifo->size);
        fifo->start = 0;
    }
    size_t needed = fifo->start + fifo->size + more;
    if (fifo->memory && needed <= fifo->capacity)
        return true;
    size_t capacity = MAX_OF(needed, MAX_OF(2 * fifo->capacity, FIFO_SMALLEST));
    char *memory = realloc(fifo->memory, capacity);
    if (!memory)
        return false;
    fifo->memory = memory;
    fifo->capacity = capacity;
    return true;
}

void fifo_append(struct fifo *fifo, const void *bytes, size_t size)
{
    if (size > 0)
        memcpy(fifo_tail(fifo), bytes, size);
    fifo->size += size;
}

void fifo_consume(struct fifo *fifo, size_t size)
{
    fifo->size -= size;
    fifo->start = fifo->size > 0 ? fifo->start + size : 0;
    if (fifo->size == 0 && fifo->capacity > FIFO_KEPT_MAX)
        fifo_fini(fifo);
}

void fifo_fini(struct fifo *fifo)
{
    free(fifo->memory);
    *fifo = (struct fifo){0};
}
