#include "common/job/tables.h"

#include <Random123/philox.h>
#include <string.h>
#include <xxhash.h>

#include "common/base/util.h"

#ifndef PIECE_BYTES_SENT /* The simulator cuts tiny tables into many pieces. */
#define PIECE_BYTES_SENT TABLE_PIECE_BYTES
#endif

size_t table_piece_rows(const struct table_spec *table)
{
    return PIECE_BYTES_SENT / table_row_bytes(table);
}

void table_first_values(const struct table_spec *table, size_t index, int64_t seed, int64_t key,
                        float *row)
{
    philox4x32_key_t secret = {{(uint32_t)seed, (uint32_t)((uint64_t)seed >> 32)}};
    for (int first = 0; first < table->width; first += 8) {
        philox4x32_ctr_t counter = {
            {(uint32_t)key, (uint32_t)((uint64_t)key >> 32), (uint32_t)first / 8, (uint32_t)index}};
        philox4x32_ctr_t bits = philox4x32(counter, secret);
        int16_t halves[8];
        float values[8];
        memcpy(halves, bits.v, sizeof halves);
        for (int i = 0; i < 8; i++)
            values[i] = ((float)halves[i] + 0.5f) * 0x1p-15f * table->scale + 0; /* Never -0. */
        if (table->width - first >= 8)
            memcpy(row + first, values, sizeof values);
        else
            memcpy(row + first, values, (size_t)(table->width - first) * sizeof *values);
    }
}

void table_summary_add(struct table_summary *summary, int64_t key, const void *row, int width)
{
    XXH128_hash_t hash = XXH3_128bits_withSeed(row, (size_t)width * sizeof(float), (uint64_t)key);
    table_summary_merge(summary, &(struct table_summary){1, {hash.low64, hash.high64}});
}

void table_summary_merge(struct table_summary *summary, const struct table_summary *part)
{
    summary->rows += part->rows;
    summary->sums[0] += part->sums[0];
    summary->sums[1] += part->sums[1];
}
