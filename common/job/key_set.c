#include "common/job/key_set.h"

#include <stdlib.h>
#include <string.h>

#include "common/base/util.h"

#define BUCKETS_A_KEY 4 /* Collisions cost more in branches than the space does in cache. */
#define KEYS_MAX ((size_t)1 << 31)

void key_set_fini(struct key_set *set)
{
    free(set->keys);
    free(set->buckets);
}

void key_set_clear(struct key_set *set)
{
    set->count = set->bucket_count = 0;
}

static uint32_t *bucket_of(const struct key_set *set, int64_t key)
{
    size_t mask = set->bucket_count - 1, at = table_mix(key) & mask;
    while (set->buckets[at] && set->keys[set->buckets[at] - 1] != key)
        at = (at + 1) & mask;
    return &set->buckets[at];
}

/* Nothing can predict whether a key is new, so no branch asks: an empty bucket stands for the next
 * place, where the key has been put beforehand. */
void key_set_add(struct key_set *set, const int64_t *keys, size_t count, uint32_t *places)
{
    int64_t *held = set->keys;
    uint32_t *buckets = set->buckets, next = (uint32_t)set->count;
    size_t mask = set->bucket_count - 1;
    for (size_t i = 0; i < count; i++) {
        int64_t key = held[next] = keys[i];
        size_t at = (table_mix(key) - 1) & mask;
        uint32_t place;
        do {
            at = (at + 1) & mask;
            place = MIN_OF(buckets[at] - 1, next);
        } while (held[place] != key);
        buckets[at] = place + 1;
        next += place == next;
        places[i] = place;
    }
    set->count = next;
}

bool key_set_reserve(struct key_set *set, size_t more)
{
    size_t room = 16;
    if (more > KEYS_MAX - set->count)
        return false;
    while (room < set->count + more)
        room *= 2;
    if (room * BUCKETS_A_KEY <= set->bucket_count)
        return true;
    if (room > set->capacity) {
        int64_t *keys = realloc(set->keys, room * sizeof *keys);
        set->keys = keys ? keys : set->keys;
        uint32_t *buckets = keys ? malloc(room * BUCKETS_A_KEY * sizeof *buckets) : NULL;
        if (!buckets)
            return false;
        free(set->buckets);
        set->buckets = buckets;
        set->capacity = room;
    }
    set->bucket_count = room * BUCKETS_A_KEY;
    memset(set->buckets, 0, set->bucket_count * sizeof *set->buckets);
    for (size_t place = 0; place < set->count; place++)
        *bucket_of(set, set->keys[place]) = (uint32_t)place + 1;
    return true;
}

uint32_t key_set_find(const struct key_set *set, int64_t key)
{
    return set->count ? *bucket_of(set, key) - 1 : KEY_ABSENT;
}

void row_sums_fini(struct row_sums *sums)
{
    key_set_fini(&sums->set);
    free(sums->rows);
}

bool row_sums_reserve(struct row_sums *sums, size_t more, int width)
{
    if (!key_set_reserve(&sums->set, more))
        return false;
    size_t needed = (sums->set.count + more) * (size_t)width;
    if (needed <= sums->capacity)
        return true;
    needed += needed / 4;
    float *rows = realloc(sums->rows, needed * sizeof *rows);
    if (rows) {
        sums->rows = rows;
        sums->capacity = needed;
    }
    return rows != NULL;
}

/* Starting from zeros spares a branch on whether a key is new, which nothing could predict. */
VECTORISED static void add_at(float *restrict sums, const uint32_t *places,
                              const float *restrict rows, size_t count, size_t stride, int width,
                              float weight)
{
    for (size_t i = 0; i < count; i++, rows += stride) {
        table_prefetch_row(rows, stride, count - i, width);
        float *sum = sums + (size_t)places[i] * (size_t)width;
        FOR_EACH_IN_ROW(width, sum[at] += weight * rows[at]);
    }
}

void row_sums_add(struct row_sums *sums, const int64_t *keys, size_t count, const float *rows,
                  size_t stride, int width, float weight)
{
    uint32_t places[256];
    size_t elements = (size_t)width;
    for (size_t done = 0; done < count; done += COUNT_OF(places)) {
        size_t batch = MIN_OF(count - done, COUNT_OF(places)), old = sums->set.count;
        key_set_add(&sums->set, keys + done, batch, places);
        memset(sums->rows + old * elements, 0, (sums->set.count - old) * elements * sizeof(float));
        add_at(sums->rows, places, rows + done * stride, batch, stride, width, weight);
    }
}

/* The buckets are left for key_set_reserve to make, should more keys follow. */
void row_sums_begin(struct row_sums *sums, const struct key_set *set, const uint32_t *places,
                    size_t count, const float *rows, size_t stride, int width)
{
    memcpy(sums->set.keys, set->keys, set->count * sizeof *set->keys);
    sums->set.count = set->count;
    sums->set.bucket_count = 0;
    memset(sums->rows, 0, set->count * (size_t)width * sizeof(float));
    add_at(sums->rows, places, rows, count, stride, width, 1);
}
