/* Memory for one step's rows, in a region that a link can send or lend without copying it. What
 * does not fit must go elsewhere, and makes the region larger for its next use. Starts as zeros. */
#ifndef PSD_JOB_ARENA_H
#define PSD_JOB_ARENA_H

#include "common/base/region.h"

struct arena {
    struct region *region; /* Its owner destroys it. */
    size_t wanted;         /* Bytes, since it was last emptied. */
};

/* Nobody may still need what lies in it. */
void arena_empty(struct arena *arena, const struct region_allocator *allocator);
/* Aligned for keys. NULL if there is no room. */
void *arena_take(struct arena *arena, size_t size);

#endif
