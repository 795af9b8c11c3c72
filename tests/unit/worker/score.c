#include <criterion/criterion.h>
#include <math.h>

#include "common/base/util.h"
#include "worker/score.h"

TestSuite(score, .timeout = 30);

/* Scores, in two blocks, a net whose outputs are its inputs. */
static struct score score_identity(enum loss loss, const float *targets)
{
    static const float identity[] = {1, 0, 0, 1, 0, 0}, features[] = {1, -1, -1, 1, 2, 1};
    struct layer_config layer = {.units = 2};
    struct schema schema = {
        .loss = loss, .target_deviation = 10, .class_count = loss == LOSS_CROSS_ENTROPY ? 2 : 0};
    struct net *net;
    struct error err;
    cr_assert_eq(net_new(&(struct net_shape){2, &layer, 1, loss, {0}}, 2, &net, &err), STATUS_OK);

    struct score score = {0};
    size_t width = loss == LOSS_CROSS_ENTROPY ? 1 : 2;
    score_add(&score, net, identity, &schema, &(struct net_batch){features, targets, 2, NULL});
    score_add(&score, net, identity, &schema,
              &(struct net_batch){features + 4, targets + 2 * width, 1, NULL});
    net_free(net);
    cr_expect_eq(score.rows, 3);
    return score;
}

Test(score, classes_count_the_right_rows)
{
    struct score score = score_identity(LOSS_CROSS_ENTROPY, (float[]){0, 1, 1});
    cr_expect_eq(score.metric, 2);
    cr_expect_float_eq(score.loss, 2 * log1p(exp(-2)) + log1p(exp(1)), 1e-6);
}

Test(score, binary_outputs_count_the_share_that_is_right)
{
    cr_expect_eq(score_identity(LOSS_BINARY_CROSS_ENTROPY, (float[]){1, 0, 0, 1, 1, 0}).metric,
                 2.5);
}

Test(score, squared_error_is_in_the_labels_own_units)
{
    struct score score = score_identity(LOSS_MSE, (float[]){1, -1, -1, 3, 2, 0});
    cr_expect_eq(score.loss, 2.5);
    cr_expect_eq(score.metric, 250);
}

Test(score, squared_error_is_the_metric_of_every_regression)
{
    const float targets[] = {1, -1, -1, 3, 2, 0};
    struct score mae = score_identity(LOSS_MAE, targets),
                 huber = score_identity(LOSS_HUBER, targets);
    cr_expect_eq(mae.loss, 1.5);
    cr_expect_eq(huber.loss, 1);
    cr_expect_eq(mae.metric, 250);
    cr_expect_eq(huber.metric, 250);
}

Test(score, equal_rows_tie_wherever_they_lie_in_a_block_of_any_size)
{
    enum { INPUTS = 20 };
    static float features[SCORE_BLOCK_ROWS * INPUTS], targets[SCORE_BLOCK_ROWS], parameters[2000];
    for (size_t i = 0; i < COUNT_OF(features); i++)
        features[i] = sinf((float)(i % INPUTS));
    for (size_t row = 0; row < SCORE_BLOCK_ROWS; row++)
        targets[row] = row % 3 == 0;
    struct layer_config layers[] = {{64, ACTIVATION_TANH, 0}, {2, ACTIVATION_LINEAR, 0}};
    struct schema schema = {.loss = LOSS_CROSS_ENTROPY, .input_width = INPUTS, .class_count = 2};
    struct net *net;
    struct error err;
    cr_assert_eq(net_new(&(struct net_shape){INPUTS, layers, 2, schema.loss, {0}}, SCORE_BLOCK_ROWS,
                         &net, &err),
                 STATUS_OK);
    for (uint64_t seed = 0; seed < 5; seed++) {
        net_seed(net, seed, parameters);
        struct score score = {.ranking = ranking_new(INT32_MAX)};
        for (size_t rows = SCORE_BLOCK_ROWS; rows > 0; rows = rows * 4 / 5)
            score_add(&score, net, parameters, &schema,
                      &(struct net_batch){features, targets, rows, NULL});
        cr_expect_eq(ranking_auc(score.ranking), 0.5);
        cr_expect(!score.varied);
        ranking_free(score.ranking);
    }
    net_free(net);
}
