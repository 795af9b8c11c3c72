/* Memory for psd's bookkeeping, whose size the limits on its inputs keep small. Without it psd can
 * do nothing useful, so these abort; whatever grows with the model is allocated with a check. */
#ifndef PSD_CORE_ALLOC_H
#define PSD_CORE_ALLOC_H

#include <stdlib.h>

static inline void *must(void *memory)
{
    if (!memory)
        abort();
    return memory;
}

#define ALLOC(type, count) ((type *)must(calloc((size_t)(count) + ((count) == 0), sizeof(type))))

/* Makes room for one more item in an array that holds `count` of `capacity`. */
#define RESERVE(items, count, capacity)                                   \
    do {                                                                  \
        if ((count) == (capacity)) {                                      \
            (capacity) = (capacity)*2 + 4;                                \
            (items) = must(realloc(items, (capacity) * sizeof *(items))); \
        }                                                                 \
    } while (0)

#endif
