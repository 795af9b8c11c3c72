/* How models are cut into ranges, and rows into steps and slots. */
#include <criterion/criterion.h>
#include <stdlib.h>

#include "common/job/layout.h"
#include "common/job/plan.h"
#include "common/job/shuffle.h"

TestSuite(layout, .timeout = 60);
TestSuite(plan, .timeout = 60);
TestSuite(shuffle, .timeout = 60);

Test(layout, ranges_tile_the_model_evenly)
{
    static const int64_t totals[] = {1, 16, 17, 71, 4097, 235146, INT64_C(1) << 32};
    for (size_t i = 0; i < sizeof totals / sizeof *totals; i++) {
        for (int shards = 1; shards <= 9; shards++) {
            int64_t end = 0;
            for (int shard = 0; shard < shards; shard++) {
                struct range range = layout_range(totals[i], shard, shards);
                cr_assert_eq(range.first, end);
                cr_assert(range.count == 0 || range.first % LAYOUT_ALIGN == 0);
                cr_assert_leq(llabs(range.count - totals[i] / shards), 2 * LAYOUT_ALIGN);
                cr_assert_leq(range.chunk, LAYOUT_CHUNK_MAX);
                cr_assert_eq(range.chunks, (range.count + range.chunk - 1) / range.chunk);
                end += range.count;
            }
            cr_assert_eq(end, totals[i]);
        }
    }
}

Test(layout, a_net_of_71_parameters_spans_three_shards)
{
    cr_expect_eq(layout_range(71, 0, 3).count, 32);
    cr_expect_eq(layout_range(71, 1, 3).count, 32);
    cr_expect_eq(layout_range(71, 2, 3).count, 7);
}

static struct plan plan_for(struct declaration *declaration, int slots, int64_t batch_size,
                            int64_t epochs, int64_t steps)
{
    struct config config = {.sync.slots = slots,
                            .train = {.batch_size = batch_size, .epochs = epochs, .steps = steps}};
    struct plan plan;
    plan_init(&plan, &config, declaration);
    return plan;
}

Test(plan, the_nearer_of_epochs_and_steps_ends_the_job)
{
    struct declaration declaration = {.rows[SET_TRAIN].total = 60000};
    cr_expect_eq(plan_for(&declaration, 2, 256, 5, 0).steps, 1175);
    cr_expect_eq(plan_for(&declaration, 2, 256, 5, 1000).steps, 1000);
    cr_expect_eq(plan_for(&declaration, 2, 256, 5, 2000).steps, 1175);
    cr_expect_eq(plan_for(&declaration, 2, 256, INT64_MAX, 7).steps, 7);
}

Test(plan, an_epoch_keeps_its_short_batch_and_may_leave_slots_empty)
{
    struct declaration declaration = {.rows[SET_TRAIN].total = 22};
    struct plan plan = plan_for(&declaration, 3, 10, 2, 0);
    struct slice slices[3];
    plan_slices(&plan, SET_TRAIN, 4, slices);
    cr_expect_arr_eq(slices, ((struct slice[]){{10, 4}, {14, 3}, {17, 3}}), sizeof slices);
    plan_slices(&plan, SET_TRAIN, 5, slices);
    cr_expect_arr_eq(slices, ((struct slice[]){{20, 1}, {21, 1}, {22, 0}}), sizeof slices);
}

Test(plan, drop_last_leaves_only_whole_batches_of_split_data_too)
{
    struct declaration declaration = {.rows[SET_TRAIN] = {29, (int64_t[]){20, 9}, 2}};
    struct config config = {.sync.slots = 2,
                            .train = {.batch_size = 10, .epochs = 3, .drop_last = true}};
    struct plan plan;
    struct slice slices[2];
    plan_init(&plan, &config, &declaration);
    cr_expect_eq(plan.steps, 6);
    plan_slices(&plan, SET_TRAIN, 3, slices);
    cr_expect_arr_eq(slices, ((struct slice[]){{6, 7}, {4, 3}}), sizeof slices);
    config.train.batch_size = 30;
    plan_init(&plan, &config, &declaration);
    cr_expect_eq(plan.steps, 3, "a batch is never larger than the data");
}

Test(plan, unequal_parts_fill_every_batch_and_run_out_together)
{
    int64_t parts[] = {10, 10, 0, 11, 150};
    struct declaration declaration = {.rows[SET_TRAIN] = {181, parts, 5}};
    for (int64_t batch_size = 1; batch_size <= 200; batch_size++) {
        struct plan plan = plan_for(&declaration, 5, batch_size, 1, 0);
        int64_t used[5] = {0};
        for (int64_t step = 0; step < plan.steps; step++) {
            struct slice slices[5];
            int64_t rows = 0;
            plan_slices(&plan, SET_TRAIN, step, slices);
            for (int part = 0; part < 5; part++) {
                cr_assert(slices[part].first == used[part] && slices[part].rows >= 0);
                used[part] += slices[part].rows;
                rows += slices[part].rows;
            }
            cr_assert(rows == batch_size || step == plan.steps - 1);
        }
        cr_assert_arr_eq(used, parts, sizeof parts);
    }
}

Test(shuffle, every_row_comes_once)
{
    for (int64_t size = 1; size <= 300; size++) {
        struct shuffle shuffle;
        int seen[300] = {0}, distinct = 0;
        shuffle_init(&shuffle, size, 1, size, 0);
        for (int64_t position = 0; position < size; position++) {
            int64_t row = shuffle_at(&shuffle, position);
            distinct += row >= 0 && row < size && seen[row]++ == 0;
        }
        cr_assert_eq(distinct, size);
    }
}

Test(shuffle, over_many_epochs_any_row_is_as_likely_in_any_place)
{
    enum { SIZE = 10, EPOCHS = 20000 };
    int counts[SIZE][SIZE] = {{0}};
    for (int epoch = 0; epoch < EPOCHS; epoch++) {
        struct shuffle shuffle;
        shuffle_init(&shuffle, SIZE, 1, epoch, 0);
        for (int position = 0; position < SIZE; position++)
            counts[position][shuffle_at(&shuffle, position)]++;
    }
    /* 2,000 are expected, with a deviation of 42. */
    for (int position = 0; position < SIZE; position++)
        for (int row = 0; row < SIZE; row++)
            cr_expect_lt(abs(counts[position][row] - EPOCHS / SIZE), 200);
}
