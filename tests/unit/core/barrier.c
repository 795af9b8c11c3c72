#include "daemon/core/shard/barrier.h"

#include <criterion/criterion.h>
#include <math.h>
#include <string.h>

#include "common/transport/regions.h"

enum { CHUNK = LAYOUT_CHUNK_MIN, TOTAL = CHUNK + 100 };

static struct config config;
static struct variable variables[] = {{.name = "first", .count = CHUNK + 1},
                                      {.name = "second", .first = CHUNK + 1, .count = 99}};
static struct declaration declaration;
static struct model model = {.declaration = &declaration};
static struct barrier *barrier;
static struct error err;

static void in_turn(void *context, void (*work)(void *, size_t), void *argument, size_t count,
                    size_t elements)
{
    (void)context, (void)elements;
    for (size_t i = 0; i < count; i++)
        work(argument, i);
}

static struct message header(int64_t step, int slot, int64_t chunk)
{
    return (struct message){.step = step,
                            .base = step,
                            .slot = slot,
                            .offset = chunk * CHUNK,
                            .size = (chunk ? TOTAL - CHUNK : CHUNK) * (int64_t)sizeof(float)};
}

static void push_sum(int64_t step, int slot, int slots, int64_t chunk, float value)
{
    struct message message = header(step, slot, chunk);
    message.slots = slots;
    cr_assert_eq(barrier_check(barrier, &message, &err), STATUS_OK, "%s", err.text);
    float *elements = barrier_stage(barrier);
    for (size_t i = 0; i < (size_t)message.size / sizeof(float); i++)
        elements[i] = value;
    message.payload = elements;
    cr_assert_eq(barrier_add(barrier, &message, NULL, NULL, 10 + slot, &err), STATUS_OK);
}

static void push(int64_t step, int slot, int64_t chunk, float value)
{
    push_sum(step, slot, 0, chunk, value);
}

static enum status apply(void)
{
    return barrier_has_work(barrier)
               ? barrier_apply(barrier, &(struct parallel){in_turn, NULL}, &err)
               : STATUS_OK;
}

static float value_at(int64_t version, int64_t element)
{
    return ((const float *)barrier->values.full[version & 1]->base)[element];
}

/* From values of 10, with slots of 2, 1 and 1 rows. */
static void start_with(int backup_workers, struct optimizer_config optimizer)
{
    config = (struct config){.sync = {.slots = 3, .backup_workers = backup_workers},
                             .optimizer = optimizer,
                             .train = {.batch_size = 4, .steps = 9}};
    declaration = (struct declaration){.variables = variables,
                                       .variable_count = 2,
                                       .total = TOTAL,
                                       .trained = TOTAL,
                                       .rows[SET_TRAIN].total = 4};
    plan_init(&model.plan, &config, &declaration);
    barrier = barrier_new(&config, &model, NULL, layout_range(TOTAL, 0, 1), &private_regions,
                          &private_regions);
    push(STEP_INIT, 0, 1, 10);
    push(STEP_INIT, 0, 0, 10);
    cr_assert(apply() == STATUS_OK && barrier_close(barrier));
}

static void start(int backup_workers)
{
    start_with(backup_workers,
               (struct optimizer_config){.kind = OPTIMIZER_SGD, .learning_rate = 1});
}

static void finish(void)
{
    barrier_free(barrier);
}

TestSuite(barrier, .fini = finish, .timeout = 60);

Test(barrier, a_chunk_is_updated_once_every_slot_has_it_and_the_old_version_stays)
{
    start(0);
    push(0, 0, 1, 4);
    push(0, 2, 1, 8);
    cr_expect_not(barrier_has_work(barrier));
    push(0, 1, 1, -4);
    cr_assert_eq(apply(), STATUS_OK);
    cr_expect_eq(value_at(1, CHUNK), 10 - (2 * 4 + 8 - 4) / 4.0f);
    cr_expect_eq(value_at(0, CHUNK), 10);
    cr_expect_null(barrier_close(barrier));
}

Test(barrier, a_second_copy_changes_nothing_and_is_told_so)
{
    start(0);
    for (int64_t chunk = 1; chunk >= 0; chunk--) {
        push(0, 0, chunk, 1);
        push(0, 0, chunk, 99);
        push(0, 1, chunk, 1);
        push(0, 2, chunk, 1);
        cr_assert_eq(apply(), STATUS_OK);
    }
    const struct tally *tally = barrier_close(barrier);
    cr_assert(tally && tally->receipt_count == 4);
    cr_expect_eq(tally->receipts[0].verdict, VERDICT_APPLIED);
    cr_expect_eq(tally->receipts[1].verdict, VERDICT_DUPLICATE);
    cr_expect(value_at(1, 0) == 9 && value_at(1, TOTAL - 1) == 9);
}

Test(barrier, a_sum_replaces_the_slots_that_it_overlaps_unless_it_brings_nothing_new)
{
    start(0);
    push(0, 0, 1, 99);
    push(0, 1, 0, 99);
    for (int64_t chunk = 1; chunk >= 0; chunk--) {
        push_sum(0, 0, 2, chunk, 3);
        push_sum(0, 0, 2, chunk, 99);
        push(0, 1, chunk, 99);
        cr_expect_not(barrier_has_work(barrier));
    }
    push(0, 2, 1, 4);
    push(0, 2, 0, 4);
    cr_assert_eq(apply(), STATUS_OK);
    const struct tally *tally = barrier_close(barrier);
    cr_assert(tally && tally->receipt_count == 7);
    for (size_t i = 0; i < 7; i++)
        cr_expect_eq(tally->receipts[i].verdict,
                     i < 2 || i == 6 ? VERDICT_APPLIED : VERDICT_DUPLICATE);
    cr_expect(value_at(1, 0) == 6 && value_at(1, TOTAL - 1) == 6);
}

Test(barrier, only_a_node_below_the_root_may_be_pushed_as_a_sum)
{
    static const int64_t bad[][2] = {{0, 3}, {1, 2}, {2, 2}, {0, -1}, {0, (INT64_C(1) << 32) + 2}};
    start(0);
    struct message sum = header(0, 0, 0);
    for (size_t i = 0; i < sizeof bad / sizeof *bad; i++) {
        sum.slot = bad[i][0], sum.slots = bad[i][1];
        cr_expect_eq(barrier_check(barrier, &sum, &err), STATUS_INVALID, "sum %zu", i);
    }
    finish();
    start(1);
    sum.slot = 0, sum.slots = 2;
    cr_expect_eq(barrier_check(barrier, &sum, &err), STATUS_INVALID);
}

Test(barrier, a_sum_that_is_not_finite_is_named_by_its_slots)
{
    start(0);
    push_sum(0, 0, 2, 1, NAN);
    push(0, 2, 1, 1);
    cr_expect_eq(apply(), STATUS_FAILED);
    cr_expect(strstr(err.text, "worker 10's gradient of \"first\" in slots 0 to 1"), "%s",
              err.text);
}

Test(barrier, with_a_backup_only_whole_slots_count_and_share_the_weight)
{
    start(1);
    push(0, 0, 1, 99);
    push(0, 1, 1, 2);
    push(0, 1, 0, 2);
    push(0, 2, 1, 4);
    cr_expect_not(barrier_has_work(barrier));
    push(0, 2, 0, 4);
    push(0, 0, 0, 99);
    cr_assert_eq(apply(), STATUS_OK);
    const struct tally *tally = barrier_close(barrier);
    cr_assert_not_null(tally);
    cr_expect_eq(tally->receipts[2].verdict, VERDICT_STALE);
    cr_expect(value_at(1, 0) == 7 && value_at(1, TOTAL - 1) == 7);
}

Test(barrier, a_gradient_that_is_not_finite_fails_the_step)
{
    start(0);
    for (int slot = 0; slot < 3; slot++)
        push(0, slot, 1, slot == 1 ? NAN : 1);
    cr_expect_eq(apply(), STATUS_FAILED);
    cr_expect_not_null(
        strstr(err.text, "diverged at step 0: worker 11's gradient of \"first\" in slot 1"), "%s",
        err.text);
    cr_expect_eq(barrier->values.version, 0);
}

Test(barrier, the_sender_is_named_rightly_when_a_slot_is_left_out)
{
    start(1);
    for (int64_t chunk = 1; chunk >= 0; chunk--) {
        push(0, 1, chunk, 1);
        push(0, 2, chunk, chunk ? INFINITY : 1);
    }
    cr_expect_eq(apply(), STATUS_FAILED);
    cr_expect_not_null(strstr(err.text, "worker 12's gradient of \"first\" in slot 2"), "%s",
                       err.text);
}

static void expect_overflow(struct optimizer_config optimizer, float gradient, const char *cause)
{
    start_with(0, optimizer);
    for (int slot = 0; slot < 3; slot++)
        push(0, slot, 0, gradient);
    cr_expect_eq(apply(), STATUS_FAILED);
    cr_expect_not_null(strstr(err.text, cause), "%s", err.text);
    barrier_free(barrier);
    barrier = NULL;
}

Test(barrier, a_finite_gradient_that_overflows_the_state_or_the_values_fails_the_step)
{
    struct optimizer_config optimizer = {
        .learning_rate = 1e20, .beta1 = 0.9, .beta2 = 0.999, .alpha = 0.99, .epsilon = 1e-8};
    expect_overflow(optimizer, 1e30f, "the updated value of \"first\" is not finite");
    optimizer.learning_rate = 0.1;
    optimizer.kind = OPTIMIZER_ADAM;
    expect_overflow(optimizer, 1e30f, "the optimizer's exp_avg_sq of \"first\"");
    optimizer.kind = OPTIMIZER_ADAGRAD;
    expect_overflow(optimizer, 1e30f, "the optimizer's sum of \"first\"");
    optimizer.kind = OPTIMIZER_RMSPROP;
    optimizer.momentum = 0.9;
    expect_overflow(optimizer, 1e30f, "the optimizer's square_avg of \"first\"");
}

Test(barrier, pushes_that_fit_no_chunk_slot_or_open_step_are_refused)
{
    start(0);
    struct message bad[] = {header(1, 0, 0), header(-2, 0, 0), header(0, 3, 0), header(0, -1, 0),
                            header(0, 0, 2), header(0, 0, -1), header(0, 0, 0), header(0, 0, 0),
                            header(0, 0, 0), header(0, 0, 0)};
    bad[6].size -= 4;
    bad[7].size = TOTAL * (int64_t)sizeof(float);
    bad[8].offset = 16;
    bad[9].base = -1;
    for (size_t i = 0; i < sizeof bad / sizeof *bad; i++)
        cr_expect_eq(barrier_check(barrier, &bad[i], &err), STATUS_INVALID, "push %zu", i);
}

static void start_clipping(float last_gradient)
{
    start_with(
        0, (struct optimizer_config){.kind = OPTIMIZER_SGD, .learning_rate = 1, .clip_norm = 1});
    for (int slot = 0; slot < 3; slot++) {
        push(0, slot, 0, 2);
        push(0, slot, 1, last_gradient);
    }
}

Test(barrier, a_measured_step_changes_nothing_until_it_has_its_scale)
{
    start_clipping(2);
    cr_expect_not(barrier_set_scale(barrier, 0, 0.25));
    cr_assert_eq(barrier_measure(barrier, &(struct parallel){in_turn, NULL}, &err), STATUS_OK);
    cr_expect_eq(squares_root(&barrier_current(barrier)->squares), sqrt(4 * TOTAL));
    push(0, 1, 0, 100);
    cr_expect(!barrier_has_work(barrier) && values_stand_at(&barrier->values, 0));
    cr_expect_not(barrier_set_scale(barrier, 1, 0.25));
    cr_assert(barrier_set_scale(barrier, 0, 0.25) && apply() == STATUS_OK &&
              barrier_close(barrier));
    cr_expect_eq(value_at(1, 0), 9.5);
}

Test(barrier, a_norm_beyond_float32_is_divergence)
{
    start_clipping(1e30f);
    cr_expect_eq(barrier_measure(barrier, &(struct parallel){in_turn, NULL}, &err), STATUS_FAILED);
    cr_expect(strstr(err.text, "the gradient's norm is not finite"), "%s", err.text);
}

Test(barrier, measuring_names_the_sender_of_a_gradient_that_is_not_finite)
{
    start_clipping(NAN);
    cr_expect_eq(barrier_measure(barrier, &(struct parallel){in_turn, NULL}, &err), STATUS_FAILED);
    cr_expect(strstr(err.text, "worker 10's gradient of \"first\""), "%s", err.text);
}
