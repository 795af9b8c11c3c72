#include "daemon/core/shard/optimizer.h"

#include <math.h>
#include <string.h>

#include "common/base/util.h"
#include "common/job/bf16.h"
#include "common/job/denormals.h"
#include "common/job/layout.h"

#define BLOCK SQUARES_BATCH_MAX /* Elements: the running sum stays in the first-level cache. */
#define CLAIM_AHEAD_BYTES 1024
#define INLINED static inline __attribute__((always_inline))

enum rule { RULE_SGD, RULE_MOMENTUM, RULE_NESTEROV, RULE_ADAM, RULE_ROOT, RULE_ROOT_MOMENTUM };

/* Adagrad is RMSprop that forgets nothing, and AdamW is Adam with another weight decay. */
static enum rule rule_of(const struct optimizer_config *config)
{
    if (config->kind == OPTIMIZER_SGD && config->momentum == 0)
        return RULE_SGD;
    if (config->kind == OPTIMIZER_SGD)
        return config->nesterov ? RULE_NESTEROV : RULE_MOMENTUM;
    if (config->kind == OPTIMIZER_ADAM || config->kind == OPTIMIZER_ADAMW)
        return RULE_ADAM;
    return config->kind == OPTIMIZER_RMSPROP && config->momentum != 0 ? RULE_ROOT_MOMENTUM
                                                                      : RULE_ROOT;
}

size_t optimizer_state_names(const struct optimizer_config *config,
                             const char *names[OPTIMIZER_STATE_MAX])
{
    switch (rule_of(config)) {
    case RULE_SGD:
        break;
    case RULE_MOMENTUM:
    case RULE_NESTEROV:
        names[0] = "momentum_buffer";
        return 1;
    case RULE_ADAM:
        names[0] = "exp_avg";
        names[1] = "exp_avg_sq";
        return 2;
    case RULE_ROOT:
        names[0] = config->kind == OPTIMIZER_ADAGRAD ? "sum" : "square_avg";
        return 1;
    case RULE_ROOT_MOMENTUM:
        names[0] = "square_avg";
        names[1] = "momentum_buffer";
        return 2;
    }
    return 0;
}

struct optimizer_step optimizer_prepare(const struct optimizer_config *config, double rate,
                                        int64_t updates)
{
    bool decoupled = config->kind == OPTIMIZER_ADAMW;
    struct optimizer_step step = {
        .config = config,
        .rate = (float)rate,
        .scale = 1,
        .decay = decoupled ? 0 : (float)config->weight_decay,
        .shrink = decoupled ? (float)(1 - rate * config->weight_decay) : 1,
        .momentum = (float)config->momentum,
        .square_keep = 1,
        .square_gain = 1,
        .epsilon = (float)config->epsilon,
    };
    if (rule_of(config) == RULE_ADAM) {
        step.rate = (float)(rate / (1 - pow(config->beta1, (double)updates)));
        step.mean_gain = (float)(1 - config->beta1);
        step.square_keep = (float)config->beta2;
        step.square_gain = (float)(1 - config->beta2);
        step.root_correction = (float)(1 / sqrt(1 - pow(config->beta2, (double)updates)));
    } else if (config->kind == OPTIMIZER_RMSPROP) {
        step.square_keep = (float)config->alpha;
        step.square_gain = (float)(1 - config->alpha);
    }
    return step;
}

/* Every loop reads two gradients: the children of the tree's root. A lone one is paired with itself
 * at weight 0, which costs no memory traffic and changes no finite sum. */
struct pair {
    const float *a, *b;
    float weight_a, weight_b;
};

/* Element i's new value. `rule` is a constant wherever this is inlined. */
INLINED float advance(enum rule rule, const struct optimizer_step *step, float value,
                      float gradient, float *state0, float *state1, size_t i)
{
    switch (rule) {
    case RULE_SGD:
        break;
    case RULE_MOMENTUM:
        state0[i] = step->momentum * state0[i] + gradient;
        return value - step->rate * state0[i];
    case RULE_NESTEROV:
        state0[i] = step->momentum * state0[i] + gradient;
        return value - step->rate * (gradient + step->momentum * state0[i]);
    case RULE_ADAM:
        state0[i] += step->mean_gain * (gradient - state0[i]);
        state1[i] = step->square_keep * state1[i] + step->square_gain * gradient * gradient;
        return step->shrink * value -
               step->rate * state0[i] / (sqrtf(state1[i]) * step->root_correction + step->epsilon);
    case RULE_ROOT:
        state0[i] = step->square_keep * state0[i] + step->square_gain * gradient * gradient;
        return value - step->rate * gradient / (sqrtf(state0[i]) + step->epsilon);
    case RULE_ROOT_MOMENTUM:
        state0[i] = step->square_keep * state0[i] + step->square_gain * gradient * gradient;
        state1[i] = step->momentum * state1[i] + gradient / (sqrtf(state0[i]) + step->epsilon);
        return value - step->rate * state1[i];
    }
    return value - step->rate * gradient;
}

/* Under every rule a gradient that is not finite makes a value that is not, and so does any state
 * but a sum of squares, whose overflow would only freeze its element. Zero times those two is a
 * zero or else NaN, whose bits are returned. The state, which a rule may lack, is indexed from
 * `first`. */
INLINED uint32_t update_element(enum rule rule, const struct optimizer_step *step, struct pair pair,
                                const float *values, float *next, float *state0, float *state1,
                                size_t first, size_t i)
{
    float gradient =
        pair.weight_a * pair.a[i] + pair.weight_b * pair.b[i] + step->decay * values[i];
    next[i] = advance(rule, step, values[i], gradient, state0, state1, first + i);
    float probe = 0 * next[i];
    if (rule >= RULE_ADAM)
        probe *= (rule == RULE_ADAM ? state1 : state0)[first + i];
    uint32_t bits;
    memcpy(&bits, &probe, sizeof bits);
    return bits;
}

/* Workers on other cores have read the version that is being overwritten, and each line must first
 * be taken from their caches. The processor's own prefetching does not do that. This one may
 * reach past the array, which cannot fault. */
INLINED void claim_ahead(const float *line)
{
#ifdef __x86_64__ /* The builtin would need -mprfchw. */
    __asm__("prefetchw %c1(%0)" : : "r"(line), "i"(CLAIM_AHEAD_BYTES));
#else
    (void)line;
#endif
}

INLINED bool sweep(enum rule rule, struct optimizer_step step, struct pair pair,
                   const float *restrict values, float *restrict next, float *restrict state0,
                   float *restrict state1, size_t first, size_t count)
{
    uint32_t lanes[LAYOUT_ALIGN] = {0}, seen = 0;
    size_t at = 0;
    for (; at + LAYOUT_ALIGN <= count; at += LAYOUT_ALIGN) {
        claim_ahead(next + at);
        for (size_t i = 0; i < LAYOUT_ALIGN; i++)
            lanes[i] |=
                update_element(rule, &step, pair, values, next, state0, state1, first, at + i);
    }
    for (; at < count; at++)
        seen |= update_element(rule, &step, pair, values, next, state0, state1, first, at);
    for (size_t i = 0; i < LAYOUT_ALIGN; i++)
        seen |= lanes[i];
    return seen << 1 == 0;
}

VECTORISED static bool update(enum rule rule, const struct optimizer_step *step, struct pair pair,
                              const float *restrict values, float *restrict next,
                              float *restrict state0, float *restrict state1, size_t first,
                              size_t count)
{
    switch (rule) {
    case RULE_SGD:
        break;
    case RULE_MOMENTUM:
        return sweep(RULE_MOMENTUM, *step, pair, values, next, state0, state1, first, count);
    case RULE_NESTEROV:
        return sweep(RULE_NESTEROV, *step, pair, values, next, state0, state1, first, count);
    case RULE_ADAM:
        return sweep(RULE_ADAM, *step, pair, values, next, state0, state1, first, count);
    case RULE_ROOT:
        return sweep(RULE_ROOT, *step, pair, values, next, state0, state1, first, count);
    case RULE_ROOT_MOMENTUM:
        return sweep(RULE_ROOT_MOMENTUM, *step, pair, values, next, state0, state1, first, count);
    }
    return sweep(RULE_SGD, *step, pair, values, next, state0, state1, first, count);
}

/* A block of a node as a lone gradient, where it lies or else added up in `sum`. */
static struct pair lone(const struct term *terms, int slots, size_t first, size_t count, float *sum)
{
    if (terms->slots == slots && !terms->is_bf16) {
        const float *elements = (const float *)terms->elements + first;
        return (struct pair){elements, elements, terms->weight, 0};
    }
    tree_add(sum, terms, slots, first, count);
    return (struct pair){sum, sum, 1, 0};
}

/* Reduces a block's gradients to the pair that the update reads, using `sums` if it must. */
static struct pair gather(const struct optimizer_span *span, size_t first, size_t count,
                          float sums[2][BLOCK])
{
    if (span->next_bf16 || span->slots == 1)
        return lone(span->terms, span->slots, first, count, sums[0]);
    int left = tree_left(span->slots);
    struct pair a = lone(span->terms, left, first, count, sums[0]);
    struct pair b = lone(span->terms + left, span->slots - left, first, count, sums[1]);
    return (struct pair){a.a, b.a, a.weight_a, b.weight_a};
}

/* This and measure_blocks are not inlined, so that no arithmetic moves across the changes of
 * floating-point mode. */
__attribute__((noinline)) static bool apply_blocks(const struct optimizer_step *step,
                                                   const struct optimizer_span *span)
{
    _Alignas(CACHE_LINE_BYTES) float sums[2][BLOCK];
    enum rule rule = rule_of(step->config);
    bool finite = true;
    for (size_t first = span->skipped; first < span->count; first += BLOCK) {
        size_t count = MIN_OF(span->count - first, BLOCK);
        float *next = span->next_values + first;
        struct pair pair = gather(span, first, count, sums);
        pair.weight_a *= step->scale;
        pair.weight_b *= step->scale;
        finite &= update(rule, step, pair, span->values + first, next, span->state[0],
                         span->state[1], first, count);
        if (span->next_bf16)
            bf16_encode(span->next_bf16 + first, next, count);
    }
    return finite;
}

VECTORISED static void square(float *restrict terms, struct pair pair, size_t count)
{
    const float *a = pair.a, *b = pair.b;
    for (size_t i = 0; i < count; i++) {
        float gradient = pair.weight_a * a[i] + pair.weight_b * b[i];
        terms[i] = gradient * gradient;
    }
}

__attribute__((noinline)) static void measure_blocks(const struct optimizer_span *span,
                                                     struct squares *squares)
{
    _Alignas(CACHE_LINE_BYTES) float sums[2][BLOCK], terms[BLOCK];
    for (size_t first = 0; first < span->count; first += BLOCK) {
        size_t count = MIN_OF(span->count - first, BLOCK);
        square(terms, gather(span, first, count, sums), count);
        squares_add(squares, terms, count);
    }
}

bool optimizer_apply(const struct optimizer_step *step, const struct optimizer_span *span)
{
    uint64_t mode = denormals_flush();
    bool finite = apply_blocks(step, span);
    denormals_restore(mode);
    return finite;
}

void optimizer_measure(const struct optimizer_span *span, struct squares *sum)
{
    uint64_t mode = denormals_flush();
    measure_blocks(span, sum);
    denormals_restore(mode);
}
