#include "common/job/ranking.h"

#include <assert.h>
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "common/base/util.h"
#include "common/job/declaration.h"

#define SIGN_BIT UINT32_C(0x80000000)
#define KEY_OF_INFINITY UINT32_C(0xff800000)
#define DROPPED_BITS_MAX 14 /* With this many gone, all keys that there are fit. */

struct bin {
    uint32_t key;
    int64_t rows[2]; /* Negative and positive. */
};

/* An encoding is the number of dropped bits, as a uint32_t, and then these. */
struct entry {
    uint32_t key;
    int32_t rows; /* Below zero for negative rows. */
};

_Static_assert(UINT32_MAX >> DROPPED_BITS_MAX < RANKING_BINS_MAX, "coarsening ends");
_Static_assert((2 * (int64_t)RANKING_BINS_MAX + ROWS_MAX / INT32_MAX + 1) * sizeof(struct entry) <=
                   RANKING_BYTES_MAX,
               "an encoding fits");

/* New rows are appended as bins of their own, and compacted when there is no room for more. */
struct ranking {
    struct bin *bins, *spare; /* Each of `capacity`. */
    size_t count, capacity;
    uint32_t dropped_bits;
};

struct ranking *ranking_new(int64_t rows_max)
{
    size_t capacity = (size_t)MIN_OF(rows_max, 2 * (int64_t)RANKING_BINS_MAX - 1) + 1;
    struct ranking *ranking = malloc(sizeof *ranking + 2 * capacity * sizeof(struct bin));
    if (!ranking)
        return NULL;
    struct bin *bins = (struct bin *)(ranking + 1);
    *ranking = (struct ranking){.bins = bins, .spare = bins + capacity, .capacity = capacity};
    return ranking;
}

void ranking_free(struct ranking *ranking)
{
    free(ranking);
}

void ranking_clear(struct ranking *ranking)
{
    ranking->count = 0;
    ranking->dropped_bits = 0;
}

/* Keys compare as their scores do, with NaN above all. */
static uint32_t key_of(float score)
{
    if (isnan(score))
        return UINT32_MAX;
    uint32_t bits;
    memcpy(&bits, &score, sizeof bits);
    return bits > SIGN_BIT ? ~bits : bits | SIGN_BIT;
}

/* A radix sort, as the lead does this between two events. */
static void sort_bins(struct ranking *ranking)
{
    for (int shift = 0; shift < 32; shift += 8) {
        struct bin *from = ranking->bins, *to = ranking->spare;
        size_t starts[256 + 1] = {0};
        for (size_t i = 0; i < ranking->count; i++)
            starts[(from[i].key >> shift & 255) + 1]++;
        for (size_t digit = 1; digit < 256; digit++)
            starts[digit] += starts[digit - 1];
        for (size_t i = 0; i < ranking->count; i++)
            to[starts[from[i].key >> shift & 255]++] = from[i];
        ranking->bins = to;
        ranking->spare = from;
    }
}

static void join_equal_bins(struct ranking *ranking)
{
    struct bin *bins = ranking->bins;
    size_t kept = 0;
    for (size_t i = 0; i < ranking->count; i++) {
        bins[i].key &= UINT32_MAX << ranking->dropped_bits;
        if (kept > 0 && bins[kept - 1].key == bins[i].key) {
            bins[kept - 1].rows[0] += bins[i].rows[0];
            bins[kept - 1].rows[1] += bins[i].rows[1];
        } else {
            bins[kept++] = bins[i];
        }
    }
    ranking->count = kept;
}

/* A part of the rows never needs more bits dropped than the whole, so doing this early is safe. */
static void compact(struct ranking *ranking)
{
    sort_bins(ranking);
    join_equal_bins(ranking);
    while (ranking->count > RANKING_BINS_MAX) {
        ranking->dropped_bits++;
        join_equal_bins(ranking);
    }
}

static void append(struct ranking *ranking, uint32_t key, bool is_positive, int64_t rows)
{
    if (ranking->count == ranking->capacity)
        compact(ranking);
    assert(ranking->count < ranking->capacity);
    struct bin *bin = &ranking->bins[ranking->count++];
    *bin = (struct bin){.key = key};
    bin->rows[is_positive] = rows;
}

void ranking_add(struct ranking *ranking, float score, bool is_positive)
{
    append(ranking, key_of(score), is_positive, 1);
}

const void *ranking_encode(struct ranking *ranking, size_t *size)
{
    compact(ranking);
    char *bytes = (char *)ranking->spare;
    memcpy(bytes, &ranking->dropped_bits, sizeof ranking->dropped_bits);
    *size = sizeof ranking->dropped_bits;
    for (size_t i = 0; i < ranking->count; i++) {
        for (int positive = 0; positive < 2; positive++) {
            for (int64_t left = ranking->bins[i].rows[positive]; left > 0; left -= INT32_MAX) {
                int32_t rows = (int32_t)MIN_OF(left, INT32_MAX);
                struct entry entry = {ranking->bins[i].key, positive ? rows : -rows};
                memcpy(bytes + *size, &entry, sizeof entry);
                *size += sizeof entry;
            }
        }
    }
    return bytes;
}

static struct entry entry_at(const void *bytes, size_t index)
{
    struct entry entry;
    memcpy(&entry, (const char *)bytes + sizeof(uint32_t) + index * sizeof entry, sizeof entry);
    return entry;
}

enum status ranking_merge(struct ranking *ranking, const void *bytes, size_t size, int64_t rows,
                          struct error *err)
{
    uint32_t dropped_bits;
    if (size > RANKING_BYTES_MAX || size % sizeof(struct entry) != sizeof dropped_bits)
        return error_set(err, STATUS_INVALID, "a ranking cannot have %zu bytes", size);
    memcpy(&dropped_bits, bytes, sizeof dropped_bits);
    if (dropped_bits > DROPPED_BITS_MAX)
        return error_set(err, STATUS_INVALID, "a ranking drops %" PRIu32 " bits; the limit is %d",
                         dropped_bits, DROPPED_BITS_MAX);
    size_t count = size / sizeof(struct entry);
    int64_t counted = 0;
    for (size_t i = 0; i < count; i++)
        counted += llabs(entry_at(bytes, i).rows);
    if (counted != rows)
        return error_set(err, STATUS_INVALID, "a ranking counts %" PRId64 " rows, not %" PRId64,
                         counted, rows);

    ranking->dropped_bits = MAX_OF(ranking->dropped_bits, dropped_bits);
    for (size_t i = 0; i < count; i++) {
        struct entry entry = entry_at(bytes, i);
        if (entry.rows != 0)
            append(ranking, entry.key, entry.rows > 0, llabs(entry.rows));
    }
    return STATUS_OK;
}

double ranking_auc(struct ranking *ranking)
{
    compact(ranking);
    int64_t negatives = 0, positives = 0;
    __int128 half_wins = 0;
    for (size_t i = 0; i < ranking->count; i++) {
        const struct bin *bin = &ranking->bins[i];
        if (bin->key > KEY_OF_INFINITY)
            return NAN;
        half_wins += (__int128)bin->rows[1] * (2 * negatives + bin->rows[0]);
        negatives += bin->rows[0];
        positives += bin->rows[1];
    }
    if (negatives == 0 || positives == 0)
        return NAN;
    return (double)half_wins / (double)((__int128)2 * negatives * positives);
}
