#include <criterion/criterion.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "common/base/util.h"
#include "worker/nn/net.h"
#include "worker/nn/random.h"
#include "worker/nn/thin.h"

TestSuite(net, .timeout = 60);

struct problem {
    struct net *net;
    float *parameters, *gradient, *features, *targets, *weights;
    struct net_batch batch;
};

static struct problem problem_new(const struct net_shape *shape, size_t rows)
{
    struct problem p = {0};
    struct error err;
    cr_assert_eq(net_new(shape, rows, &p.net, &err), STATUS_OK);
    p.parameters = calloc(p.net->parameter_count, sizeof(float));
    p.gradient = calloc(p.net->parameter_count, sizeof(float));
    p.features = calloc(rows * shape->inputs, sizeof(float));
    p.targets = calloc(rows * p.net->outputs, sizeof(float));
    /* As NaN, so that an element that a gradient leaves unwritten shows. */
    memset(p.gradient, 0xff, p.net->parameter_count * sizeof(float));
    if (p.net->embedded_gradient)
        memset(p.net->embedded_gradient, 0xff,
               rows * (shape->inputs - p.net->plain_inputs) * sizeof(float));
    net_seed(p.net, 1, p.parameters);
    random_uniform(p.features, rows * shape->inputs, 2, 2, 0);
    size_t choices = shape->loss == LOSS_CROSS_ENTROPY ? p.net->outputs : 2;
    for (size_t i = 0; i < rows * p.net->outputs; i++)
        p.targets[i] = (float)(i * 7 / 3 % choices);
    p.batch = (struct net_batch){p.features, p.targets, rows, NULL};
    return p;
}

static void problem_free(struct problem *p)
{
    net_free(p->net);
    free(p->parameters);
    free(p->gradient);
    free(p->features);
    free(p->targets);
    free(p->weights);
}

static double problem_run(struct problem *p, uint64_t seed)
{
    return net_gradient(p->net, p->parameters, &p->batch, seed, p->gradient, NULL);
}

static double plain_activation(enum activation activation, double x)
{
    const double results[] = {[ACTIVATION_LINEAR] = x,
                              [ACTIVATION_RELU] = fmax(x, 0),
                              [ACTIVATION_TANH] = tanh(x),
                              [ACTIVATION_SIGMOID] = 1 / (1 + exp(-x)),
                              [ACTIVATION_GELU] = x * erfc(-x / sqrt(2)) / 2};
    return results[activation];
}

static double plain_row_loss(const struct problem *p, const double *outputs, size_t row)
{
    size_t units = p->net->outputs;
    double total = 0;
    if (p->net->loss == LOSS_CROSS_ENTROPY) {
        for (size_t unit = 0; unit < units; unit++)
            total += exp(outputs[unit]);
        return log(total) - outputs[(size_t)p->targets[row]];
    }
    for (size_t unit = 0; unit < units; unit++) {
        double x = outputs[unit], target = p->targets[row * units + unit];
        double error = fabs(x - target);
        const double costs[] = {[LOSS_MSE] = error * error,
                                [LOSS_BINARY_CROSS_ENTROPY] = log1p(exp(x)) - x * target,
                                [LOSS_MAE] = error,
                                [LOSS_HUBER] = error < 1 ? error * error / 2 : error - 0.5};
        total += costs[p->net->loss];
    }
    return total / (double)units;
}

#define PLAIN_WIDTH_MAX 1024

static double dropout_factor(const struct net_layer *layer, size_t index, size_t position,
                             uint64_t seed)
{
    if (layer->dropout == 0)
        return 1;
    float factors[PLAIN_WIDTH_MAX] = {0}, slopes[PLAIN_WIDTH_MAX] = {0};
    cr_assert_lt(position, PLAIN_WIDTH_MAX);
    factors[position] = 1;
    random_dropout(factors, slopes, position + 1, layer->dropout, seed, index);
    return factors[position];
}

static double plain_pairs(const struct net *net, const double *inputs)
{
    size_t dim = net->embeddings.dim;
    double total = 0;
    for (size_t a = net->plain_inputs; a < net->inputs; a++)
        for (size_t b = a + dim; net->embeddings.interaction == INTERACTION_FM && b < net->inputs;
             b += dim)
            total += inputs[a] * inputs[b];
    return total;
}

/* The loss by plain loops in double precision, with `nudge` added to parameter `nudged`. The
 * features are numbered after the parameters. */
static double plain_loss(const struct problem *p, uint64_t seed, size_t nudged, double nudge)
{
    double total = 0, in[PLAIN_WIDTH_MAX] = {0}, out[PLAIN_WIDTH_MAX] = {0};
    for (size_t row = 0; row < p->batch.rows; row++) {
        for (size_t i = 0, at = row * p->net->inputs; i < p->net->inputs; i++, at++)
            in[i] = p->features[at] + (p->net->parameter_count + at == nudged ? nudge : 0);
        double pairs = plain_pairs(p->net, in);
        for (size_t index = 0; index < p->net->layer_count; index++) {
            const struct net_layer *layer = &p->net->layers[index];
            for (size_t unit = 0; unit < layer->units; unit++) {
                size_t at = layer->biases + unit;
                double sum = p->parameters[at] + (at == nudged ? nudge : 0);
                for (size_t i = 0; i < layer->inputs; i++) {
                    at = layer->weights + unit * layer->inputs + i;
                    sum += (p->parameters[at] + (at == nudged ? nudge : 0)) * in[i];
                }
                sum += index == p->net->layer_count - 1 ? pairs : 0;
                out[unit] = plain_activation(layer->activation, sum) *
                            dropout_factor(layer, index, unit * p->batch.rows + row, seed);
            }
            memcpy(in, out, layer->units * sizeof *in);
        }
        total += (p->weights ? p->weights[row] : 1) * plain_row_loss(p, in, row);
    }
    return total / (double)p->batch.rows;
}

static double plain_slope(const struct problem *p, uint64_t seed, size_t nudged)
{
    const double nudge = 1e-7;
    return (plain_loss(p, seed, nudged, nudge) - plain_loss(p, seed, nudged, -nudge)) / 2 / nudge;
}

/* Frees the problem. */
static void expect_gradient(struct problem p, size_t stride)
{
    const uint64_t seed = 5;
    double loss = problem_run(&p, seed);
    cr_assert_float_eq(loss, plain_loss(&p, seed, 0, 0), 1e-6);
    for (size_t i = 0; i < p.net->parameter_count; i += stride) {
        double slope = plain_slope(&p, seed, i);
        cr_assert_float_eq(p.gradient[i], slope, 1e-6, "activation %d, loss %d, [%zu]: %g, not %g",
                           p.net->layers[0].activation, p.net->loss, i, p.gradient[i], slope);
    }
    for (size_t i = 0, at = 0; i < p.batch.rows * p.net->inputs; i++) {
        if (i % p.net->inputs < p.net->plain_inputs)
            continue;
        double found = p.net->embedded_gradient[at++];
        double slope = plain_slope(&p, seed, p.net->parameter_count + i);
        cr_assert_float_eq(found, slope, 1e-6, "input %zu: %g, not %g", i, found, slope);
    }
    problem_free(&p);
}

static void expect_finite_differences(const struct net_shape *shape, size_t rows, size_t stride)
{
    expect_gradient(problem_new(shape, rows), stride);
}

static void expect_finite_differences_for_all(size_t rows, double dropout)
{
    for (enum activation kind = ACTIVATION_LINEAR; kind <= ACTIVATION_GELU; kind++) {
        for (enum loss loss = LOSS_MSE; loss <= LOSS_HUBER; loss++) {
            struct layer_config layers[] = {{6, kind, dropout}, {5, kind, dropout}, {3, kind, 0}};
            expect_finite_differences(&(struct net_shape){4, layers, 3, loss, {0}}, rows, 1);
        }
    }
}

Test(net, gradient_matches_finite_differences_for_every_activation_and_loss)
{
    expect_finite_differences_for_all(37, 0);
}

Test(net, gradient_of_a_single_row_matches_finite_differences)
{
    expect_finite_differences_for_all(1, 0);
}

Test(net, gradient_with_dropout_matches_finite_differences)
{
    expect_finite_differences_for_all(5, 0.3);
}

Test(net, weighted_gradient_matches_finite_differences_for_every_loss)
{
    const size_t rows = 37;
    struct layer_config layers[] = {{6, ACTIVATION_TANH, 0}, {3, ACTIVATION_LINEAR, 0}};
    for (enum loss loss = LOSS_MSE; loss <= LOSS_HUBER; loss++) {
        struct problem p = problem_new(&(struct net_shape){4, layers, 2, loss, {0}}, rows);
        p.batch.weights = p.weights = calloc(rows, sizeof(float));
        for (size_t row = 0; row < rows; row++)
            p.weights[row] = (float)(row % 4) * 0.75f;
        expect_gradient(p, 1);
    }
}

Test(net, gradient_of_embedded_inputs_matches_finite_differences)
{
    /* Of few rows, so that some units are active for none. Only the widest layer is not thin. */
    struct layer_config layers[] = {{THIN_UNITS_MAX + 4, ACTIVATION_RELU, 0.2},
                                    {12, ACTIVATION_RELU, 0.2},
                                    {5, ACTIVATION_TANH, 0},
                                    {1, ACTIVATION_SIGMOID, 0}};
    const struct net_embeddings kinds[] = {{1, 4, INTERACTION_NONE},
                                           {3, 5, INTERACTION_NONE},
                                           {2, 1, INTERACTION_FM},
                                           {3, 19, INTERACTION_FM}};
    for (const struct net_embeddings *kind = kinds; kind < kinds + COUNT_OF(kinds); kind++) {
        for (size_t depth = 1; depth <= COUNT_OF(layers); depth++) {
            for (size_t plain = 0; plain <= 3; plain += 3) {
                struct net_shape shape = {plain + kind->columns * kind->dim,
                                          layers + COUNT_OF(layers) - depth, depth, LOSS_MSE,
                                          *kind};
                struct problem p = problem_new(&shape, 3);
                random_uniform(p.features, 3 * shape.inputs, 0.5f, 2, 0);
                expect_gradient(p, 1);
            }
        }
    }
}

Test(net, loss_of_many_classes_is_the_same_without_the_gradient)
{
    struct layer_config layer = {1000, ACTIVATION_LINEAR, 0};
    struct problem p = problem_new(&(struct net_shape){3, &layer, 1, LOSS_CROSS_ENTROPY, {0}}, 300);
    struct outputs outputs = net_forward(p.net, p.parameters, p.features, 300);
    uint32_t classes[300];
    outputs_classes(LOSS_CROSS_ENTROPY, &outputs, classes);
    for (size_t row = 0; row < 300; row++)
        for (size_t unit = 0; unit < 1000; unit++)
            cr_assert_leq(outputs_at(&outputs, row, unit), outputs_at(&outputs, row, classes[row]));
    double loss = net_loss(p.net, &outputs, p.targets);
    cr_expect_float_eq(loss, plain_loss(&p, 0, 0, 0), 1e-5);
    cr_expect_eq(problem_run(&p, 0), loss);
    problem_free(&p);
}

static const struct layer_config wide_layers[] = {{600, ACTIVATION_GELU, 0},
                                                  {7, ACTIVATION_LINEAR, 0}};
static const struct net_shape wide = {1000, wide_layers, 2, LOSS_CROSS_ENTROPY, {0}};

Test(net, uniform_outputs_differ_from_the_fastest_only_in_rounding)
{
    const size_t rows = 37;
    struct problem p = problem_new(&wide, rows), q = problem_new(&wide, rows);
    struct outputs fastest = net_forward(p.net, p.parameters, p.features, rows);
    struct outputs uniform = net_forward_uniform(q.net, q.parameters, q.features, rows);
    for (size_t i = 0; i < rows * fastest.units; i++)
        cr_assert_float_eq(uniform.values[i], fastest.values[i], 2e-6);
    problem_free(&p);
    problem_free(&q);
}

Test(net, gradient_computed_in_blocks_matches_finite_differences)
{
    expect_finite_differences(&wide, 5, 19997);
}

/* With two rows, a quarter of the units are active for neither. */
Test(net, gradient_with_inactive_units_matches_finite_differences)
{
    struct layer_config layers[] = {
        {40, ACTIVATION_RELU, 0}, {30, ACTIVATION_RELU, 0}, {3, ACTIVATION_LINEAR, 0}};
    expect_finite_differences(&(struct net_shape){6, layers, 3, LOSS_CROSS_ENTROPY, {0}}, 2, 1);
}

struct watcher {
    const struct problem *problem;
    const float *expected;
    size_t offsets[8], count;
};

static void watch(void *context, size_t offset)
{
    struct watcher *watcher = context;
    size_t left = watcher->problem->net->parameter_count - offset;
    cr_assert_lt(watcher->count, COUNT_OF(watcher->offsets));
    watcher->offsets[watcher->count++] = offset;
    cr_expect_arr_eq(watcher->problem->gradient + offset, watcher->expected + offset,
                     left * sizeof(float));
}

Test(net, listener_hears_of_each_part_once_it_is_final)
{
    struct problem p = problem_new(&wide, 5), finished = problem_new(&wide, 5);
    problem_run(&finished, 0);
    struct watcher watcher = {.problem = &p, .expected = finished.gradient};
    net_gradient(p.net, p.parameters, &p.batch, 0, p.gradient,
                 &(struct net_listener){watch, &watcher});

    cr_assert_gt(watcher.count, 1);
    cr_expect_eq(watcher.offsets[0], p.net->layers[1].weights);
    for (size_t i = 1; i < watcher.count; i++)
        cr_expect_lt(watcher.offsets[i], watcher.offsets[i - 1]);
    problem_free(&p);
    problem_free(&finished);
}

static float *misaligned_copy(const float *values, size_t count, size_t shift)
{
    float *copy = calloc(count + shift, sizeof(float));
    memcpy(copy + shift, values, count * sizeof(float));
    return copy;
}

Test(net, bits_depend_on_neither_addresses_nor_capacity_nor_earlier_work)
{
    struct layer_config layers[] = {
        {70, ACTIVATION_RELU, 0.2}, {33, ACTIVATION_TANH, 0}, {5, ACTIVATION_LINEAR, 0}};
    struct net_shape shape = {45, layers, 3, LOSS_CROSS_ENTROPY, {0}};
    struct problem fresh = problem_new(&shape, 43), used = problem_new(&shape, 100);
    double loss = problem_run(&fresh, 9);
    size_t count = fresh.net->parameter_count;
    used.features[0] = NAN;

    for (size_t shift = 1; shift < 8; shift++) {
        problem_run(&used, 3);
        float *parameters = misaligned_copy(fresh.parameters, count, shift);
        float *features = misaligned_copy(fresh.features, 43 * 45, shift);
        float *gradient = misaligned_copy(used.gradient, count, shift);
        struct net_batch batch = {features + shift, fresh.targets, 43, NULL};
        cr_expect_eq(net_gradient(used.net, parameters + shift, &batch, 9, gradient + shift, NULL),
                     loss);
        cr_expect_arr_eq(gradient + shift, fresh.gradient, count * sizeof(float));
        free(parameters);
        free(features);
        free(gradient);
    }
    problem_free(&fresh);
    problem_free(&used);
}

Test(net, dropout_follows_the_seed_and_is_off_in_evaluation)
{
    struct layer_config layers[] = {{20, ACTIVATION_TANH, 0.5}, {2, ACTIVATION_LINEAR, 0}};
    struct problem p = problem_new(&(struct net_shape){4, layers, 2, LOSS_MSE, {0}}, 10);
    cr_expect_neq(problem_run(&p, 1), problem_run(&p, 2));

    struct outputs outputs = net_forward(p.net, p.parameters, p.features, 10);
    double loss = net_loss(p.net, &outputs, p.targets);
    p.net->layers[0].dropout = 0;
    cr_expect_float_eq(loss, plain_loss(&p, 0, 0, 0), 1e-6);
    problem_free(&p);
}

Test(net, value_that_is_not_finite_reaches_the_loss_and_the_gradient)
{
    const float bad[] = {NAN, INFINITY, -INFINITY};
    for (enum activation kind = ACTIVATION_LINEAR; kind <= ACTIVATION_GELU; kind++) {
        for (enum loss loss = LOSS_MSE; loss <= LOSS_HUBER; loss++) {
            struct layer_config layers[] = {{3, kind, 0.9}, {2, kind, 0}};
            struct problem p = problem_new(&(struct net_shape){2, layers, 2, loss, {0}}, 1);
            for (size_t i = 0; i < COUNT_OF(bad); i++) {
                p.parameters[p.net->layers[0].biases] = bad[i];
                cr_expect(isnan(problem_run(&p, 1)));
                cr_expect(isnan(p.gradient[p.net->parameter_count - 1]));
            }
            problem_free(&p);
        }
    }
}

#if defined(__x86_64__) || defined(__aarch64__)
Test(net, denormals_are_flushed_inside_and_not_outside)
{
    struct layer_config layer = {1, ACTIVATION_LINEAR, 0};
    struct problem p = problem_new(&(struct net_shape){1, &layer, 1, LOSS_MSE, {0}}, 1);
    volatile float tiny = 1e-20f;
    p.features[0] = p.parameters[0] = tiny;
    p.parameters[1] = 0;
    cr_expect_eq(net_forward(p.net, p.parameters, p.features, 1).values[0], 0);
    cr_expect_gt(tiny * tiny, 0);
    problem_free(&p);
}
#endif

Test(net, first_values_are_uniform_within_the_inverse_root_of_the_inputs)
{
    struct problem p = problem_new(&wide, 1);
    for (size_t index = 0; index < 2; index++) {
        const struct net_layer *layer = &p.net->layers[index];
        size_t count = layer->units * (layer->inputs + 1);
        double sum = 0, squares = 0, greatest = 0;
        for (size_t i = 0; i < count; i++) {
            double x = p.parameters[layer->weights + i] * sqrt((double)layer->inputs);
            sum += x;
            squares += x * x;
            greatest = fmax(greatest, fabs(x));
        }
        cr_expect_float_eq(greatest, 0.995, 0.0051);
        cr_expect_float_eq(sum / (double)count, 0, 0.04);
        cr_expect_float_eq(squares / (double)count, 1.0 / 3, 0.02);
    }
    net_seed(p.net, 2, p.gradient);
    cr_expect_arr_neq(p.gradient, p.parameters, 4 * sizeof(float));
    problem_free(&p);
}

Test(net, model_past_the_parameter_limit_is_refused)
{
    struct layer_config layer = {100000, ACTIVATION_LINEAR, 0};
    struct net *net = NULL;
    struct error err;
    cr_expect_eq(net_new(&(struct net_shape){100000, &layer, 1, LOSS_MSE, {0}}, 1, &net, &err),
                 STATUS_INVALID);
    cr_expect_not_null(strstr(err.text, "limit of 4294967296 parameters"));
}
