#include <criterion/criterion.h>
#include <float.h>
#include <math.h>

#include "common/base/util.h"
#include "common/job/bf16.h"
#include "common/job/schedule.h"
#include "daemon/core/shard/optimizer.h"

TestSuite(optimizer, .timeout = 60);

#define SIZE 4133 /* Two blocks and a ragged tail. */
#define SLOTS_MAX 7
#define RATE 0.01

#define ADAM .beta1 = 0.9, .beta2 = 0.999, .epsilon = 1e-8
static const struct optimizer_config configs[] = {
    {.kind = OPTIMIZER_SGD},
    {.kind = OPTIMIZER_SGD, .momentum = 0.9, .weight_decay = 0.1},
    {.kind = OPTIMIZER_SGD, .momentum = 0.9, .nesterov = true},
    {.kind = OPTIMIZER_ADAM, ADAM, .weight_decay = 0.1},
    {.kind = OPTIMIZER_ADAMW, ADAM, .weight_decay = 0.1},
    {.kind = OPTIMIZER_ADAGRAD, .epsilon = 1e-10, .weight_decay = 0.1},
    {.kind = OPTIMIZER_RMSPROP, .alpha = 0.99, .epsilon = 1e-8},
    {.kind = OPTIMIZER_RMSPROP, .alpha = 0.99, .epsilon = 1e-8, .momentum = 0.5},
};

static float gradients[SLOTS_MAX][SIZE], weights[SLOTS_MAX];
static uint16_t halves[SLOTS_MAX][SIZE];

struct model {
    float values[SIZE], next[SIZE], state[OPTIMIZER_STATE_MAX][SIZE];
    uint16_t next_bf16[SIZE];
};

/* An element's gradients share its value's sign, so that no sum cancels and magnifies rounding. */
static float sample(size_t element, size_t salt)
{
    float size = 0.1f + (float)((element * 7919 + salt * 104729) % 1000) / 1000;
    return element % 2 ? -size : size;
}

static void start(struct model *model)
{
    memset(model, 0, sizeof *model);
    for (size_t i = 0; i < SIZE; i++)
        model->values[i] = sample(i, 0);
}

/* The two forms hold the same numbers. */
static void draw_gradients(size_t slots, size_t round)
{
    for (size_t slot = 0; slot < slots; slot++) {
        weights[slot] = (float)(2 * (slot + 1)) / (float)(slots * (slots + 1));
        for (size_t i = 0; i < SIZE; i++) {
            halves[slot][i] = bf16_round(sample(i, round * SLOTS_MAX + slot));
            gradients[slot][i] = bf16_widen(halves[slot][i]);
        }
    }
}

static bool apply(struct model *model, const struct optimizer_step *step, size_t slots, bool bf16,
                  size_t first, size_t count)
{
    struct term terms[SLOTS_MAX];
    for (size_t slot = 0; slot < slots; slot++)
        terms[slot] =
            (struct term){bf16 ? (void *)&halves[slot][first] : (void *)&gradients[slot][first],
                          weights[slot], 1, bf16};
    struct optimizer_span span = {.count = count,
                                  .values = model->values + first,
                                  .next_values = model->next + first,
                                  .next_bf16 = bf16 ? model->next_bf16 + first : NULL,
                                  .terms = terms,
                                  .slots = (int)slots};
    const char *names[OPTIMIZER_STATE_MAX];
    for (size_t i = 0; i < optimizer_state_names(step->config, names); i++)
        span.state[i] = model->state[i] + first;
    return optimizer_apply(step, &span);
}

static void train(struct model *model, const struct optimizer_config *config, size_t slots,
                  bool bf16, size_t cut)
{
    start(model);
    bool finite = true;
    for (int round = 1; round <= 3; round++) {
        draw_gradients(slots, (size_t)round);
        struct optimizer_step step = optimizer_prepare(config, RATE, round);
        for (size_t first = 0; first < SIZE; first += cut)
            finite &= apply(model, &step, slots, bf16, first, MIN_OF(cut, SIZE - first));
        memcpy(model->values, model->next, sizeof model->values);
    }
    cr_assert(finite);
}

static bool same_bits(const void *a, const void *b, size_t size)
{
    return memcmp(a, b, size) == 0;
}

struct element {
    double value, mean, square;
};

/* The algorithms as torch.optim documents them. */
static void reference(const struct optimizer_config *c, struct element *e, double g, int t)
{
    if (c->kind == OPTIMIZER_ADAMW)
        e->value -= RATE * c->weight_decay * e->value;
    else
        g += c->weight_decay * e->value;
    if (c->kind == OPTIMIZER_SGD) {
        e->mean = t == 1 ? g : c->momentum * e->mean + g;
        e->value -= RATE * (c->nesterov ? g + c->momentum * e->mean : e->mean);
    } else if (c->kind == OPTIMIZER_ADAGRAD) {
        e->square += g * g;
        e->value -= RATE * g / (sqrt(e->square) + c->epsilon);
    } else if (c->kind == OPTIMIZER_RMSPROP) {
        e->square = c->alpha * e->square + (1 - c->alpha) * g * g;
        e->mean = c->momentum * e->mean + g / (sqrt(e->square) + c->epsilon);
        e->value -= RATE * e->mean;
    } else {
        e->mean = c->beta1 * e->mean + (1 - c->beta1) * g;
        e->square = c->beta2 * e->square + (1 - c->beta2) * g * g;
        e->value -= RATE * e->mean / (1 - pow(c->beta1, t)) /
                    (sqrt(e->square / (1 - pow(c->beta2, t))) + c->epsilon);
    }
}

static double worst_error(const struct optimizer_config *config, size_t slots)
{
    static struct model model;
    static struct element expected[SIZE];
    train(&model, config, slots, false, SIZE);
    for (size_t i = 0; i < SIZE; i++)
        expected[i] = (struct element){.value = sample(i, 0)};
    for (int round = 1; round <= 3; round++) {
        draw_gradients(slots, (size_t)round);
        for (size_t i = 0; i < SIZE; i++) {
            double sum = 0;
            for (size_t slot = 0; slot < slots; slot++)
                sum += (double)weights[slot] * gradients[slot][i];
            reference(config, &expected[i], sum, round);
        }
    }
    double worst = 0;
    for (size_t i = 0; i < SIZE; i++)
        worst = fmax(worst, fabs(model.values[i] - expected[i].value));
    return worst;
}

Test(optimizer, agrees_with_a_plain_double_loop)
{
    for (size_t c = 0; c < COUNT_OF(configs); c++)
        for (size_t slots = 1; slots <= SLOTS_MAX; slots++)
            cr_expect_lt(worst_error(&configs[c], slots), 1e-6, "config %zu, %zu slots", c, slots);
}

Test(optimizer, gives_the_same_bits_however_the_span_is_cut)
{
    static const size_t cuts[] = {1, 7, 16, 37, 2049};
    static struct model whole, pieces;
    for (size_t c = 0; c < COUNT_OF(configs); c++) {
        for (size_t variant = 0; variant < 8; variant++) {
            size_t slots = variant / 2 + 1;
            train(&whole, &configs[c], slots, variant % 2, SIZE);
            for (size_t i = 0; i < COUNT_OF(cuts); i++) {
                train(&pieces, &configs[c], slots, variant % 2, cuts[i]);
                cr_assert(same_bits(whole.values, pieces.values, sizeof whole.values) &&
                              same_bits(whole.state, pieces.state, sizeof whole.state),
                          "config %zu, variant %zu, cut %zu", c, variant, cuts[i]);
            }
        }
    }
}

Test(optimizer, bf16_keeps_float32_values_and_rounds_a_copy)
{
    static struct model plain, compressed;
    for (size_t slots = 1; slots <= SLOTS_MAX; slots++) {
        train(&plain, &configs[3], slots, false, SIZE);
        train(&compressed, &configs[3], slots, true, SIZE);
        bf16_encode(plain.next_bf16, plain.values, SIZE);
        cr_expect(same_bits(plain.values, compressed.values, sizeof plain.values));
        cr_expect(same_bits(plain.next_bf16, compressed.next_bf16, sizeof plain.next_bf16));
    }
}

Test(optimizer, finds_a_gradient_that_is_not_finite_at_every_position)
{
    static const float poisons[] = {NAN, INFINITY, -INFINITY};
    static struct model model;
    const size_t count = 83;
    size_t missed = 0;
    for (size_t c = 0; c < COUNT_OF(configs); c++) {
        struct optimizer_step step = optimizer_prepare(&configs[c], c % 2 ? RATE : 0, 1);
        for (size_t slots = 1; slots <= 3; slots++) {
            draw_gradients(slots, 1);
            for (size_t trial = 0; trial < count * slots * 6; trial++) {
                size_t at = trial / 6 % count, slot = trial / 6 / count;
                memset(model.state, 0, sizeof model.state);
                gradients[slot][at] = poisons[trial % 3];
                halves[slot][at] = bf16_round(poisons[trial % 3]);
                missed += apply(&model, &step, slots, trial % 2, 0, count);
                gradients[slot][at] = 0;
                halves[slot][at] = 0;
            }
        }
    }
    cr_expect_eq(missed, 0);
}

Test(optimizer, finds_a_value_that_overflows_in_an_early_block)
{
    static struct model model;
    draw_gradients(1, 1);
    model.values[5] = FLT_MAX;
    gradients[0][5] = -FLT_MAX;
    struct optimizer_step step = optimizer_prepare(&configs[0], 1, 1);
    cr_expect_not(apply(&model, &step, 1, false, 0, SIZE));
}

Test(optimizer, finds_a_sum_of_squares_that_overflows_in_any_block)
{
    static const size_t positions[] = {5, SIZE / 2, SIZE - 20, SIZE - 1};
    static struct model model;
    for (size_t c = 0; c < COUNT_OF(configs); c++) {
        struct optimizer_step step = optimizer_prepare(&configs[c], RATE, 1);
        for (size_t i = 0; i < COUNT_OF(positions); i++) {
            start(&model);
            draw_gradients(1, 1);
            gradients[0][positions[i]] = 1e30f;
            cr_expect_eq(apply(&model, &step, 1, false, 0, SIZE), configs[c].kind == OPTIMIZER_SGD);
        }
    }
}

#if defined(__x86_64__) || defined(__aarch64__)
Test(optimizer, flushes_denormal_state_and_restores_the_mode)
{
    static struct model model;
    model.state[0][0] = FLT_MIN;
    struct optimizer_step step = optimizer_prepare(&configs[1], RATE, 2);
    cr_assert(apply(&model, &step, 1, false, 0, 1));
    cr_expect_eq(fpclassify(model.state[0][0]), FP_ZERO);
    volatile float smallest = FLT_MIN;
    cr_expect_gt(smallest / 2, 0);
}
#endif

Test(optimizer, state_has_pytorchs_names)
{
    static const char *const expected[][OPTIMIZER_STATE_MAX] = {
        {"", ""},
        {"momentum_buffer", ""},
        {"momentum_buffer", ""},
        {"exp_avg", "exp_avg_sq"},
        {"exp_avg", "exp_avg_sq"},
        {"sum", ""},
        {"square_avg", ""},
        {"square_avg", "momentum_buffer"},
    };
    for (size_t c = 0; c < COUNT_OF(configs); c++) {
        const char *names[OPTIMIZER_STATE_MAX];
        size_t count = optimizer_state_names(&configs[c], names);
        for (size_t i = 0; i < OPTIMIZER_STATE_MAX; i++)
            cr_expect_str_eq(i < count ? names[i] : "", expected[c][i]);
    }
}

Test(optimizer, cosine_falls_to_zero_over_the_steps_after_warm_up)
{
    struct optimizer_config config = {
        .learning_rate = 2, .schedule = SCHEDULE_COSINE, .warmup_steps = 4};
    static const double expected[] = {0.5, 1, 1.5, 2, 2, 1.5, 0.5, 0};
    for (size_t step = 0; step < COUNT_OF(expected); step++)
        cr_expect_float_eq(schedule_rate(&config, (int64_t)step, 1, 7), expected[step], 1e-12);
}

Test(optimizer, linear_falls_to_zero_over_the_steps_after_warm_up)
{
    struct optimizer_config config = {
        .learning_rate = 4, .schedule = SCHEDULE_LINEAR, .warmup_steps = 2};
    static const double expected[] = {2, 4, 4, 3, 2, 1};
    for (size_t step = 0; step < COUNT_OF(expected); step++)
        cr_expect_float_eq(schedule_rate(&config, (int64_t)step, 1, 6), expected[step], 1e-12);
}

Test(optimizer, one_cycle_ends_at_its_floor_however_short_the_job)
{
    struct optimizer_config config = {.learning_rate = 8,
                                      .schedule = SCHEDULE_ONE_CYCLE,
                                      .pct_start = 0.25,
                                      .div_factor = 4,
                                      .final_div_factor = 2};
    for (int64_t steps = 1; steps <= 8; steps++) {
        double first = schedule_rate(&config, 0, 1, steps);
        cr_expect(first >= 1 && first <= 8);
        cr_expect_float_eq(schedule_rate(&config, steps - 1, 1, steps), 1, 1e-12);
    }
}

Test(optimizer, the_norm_has_the_same_bits_wherever_the_model_is_cut)
{
    double exact = 0, first = 0;
    for (size_t i = 0; i < SIZE; i++) {
        gradients[0][i] = ldexpf(sample(i, 1), (int)(i / 16 * 7 % 60) - 30);
        exact += (double)gradients[0][i] * gradients[0][i];
    }
    for (size_t cut = 0; cut < SIZE; cut += 16) {
        struct squares sum = {0};
        struct optimizer_span span = {.slots = 1};
        span.count = SIZE - cut, span.terms = &(struct term){gradients[0] + cut, 1, 1, false};
        optimizer_measure(&span, &sum);
        span.count = cut, span.terms = &(struct term){gradients[0], 1, 1, false};
        optimizer_measure(&span, &sum);
        first = cut ? first : squares_root(&sum);
        cr_assert_eq(squares_root(&sum), first);
    }
    cr_expect_float_eq(first / sqrt(exact), 1, 1e-7);
}

Test(optimizer, step_schedule_drops_at_whole_epochs)
{
    struct optimizer_config config = {
        .learning_rate = 1, .schedule = SCHEDULE_STEP, .step_epochs = 2, .gamma = 0.5};
    cr_expect_eq(schedule_rate(&config, 19, 10, 100), 1);
    cr_expect_eq(schedule_rate(&config, 20, 10, 100), 0.5);
    cr_expect_eq(schedule_rate(&config, 40, 10, 100), 0.25);
}
