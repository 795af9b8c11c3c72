#include <criterion/criterion.h>
#include <math.h>
#include <stdlib.h>

#include "worker/nn/activation.h"
#include "worker/nn/loss.h"
#include "worker/nn/random.h"

TestSuite(kernels, .timeout = 60);

Test(kernels, activation_of_an_element_does_not_depend_on_its_place)
{
    enum { COUNT = 2500 };
    static float x[COUNT], together[COUNT], slopes[COUNT];
    random_uniform(x, COUNT, 9, 1, 0);
    for (enum activation kind = ACTIVATION_LINEAR; kind <= ACTIVATION_GELU; kind++) {
        random_uniform(together, COUNT, 9, 1, 0);
        activation_apply(kind, together, slopes, COUNT);
        for (size_t i = 0; i < COUNT; i++) {
            float alone = x[i], slope;
            activation_apply(kind, &alone, &slope, 1);
            cr_assert(alone == together[i] && slope == slopes[i]);
        }
    }
}

Test(kernels, activations_saturate_without_overflow)
{
    const float expected[][4] = {[ACTIVATION_LINEAR] = {-1e30f, 1e30f, 1, 1},
                                 [ACTIVATION_RELU] = {0, 1e30f, 0, 1},
                                 [ACTIVATION_TANH] = {-1, 1, 0, 0},
                                 [ACTIVATION_SIGMOID] = {0, 1, 0, 0},
                                 [ACTIVATION_GELU] = {0, 1e30f, 0, 1}};
    for (enum activation kind = ACTIVATION_LINEAR; kind <= ACTIVATION_GELU; kind++) {
        float found[4] = {-1e30f, 1e30f};
        activation_apply(kind, found, found + 2, 2);
        for (size_t i = 0; i < 4; i++)
            cr_expect_eq(found[i], expected[kind][i], "activation %d, [%zu]", kind, i);
    }
}

Test(kernels, losses_are_exact_for_huge_logits)
{
    const float logits[] = {1e4f, -1e4f}, targets[] = {1, 1};
    float delta[2], *scratch = calloc(loss_scratch_floats(1), sizeof(float));
    struct answers answers = {targets, NULL};
    struct outputs outputs = {logits, 2, 1};
    cr_expect_eq(loss_compute(LOSS_CROSS_ENTROPY, &outputs, &answers, delta, scratch), 2e4);
    cr_expect(delta[0] == 1 && delta[1] == -1);
    cr_expect_eq(loss_compute(LOSS_BINARY_CROSS_ENTROPY, &outputs, &answers, delta, scratch), 5e3);
    cr_expect(delta[0] == 0 && delta[1] == -0.5f);
    free(scratch);
}

Test(kernels, outputs_give_classes_and_probabilities)
{
    const float logits[] = {1000, -1, 1000, logf(3) - 1};
    struct outputs pairs = {logits, 2, 2}, singles = {logits, 1, 4};
    cr_expect_eq(outputs_class(LOSS_CROSS_ENTROPY, &pairs, 0), 0);
    cr_expect_eq(outputs_class(LOSS_CROSS_ENTROPY, &pairs, 1), 1);
    cr_expect_eq(outputs_class(LOSS_BINARY_CROSS_ENTROPY, &singles, 0), 1);
    cr_expect_eq(outputs_class(LOSS_BINARY_CROSS_ENTROPY, &singles, 1), 0);

    float probabilities[2];
    outputs_probabilities(LOSS_CROSS_ENTROPY, &pairs, 0, probabilities);
    cr_expect_eq(probabilities[0], 0.5f);
    outputs_probabilities(LOSS_CROSS_ENTROPY, &pairs, 1, probabilities);
    cr_expect_float_eq(probabilities[1], 0.75, 1e-6);
    outputs_probabilities(LOSS_BINARY_CROSS_ENTROPY, &singles, 1, probabilities);
    cr_expect_float_eq(probabilities[0], 1 / (1 + M_E), 1e-6);
}

Test(kernels, dropout_keeps_the_mean_and_differs_between_layers)
{
    enum { COUNT = 20000 };
    static float x[2][COUNT], slopes[2][COUNT];
    for (size_t layer = 0; layer < 2; layer++) {
        for (size_t i = 0; i < COUNT; i++)
            x[layer][i] = slopes[layer][i] = 1;
        random_dropout(x[layer], slopes[layer], COUNT, 0.2, 7, layer);
    }
    double dropped = 0, both = 0;
    for (size_t i = 0; i < COUNT; i++) {
        cr_assert(x[0][i] == 0 || x[0][i] == 1.25f);
        dropped += x[0][i] == 0;
        both += x[0][i] == 0 && x[1][i] == 0;
    }
    cr_expect_arr_eq(x, slopes, sizeof x);
    cr_expect_float_eq(dropped / COUNT, 0.2, 0.01);
    cr_expect_float_eq(both / COUNT, 0.04, 0.005);
}
