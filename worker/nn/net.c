/* Past the input, a batch is kept transposed: a unit's values for all rows lie together. OpenBLAS
 * then packs the weights by its faster routine, and every other pass runs along the rows in whole
 * vectors however narrow the layer is. */
#include "worker/nn/net.h"

#include <inttypes.h>
#include <limits.h>
#include <math.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

#include "common/base/util.h"
#include "common/job/declaration.h"
#include "worker/nn/activation.h"
#include "worker/nn/denormals.h"
#include "worker/nn/pairs.h"
#include "worker/nn/product.h"
#include "worker/nn/random.h"
#include "worker/nn/thin.h"
#include "worker/nn/uniform.h"

/* A large weight gradient is computed in blocks of units, so that one travels while the next is
 * computed. Each block packs the layer's input again, hence only a few. They decide the bits, so
 * they must depend on the layer's shape alone. */
#define BLOCK_ELEMENTS_MIN 262144
#define BLOCK_UNITS_MIN 64
#define BLOCKS_MAX 4
#define BLOCK_UNITS_MULTIPLE 16

#define SUM_LANES 16

static float *floats_new(size_t width, size_t rows)
{
    void *memory;
    size_t size;
    if (__builtin_mul_overflow(width * sizeof(float), rows, &size) ||
        posix_memalign(&memory, CACHE_LINE_BYTES, size) != 0)
        return NULL;
    return memory;
}

static enum status lay_out(struct net *net, const struct net_shape *shape, struct error *err)
{
    size_t width = shape->inputs;
    uint64_t count = 0;
    for (size_t i = 0; i < shape->layer_count; i++) {
        const struct layer_config *config = &shape->layers[i];
        size_t units = (size_t)config->units;
        net->layers[i] = (struct net_layer){.inputs = width,
                                            .units = units,
                                            .activation = config->activation,
                                            .dropout = config->dropout,
                                            .weights = count,
                                            .biases = count + units * width};
        count += (uint64_t)units * (width + 1);
        if (width > INT_MAX || count > PARAMETERS_MAX)
            return error_set(err, STATUS_INVALID,
                             "layer %zu, with %zu inputs and %zu units, takes the model past the "
                             "limit of %" PRId64 " parameters",
                             i, width, units, PARAMETERS_MAX);
        width = units;
    }
    net->inputs = shape->inputs;
    net->plain_inputs = shape->inputs - shape->embeddings.columns * shape->embeddings.dim;
    net->outputs = width;
    net->parameter_count = count;
    return STATUS_OK;
}

static bool has_pairs(const struct net *net)
{
    return net->embeddings.interaction == INTERACTION_FM;
}

/* Nets without embeddings keep to BLAS, and so keep the bits that they have always had. */
static bool is_thin(const struct net *net, size_t layer)
{
    return layer == 0 && net->embeddings.columns > 0 && net->layers->units <= THIN_UNITS_MAX;
}

static enum status check_pairs(const struct net *net, struct error *err)
{
    if (has_pairs(net) && net->embeddings.columns < 2)
        return error_set(err, STATUS_INVALID,
                         "model.embeddings.interaction is fm, which multiplies pairs of columns, "
                         "but only one is embedded; embed another, or remove the key");
    if (has_pairs(net) && net->outputs > 1)
        return error_set(err, STATUS_INVALID,
                         "model.embeddings.interaction is fm, which adds to a single output, but "
                         "the model has %zu; %sremove the key",
                         net->outputs,
                         net->loss == LOSS_CROSS_ENTROPY && net->outputs == 2
                             ? "use binary_cross_entropy with one unit, or "
                             : "");
    return STATUS_OK;
}

static bool allocate_batches(struct net *net)
{
    size_t widest = 0;
    for (size_t i = 0; i < net->layer_count; i++) {
        struct net_layer *layer = &net->layers[i];
        bool keeps_slopes = layer->activation != ACTIVATION_RELU || layer->dropout > 0;
        layer->outputs = floats_new(layer->units, net->rows_max);
        layer->slopes = keeps_slopes ? floats_new(layer->units, net->rows_max) : NULL;
        if (!layer->outputs || (keeps_slopes && !layer->slopes))
            return false;
        widest = MAX_OF(widest, layer->units);
    }
    net->deltas[0] = floats_new(widest, net->rows_max);
    net->deltas[1] = floats_new(widest, net->rows_max);
    net->scratch = floats_new(1, loss_scratch_floats(net->rows_max));
    net->moves = calloc(widest + 1, 2 * sizeof *net->moves);
    if (net->embeddings.columns > 0) {
        net->pair_sums = floats_new(net->embeddings.dim, net->rows_max);
        net->embedded_gradient = floats_new(net->inputs - net->plain_inputs, net->rows_max);
        net->active_weights = floats_new(net->inputs - net->plain_inputs, net->layers->units);
        if (!net->pair_sums || !net->embedded_gradient || !net->active_weights)
            return false;
    }
    return net->deltas[0] && net->deltas[1] && net->scratch && net->moves;
}

enum status net_new(const struct net_shape *shape, size_t rows_max, struct net **out,
                    struct error *err)
{
    struct net *net = calloc(1, sizeof *net);
    if (!net || !(net->layers = calloc(shape->layer_count, sizeof *net->layers))) {
        free(net);
        return error_no_memory(err);
    }
    net->layer_count = shape->layer_count;
    net->loss = shape->loss;
    net->embeddings = shape->embeddings;
    net->rows_max = rows_max;
    net->tile_depth = product_tile_depth();
    enum status status = lay_out(net, shape, err);
    if (status == STATUS_OK)
        status = check_pairs(net, err);
    if (status == STATUS_OK && (rows_max > INT_MAX || !allocate_batches(net)))
        status = error_set(err, STATUS_FAILED, "out of memory for %zu rows at a time", rows_max);
    if (status != STATUS_OK) {
        net_free(net);
        return status;
    }
    *out = net;
    return STATUS_OK;
}

void net_free(struct net *net)
{
    if (!net)
        return;
    for (size_t i = 0; i < net->layer_count; i++) {
        free(net->layers[i].outputs);
        free(net->layers[i].slopes);
    }
    free(net->deltas[0]);
    free(net->deltas[1]);
    free(net->scratch);
    free(net->moves);
    free(net->pair_sums);
    free(net->active_weights);
    free(net->embedded_gradient);
    free(net->layers);
    free(net);
}

void net_seed(const struct net *net, uint64_t seed, float *parameters)
{
    for (size_t i = 0; i < net->layer_count; i++) {
        const struct net_layer *layer = &net->layers[i];
        random_uniform(parameters + layer->weights, layer->units * (layer->inputs + 1),
                       1 / sqrtf((float)layer->inputs), seed, i);
    }
}

void net_place_plain(const struct net *net, const float *plain, size_t rows, float *features)
{
    size_t width = net->plain_inputs;
    for (size_t row = rows; width > 0 && row-- > 0;)
        memmove(features + row * net->inputs, plain + row * width, width * sizeof *plain);
}

static struct operand transpose(struct operand matrix)
{
    matrix.transposed = !matrix.transposed;
    return matrix;
}

/* As [inputs, rows]. */
static struct operand layer_input(const struct net *net, size_t index, const float *features,
                                  size_t rows)
{
    if (index == 0)
        return (struct operand){features, net->inputs, true};
    return (struct operand){net->layers[index - 1].outputs, rows, false};
}

static struct operand layer_weights(const struct net_layer *layer, const float *parameters)
{
    return (struct operand){parameters + layer->weights, layer->inputs, false};
}

static struct vectors embedded_inputs(const struct net *net, const float *features, size_t rows)
{
    return (struct vectors){features + net->plain_inputs, rows, net->inputs,
                            net->embeddings.columns, net->embeddings.dim};
}

/* Starting the product from the biases saves both clearing it and adding them. */
VECTORISED static void spread_biases(const float *restrict biases, size_t units, size_t rows,
                                     float *restrict outputs)
{
    for (size_t unit = 0; unit < units; unit++)
        for (size_t row = 0; row < rows; row++)
            outputs[unit * rows + row] = biases[unit];
}

enum rounding { ROUNDING_FASTEST, ROUNDING_UNIFORM };

/* With a seed this is training: dropout applies, and layers that keep slopes get them. */
static struct outputs forward(struct net *net, const float *parameters, const float *features,
                              size_t rows, const uint64_t *seed, enum rounding rounding)
{
    for (size_t i = 0; i < net->layer_count; i++) {
        const struct net_layer *layer = &net->layers[i];
        size_t count = layer->units * rows;
        spread_biases(parameters + layer->biases, layer->units, rows, layer->outputs);
        struct operand weights = layer_weights(layer, parameters);
        struct operand input = layer_input(net, i, features, rows);
        if (is_thin(net, i))
            thin_forward(weights.values, features, layer->units, layer->inputs, rows,
                         layer->outputs);
        else if (rounding == ROUNDING_UNIFORM)
            uniform_multiply(weights.values, input, layer->units, layer->inputs, rows,
                             layer->outputs);
        else
            product_multiply((struct factors){weights, input, layer->units, layer->inputs, rows},
                             net->tile_depth, true, layer->outputs);
        if (has_pairs(net) && i == net->layer_count - 1)
            pairs_add(embedded_inputs(net, features, rows), net->pair_sums, layer->outputs);
        activation_apply(layer->activation, layer->outputs, seed ? layer->slopes : NULL, count);
        if (seed && layer->dropout > 0)
            random_dropout(layer->outputs, layer->slopes, count, layer->dropout, *seed, i);
    }
    return (struct outputs){net->layers[net->layer_count - 1].outputs, net->outputs, rows};
}

static struct outputs evaluate(struct net *net, const float *parameters, const float *features,
                               size_t rows, enum rounding rounding)
{
    uint64_t mode = denormals_flush();
    struct outputs outputs = forward(net, parameters, features, rows, NULL, rounding);
    denormals_restore(mode);
    return outputs;
}

struct outputs net_forward(struct net *net, const float *parameters, const float *features,
                           size_t rows)
{
    return evaluate(net, parameters, features, rows, ROUNDING_FASTEST);
}

struct outputs net_forward_uniform(struct net *net, const float *parameters, const float *features,
                                   size_t rows)
{
    return evaluate(net, parameters, features, rows, ROUNDING_UNIFORM);
}

double net_loss(struct net *net, const struct outputs *outputs, const float *targets)
{
    uint64_t mode = denormals_flush();
    double loss =
        loss_compute(net->loss, outputs, &(struct answers){.targets = targets}, NULL, net->scratch);
    denormals_restore(mode);
    return loss;
}

/* ReLU without dropout stores no slopes, as its outputs tell them. */
static inline float slope_from(float kept, bool is_relu_output)
{
    float of_relu = kept > 0 ? 1.0f : 0.0f;
    return is_relu_output ? of_relu : kept;
}

/* Takes the deltas back through the activation, and adds up each unit's as its bias's gradient.
 * The order of the sum is spelt out, so that it is the same for every width of vector. */
VECTORISED static void apply_slopes(float *restrict delta, const float *restrict kept,
                                    bool is_relu_output, size_t units, size_t rows,
                                    float *restrict sums)
{
    size_t whole = rows - rows % SUM_LANES;
    for (size_t unit = 0; unit < units; unit++, delta += rows, kept += rows) {
        float lanes[SUM_LANES] = {0};
        for (size_t row = 0; row < whole; row += SUM_LANES) {
#pragma GCC unroll 1
            for (size_t lane = 0; lane < SUM_LANES; lane++)
                lanes[lane] += delta[row + lane] *= slope_from(kept[row + lane], is_relu_output);
        }
        float sum = 0;
        for (size_t row = whole; row < rows; row++)
            sum += delta[row] *= slope_from(kept[row], is_relu_output);
        for (size_t lane = 0; lane < SUM_LANES; lane += 4)
            sum += (lanes[lane] + lanes[lane + 1]) + (lanes[lane + 2] + lanes[lane + 3]);
        sums[unit] = sum;
    }
}

VECTORISED static bool is_zero(const float *row, size_t count)
{
    size_t at = 0;
    for (; at + SUM_LANES <= count; at += SUM_LANES) {
        int any = 0;
#pragma GCC unroll 1
        for (size_t lane = 0; lane < SUM_LANES; lane++)
            any |= row[at + lane] != 0;
        if (any)
            return false;
    }
    while (at < count && row[at] == 0)
        at++;
    return at == count;
}

VECTORISED static void swap_rows(float *matrix, size_t width, size_t one, size_t other)
{
    float *restrict a = matrix + one * width, *restrict b = matrix + other * width;
    for (size_t i = 0; i < width; i++) {
        float kept = a[i];
        a[i] = b[i];
        b[i] = kept;
    }
}

/* gradient[units, inputs] = delta[units, rows] input'. A unit that no row activated has a zero
 * delta and gradient, and under ReLU many are so. The last active units take their places for the
 * product, which is then that much smaller. */
static void multiply_active(struct net *net, float *delta, size_t units, size_t rows,
                            struct operand input, size_t inputs, float *gradient)
{
    size_t active = units, moved = 0, *moves = net->moves;
    for (size_t unit = units; unit-- > 0;) {
        if (!is_zero(delta + unit * rows, rows) || unit == --active)
            continue;
        swap_rows(delta, rows, active, unit);
        moves[moved++] = active;
        moves[moved++] = unit;
    }
    memset(gradient + active * inputs, 0, (units - active) * inputs * sizeof *gradient);
    product_multiply((struct factors){{delta, rows, false}, transpose(input), active, rows, inputs},
                     net->tile_depth, false, gradient);
    for (; moved > 0; moved -= 2) {
        swap_rows(delta, rows, moves[moved - 1], moves[moved - 2]);
        swap_rows(gradient, inputs, moves[moved - 1], moves[moved - 2]);
    }
}

static void weight_gradient(struct net *net, const struct net_layer *layer, struct operand input,
                            float *delta, size_t rows, float *gradient,
                            const struct net_listener *listener)
{
    size_t blocks = layer->units * layer->inputs / BLOCK_ELEMENTS_MIN;
    blocks = MIN_OF(blocks, layer->units / BLOCK_UNITS_MIN);
    blocks = MAX_OF(MIN_OF(blocks, BLOCKS_MAX), 1);

    size_t end = layer->units;
    for (size_t block = blocks; block-- > 0;) {
        size_t first = layer->units * block / blocks / BLOCK_UNITS_MULTIPLE * BLOCK_UNITS_MULTIPLE;
        size_t offset = layer->weights + first * layer->inputs;
        multiply_active(net, delta + first * rows, end - first, rows, input, layer->inputs,
                        gradient + offset);
        if (listener && offset > 0)
            listener->final_from(listener->context, offset);
        end = first;
    }
}

/* Takes the first layer's deltas back to the embedded inputs, row by row as they came, and adds
 * that to any gradient of their pairs. Here too only the active units take part, which uses up the
 * deltas. */
static void embedded_gradient(struct net *net, const float *parameters, size_t rows)
{
    size_t width = net->inputs - net->plain_inputs;
    const float *weights = parameters + net->layers->weights + net->plain_inputs;
    float *delta = net->deltas[0];
    if (is_thin(net, 0)) {
        struct factors all = {
            {delta, rows, true}, {weights, net->inputs, false}, rows, net->layers->units, width};
        thin_multiply(all, has_pairs(net), net->embedded_gradient);
        return;
    }
    size_t active = 0;
    for (size_t unit = 0; unit < net->layers->units; unit++) {
        if (is_zero(delta + unit * rows, rows))
            continue;
        memmove(delta + active * rows, delta + unit * rows, rows * sizeof *delta);
        memcpy(net->active_weights + active++ * width, weights + unit * net->inputs,
               width * sizeof *weights);
    }
    struct factors of_active = {
        {delta, rows, true}, {net->active_weights, width, false}, rows, active, width};
    product_multiply(of_active, net->tile_depth, has_pairs(net), net->embedded_gradient);
}

double net_gradient(struct net *net, const float *parameters, const struct net_batch *batch,
                    uint64_t seed, float *gradient, const struct net_listener *listener)
{
    uint64_t mode = denormals_flush();
    size_t rows = batch->rows;
    struct outputs outputs =
        forward(net, parameters, batch->features, rows, &seed, ROUNDING_FASTEST);
    size_t last = net->layer_count - 1;
    struct answers answers = {batch->targets, batch->weights};
    double loss = loss_compute(net->loss, &outputs, &answers, net->deltas[last % 2], net->scratch);

    for (size_t i = net->layer_count; i-- > 0;) {
        const struct net_layer *layer = &net->layers[i];
        float *delta = net->deltas[i % 2];
        apply_slopes(delta, layer->slopes ? layer->slopes : layer->outputs, !layer->slopes,
                     layer->units, rows, gradient + layer->biases);
        if (has_pairs(net) && i == last)
            pairs_gradient(embedded_inputs(net, batch->features, rows), net->pair_sums, delta,
                           net->embedded_gradient);
        struct operand deltas = {delta, rows, false};
        struct operand input = layer_input(net, i, batch->features, rows);
        if (is_thin(net, i))
            thin_multiply(
                (struct factors){deltas, transpose(input), layer->units, rows, layer->inputs},
                false, gradient + layer->weights);
        else
            weight_gradient(net, layer, input, delta, rows, gradient, listener);
        if (i == 0)
            break;
        struct operand weights = transpose(layer_weights(layer, parameters));
        product_multiply((struct factors){weights, deltas, layer->inputs, layer->units, rows},
                         net->tile_depth, false, net->deltas[(i - 1) % 2]);
    }
    if (net->embeddings.columns > 0)
        embedded_gradient(net, parameters, rows);
    denormals_restore(mode);
    return loss;
}
