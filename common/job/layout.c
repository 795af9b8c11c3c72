#include "common/job/layout.h"

#include "common/base/util.h"

/* Enough chunks that the first values come back while most of the gradient is still going out. Each
 * costs a system call, and a lone shard is often on the workers' host, where only that counts. */
#define CHUNKS_WANTED 16
#define CHUNKS_WANTED_ALONE 8

static int64_t divide_up(int64_t amount, int64_t unit)
{
    return (amount + unit - 1) / unit;
}

static int64_t range_start(int64_t total, int shard, int shards)
{
    int64_t blocks = divide_up(total, LAYOUT_ALIGN);
    return MIN_OF(total, divide_up(blocks * shard, shards) * LAYOUT_ALIGN);
}

struct range layout_range(int64_t total, int shard, int shards)
{
    struct range range = {.first = range_start(total, shard, shards), .turn = LAYOUT_TURN};
    range.count = range_start(total, shard + 1, shards) - range.first;
    int64_t chunks = shards > 1 ? CHUNKS_WANTED : CHUNKS_WANTED_ALONE;
    int64_t wanted = divide_up(range.count, chunks * LAYOUT_ALIGN) * LAYOUT_ALIGN;
    range.chunk = MIN_OF(MAX_OF(wanted, LAYOUT_CHUNK_MIN), LAYOUT_CHUNK_MAX);
    range.chunks = divide_up(range.count, range.chunk);
    return range;
}
