/* Embedding tables, as every program sees them. A table maps 64-bit keys to float32 rows of one
 * width. A row depends only on the seed, its key and the steps that have closed. */
#ifndef PSD_JOB_TABLES_H
#define PSD_JOB_TABLES_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define TABLES_MAX 256
#define TABLE_NAME_MAX 240
#define TABLE_KEYS_SUFFIX ".keys" /* A model file has these two tensors for each table. */
#define TABLE_WEIGHT_SUFFIX ".weight"

/* What one slot may look up in a table at once, and what it may push to all tables together, in
 * bytes of distinct keys and their rows. */
#define TABLE_SLOT_BYTES_MAX ((size_t)1 << 30)
#define TABLE_PIECE_BYTES ((size_t)256 << 10) /* Of keys and rows in one message. */

struct table_spec {
    const char *name;
    int width;
    float scale;                     /* First values are uniform within this. */
    int64_t min_count, expire_steps; /* The second is 0 for never. */
};

/* Runs `statement` for each element `at` of a row. Rows are short, and a vectorised loop of unknown
 * length spends longer in choosing its path than on a block of 16. */
#define FOR_EACH_IN_ROW(width, statement)                               \
    do {                                                                \
        int first_ = 0;                                                 \
        for (; first_ + 16 <= (width); first_ += 16)                    \
            for (ptrdiff_t in_ = 0, at = first_; in_ < 16; in_++, at++) \
                (statement);                                            \
        for (ptrdiff_t at = first_; at < (width); at++)                 \
            (statement);                                                \
    } while (0)

static inline void table_copy_row(float *restrict to, const float *restrict from, int width)
{
    if (width == 16) /* The usual one is worth doing without a call. */
        __builtin_memcpy(to, from, 16 * sizeof *to);
    else
        __builtin_memcpy(to, from, (size_t)width * sizeof *to);
}

/* For a loop over the `left` rows from `row` on. The processor does not see rows coming that lie
 * far apart, as those of one column of a batch do. */
static inline void table_prefetch_row(const float *row, size_t stride, size_t left, int width)
{
    if (left > 16)
        __builtin_prefetch(row + 16 * stride + width - 1);
}

/* A bijection, so distinct keys stay distinct. Its high half picks the shard. */
static inline uint64_t table_mix(int64_t key)
{
    uint64_t bits = (uint64_t)key;
    bits = (bits ^ bits >> 30) * UINT64_C(0xbf58476d1ce4e5b9);
    bits = (bits ^ bits >> 27) * UINT64_C(0x94d049bb133111eb);
    return bits ^ bits >> 31;
}

static inline int table_shard_of(int64_t key, int shards)
{
    return shards == 1 ? 0 : (int)((table_mix(key) >> 32) * (uint64_t)shards >> 32);
}

/* Of a key and its row. */
static inline size_t table_row_bytes(const struct table_spec *table)
{
    return sizeof(int64_t) + (size_t)table->width * sizeof(float);
}

/* The keys that are sent in one message. */
size_t table_piece_rows(const struct table_spec *table);

/* A row or a count is absent from `version` on if it was last used before this one. */
static inline int64_t table_expiry_floor(const struct table_spec *table, int64_t version)
{
    return table->expire_steps && version >= table->expire_steps ? version - table->expire_steps + 1
                                                                 : 0;
}

/* The values with which a key's row begins, in the table of that index. */
void table_first_values(const struct table_spec *table, size_t index, int64_t seed, int64_t key,
                        float *row);

/* What a shard holds of a table. Rows that have expired count until they are swept away. */
struct table_census {
    int64_t rows, bytes;
};

/* Names a set of rows, whatever their order and however they are shared out. Starts as zeros. */
struct table_summary {
    int64_t rows;
    uint64_t sums[2]; /* Of the halves of each row's XXH3-128, seeded with its key. */
};

void table_summary_add(struct table_summary *summary, int64_t key, const void *row, int width);
void table_summary_merge(struct table_summary *summary, const struct table_summary *part);

#endif
