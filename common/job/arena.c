#include "common/job/arena.h"

#include "common/base/util.h"

#define ARENA_BYTES_MAX ((size_t)32 << 20)

/* A peer keeps every region that it was ever lent, so they at least double. */
void arena_empty(struct arena *arena, const struct region_allocator *allocator)
{
    if (MIN_OF(arena->wanted, ARENA_BYTES_MAX) > (arena->region ? arena->region->size : 0)) {
        allocator->destroy(arena->region);
        arena->region = allocator->create(MIN_OF(2 * arena->wanted, ARENA_BYTES_MAX));
    }
    arena->wanted = 0;
}

void *arena_take(struct arena *arena, size_t size)
{
    size_t start = arena->wanted;
    arena->wanted += (size + sizeof(int64_t) - 1) / sizeof(int64_t) * sizeof(int64_t);
    return arena->region && arena->wanted <= arena->region->size
               ? (char *)arena->region->base + start
               : NULL;
}
