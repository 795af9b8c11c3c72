#include <criterion/criterion.h>
#include <string.h>

#include "common/job/key_set.h"
#include "common/transport/regions.h"
#include "daemon/core/alloc.h"
#include "daemon/core/shard/rows/key_order.h"
#include "daemon/core/shard/rows/table.h"

static int64_t key_of(size_t index)
{
    return index % 2 ? (int64_t)index << 32 : -(int64_t)index;
}

Test(record_map, keeps_every_record_through_growth_and_removal)
{
    enum { KEYS = 300000 }; /* Several blocks, and indexes past their doubling. */
    struct record_map map;
    record_map_init(&map, 16 * sizeof(float), &private_regions);
    for (size_t i = 0; i < KEYS; i++) {
        uint32_t number = record_map_add(&map, key_of(i));
        record_map_at(&map, number)->data[15] = (float)i;
        if (i % 5 == 0)
            record_map_touch(&map, number, 7);
    }
    cr_assert_gt(map.block_count, 16);
    for (size_t i = 0; i < KEYS; i += 3)
        record_map_remove(&map, record_map_find(&map, key_of(i)));
    cr_assert_eq(map.count, KEYS / 3 * 2);

    size_t wrong = 0;
    for (size_t first = 0; first < KEYS; first += 50) {
        int64_t keys[50];
        uint32_t numbers[50];
        for (size_t i = 0; i < 50; i++)
            keys[i] = key_of(first + i);
        record_map_find_batch(&map, keys, 50, 64, numbers);
        for (size_t i = 0; i < 50; i++)
            wrong += (first + i) % 3 == 0
                         ? numbers[i] != RECORD_NONE
                         : numbers[i] == RECORD_NONE ||
                               record_map_at(&map, numbers[i])->data[15] != (float)(first + i);
    }
    cr_assert_eq(wrong, 0);

    size_t changed = 0;
    cr_assert_eq(record_map_count_changed(&map), KEYS / 5 - KEYS / 15);
    for (uint32_t at = 0; (at = record_map_take_changed(&map, at)) != RECORD_NONE; changed++)
        wrong += record_map_at(&map, at)->version != 7;
    cr_assert(wrong == 0 && changed == KEYS / 5 - KEYS / 15 && record_map_count_changed(&map) == 0);
    record_map_clear(&map);
    cr_assert(map.bytes == 0 && record_map_find(&map, key_of(1)) == RECORD_NONE);
}

static uint64_t unshift(uint64_t bits, int by)
{
    return bits ^ bits >> by ^ bits >> 2 * by;
}

static int64_t unmix(uint64_t hash)
{
    hash = unshift(hash, 31) * UINT64_C(0x319642b2d24d8ec3);
    return (int64_t)unshift(unshift(hash, 27) * UINT64_C(0x96de1b173f119089), 30);
}

Test(record_map, tells_apart_keys_that_the_index_cannot)
{
    struct record_map map;
    int64_t keys[8];
    uint32_t numbers[8];
    record_map_init(&map, sizeof(float), &private_regions);
    for (uint64_t i = 0; i < 8; i++) { /* Their home is the last entry, so they wrap round too. */
        keys[i] = unmix(i << 40 | ((UINT64_C(1) << 40) - 1));
        cr_assert_eq(table_mix(keys[i]) >> 40, i);
        if (i < 7)
            cr_assert_eq(record_map_add(&map, keys[i]), i);
    }
    record_map_remove(&map, 1);
    record_map_find_batch(&map, keys, 8, 0, numbers);
    cr_assert_arr_eq(numbers, ((uint32_t[]){0, RECORD_NONE, 2, 3, 4, 5, 1, RECORD_NONE}),
                     sizeof numbers);
    record_map_clear(&map);
}

Test(key_order, sorts_only_as_far_as_it_is_asked)
{
    enum { KEYS = 100000 };
    for (int pattern = 0; pattern < 3; pattern++) {
        struct key_order order = {.items = ALLOC(struct keyed, KEYS), .count = KEYS};
        for (int64_t i = 0; i < KEYS; i++) {
            int64_t rank = pattern == 0 ? i : pattern == 1 ? KEYS - 1 - i : i * 7919 % KEYS;
            order.items[i] = (struct keyed){(rank - KEYS / 2) * (INT64_MAX / KEYS), (uint32_t)rank};
        }
        key_order_sort_to(&order, 10);
        cr_assert(order.sorted >= 10 && order.sorted < 100);
        size_t misplaced = 0;
        for (uint32_t i = 0; i < KEYS; i++) {
            key_order_sort_to(&order, i + 1);
            misplaced += order.items[i].number != i;
        }
        cr_assert_eq(misplaced, 0);
        free(order.items);
        free(order.pivots);
    }
}

Test(row_sums, adds_repeated_keys_in_order_as_it_grows)
{
    enum { WIDTH = 19, STRIDE = 21 };
    struct row_sums sums = {0};
    for (int round = 0; round < 1000; round++) {
        float rows[2 * STRIDE];
        for (int i = 0; i < 2 * STRIDE; i++)
            rows[i] = (float)i;
        cr_assert(row_sums_reserve(&sums, 2, WIDTH));
        row_sums_add(&sums, (int64_t[]){INT64_MIN, round}, 2, rows, STRIDE, WIDTH, 0.5f);
    }
    cr_assert(sums.set.count == 1001 && key_set_find(&sums.set, 999) == 1000);
    cr_assert_eq(key_set_find(&sums.set, 1000), KEY_ABSENT);
    cr_assert(sums.rows[18] == 9000 && sums.rows[1000 * WIDTH + 18] == 19.5f);
    row_sums_fini(&sums);
}

/* Stored jobs and other clients depend on both. */
Test(tables, place_keys_and_start_rows_as_they_always_have)
{
    cr_assert_eq(table_mix(1), UINT64_C(0x5692161d100b05e5));
    cr_assert(table_shard_of(1, 3) == 1 && table_shard_of(-1, 256) == 0xb4);
    /* From Random123's known answer for a counter and a key of zeros. */
    static const uint32_t bits[] = {0x6627e8d5, 0xe169c58d, 0xbc57ac4c, 0x9b00dbd8};
    float row[7];
    table_first_values(&(struct table_spec){.width = 7, .scale = 2}, 0, 0, 0, row);
    for (int i = 0; i < 7; i++)
        cr_assert_eq(row[i], ((float)(int16_t)(bits[i / 2] >> i % 2 * 16) + 0.5f) * 0x1p-14f);
}

Test(table, sweeps_what_expires_after_the_best_version_and_keeps_what_that_had)
{
    enum { KEYS = 50 };
    static const struct table_spec spec = {"t", 1, 0, .min_count = 1, .expire_steps = 2};
    struct config config = {.optimizer.embeddings.kind = ROWS_SGD};
    struct row_step step = row_step_prepare(&config.optimizer.embeddings, 1, 1, 1);
    struct table table;
    table_init(&table, &spec, 0, &config, &private_regions);
    int64_t keys[KEYS];
    float rows[KEYS];
    for (int64_t version = 0; version < 100; version++) {
        for (int64_t i = 0; i < KEYS; i++) { /* Half are the last step's, and half are new. */
            keys[i] = version * KEYS / 2 + i;
            rows[i] = -1;
        }
        key_set_clear(&table.step.set);
        cr_assert(row_sums_reserve(&table.step, KEYS, 1));
        row_sums_add(&table.step, keys, KEYS, rows, 1, 1, 1);
        cr_assert_eq(table_apply(&table, &step), TABLE_FINE);
        if (version == 0)
            table_keep_best(&table);
    }
    cr_assert_leq(table.maps[MAP_ROWS].count, 4 * KEYS);
    table_read(&table, table.best, false, (int64_t[]){0, KEYS - 1, KEYS}, 3, rows);
    cr_assert(rows[0] == 1 && rows[1] == 1 && rows[2] == 0);
    table_fini(&table);
}
