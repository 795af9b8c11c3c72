/* Where a model's elements live. The variables are laid end to end and cut into near-equal ranges,
 * one a shard; a range is cut into chunks, the unit that is sent, summed and updated. */
#ifndef PSD_JOB_LAYOUT_H
#define PSD_JOB_LAYOUT_H

#include <stdint.h>

#define LAYOUT_ALIGN 16  /* Elements: a cache line of float32. */
#ifndef LAYOUT_CHUNK_MIN /* The simulator gives tiny models many chunks. */
#define LAYOUT_CHUNK_MIN 4096
#endif
#define LAYOUT_CHUNK_MAX 65536
#ifndef LAYOUT_TURN /* Some milliseconds of work, and enough to share among threads. */
#define LAYOUT_TURN 64
#endif

struct range {
    int64_t first, count; /* Only a model of fewer aligned blocks than shards leaves one empty. */
    int64_t chunk;        /* Elements in every chunk but the last. */
    int64_t chunks;
    int64_t turn; /* The most chunks that a shard works on before it looks for events again. */
};

struct range layout_range(int64_t total, int shard, int shards);

/* The number of elements in chunk `index`. */
static inline int64_t range_chunk_size(const struct range *range, int64_t index)
{
    int64_t left = range->count - index * range->chunk;
    return left < range->chunk ? left : range->chunk;
}

#endif
