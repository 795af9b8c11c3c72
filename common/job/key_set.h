/* The distinct keys of a slot or a step, numbered in the order in which they first came, and sums
 * of rows under such keys. Both start as zeros, and keep their memory from one use to the next. */
#ifndef PSD_JOB_KEY_SET_H
#define PSD_JOB_KEY_SET_H

#include "common/job/tables.h"

#define KEY_ABSENT UINT32_MAX

struct key_set {
    int64_t *keys; /* By place. */
    size_t count, capacity;
    uint32_t *buckets;   /* A place plus one, or 0. */
    size_t bucket_count; /* Those in use: 0 or a power of two. */
};

void key_set_fini(struct key_set *set);
void key_set_clear(struct key_set *set);
/* Makes room for `more` keys. False when out of memory, or of places. */
bool key_set_reserve(struct key_set *set, size_t more);
/* The key's place, or KEY_ABSENT. */
uint32_t key_set_find(const struct key_set *set, int64_t key);

/* Gives each key's place. There must be room for all. */
void key_set_add(struct key_set *set, const int64_t *keys, size_t count, uint32_t *places);

struct row_sums {
    struct key_set set;
    float *rows;     /* By place. */
    size_t capacity; /* Elements. */
};

void row_sums_fini(struct row_sums *sums);
/* As key_set_reserve. */
bool row_sums_reserve(struct row_sums *sums, size_t more, int width);
/* Adds each row, times `weight`, to its key's sum, in order. There must be room. A row begins
 * `stride` elements after the last. */
void row_sums_add(struct row_sums *sums, const int64_t *keys, size_t count, const float *rows,
                  size_t stride, int width, float weight);
/* The same for empty sums, from keys that `set` has numbered already. */
void row_sums_begin(struct row_sums *sums, const struct key_set *set, const uint32_t *places,
                    size_t count, const float *rows, size_t stride, int width);

#endif
