#include "worker/score.h"

static double right_classes(const struct outputs *outputs, const float *targets)
{
    size_t right = 0;
    for (size_t row = 0; row < outputs->rows; row++)
        right += outputs_class(LOSS_CROSS_ENTROPY, outputs, row) == (size_t)targets[row];
    return (double)right;
}

static double right_flags(const struct outputs *outputs, const float *targets)
{
    size_t right = 0;
    for (size_t unit = 0; unit < outputs->units; unit++)
        for (size_t row = 0; row < outputs->rows; row++)
            right += (outputs_at(outputs, row, unit) > 0) ==
                     (targets[row * outputs->units + unit] > 0.5f);
    return (double)right / (double)outputs->units;
}

struct outputs score_add(struct score *score, struct net *net, const float *parameters,
                         const struct schema *schema, const struct net_batch *block)
{
    struct outputs outputs = net_forward(net, parameters, block->features, block->rows);
    double loss = net_loss(net, &outputs, block->targets) * (double)block->rows;
    score->rows += (int64_t)block->rows;
    score->loss += loss;
    switch (net->loss) {
    case LOSS_MSE:
        score->metric += loss * schema->target_deviation * schema->target_deviation;
        break;
    case LOSS_CROSS_ENTROPY:
        score->metric += right_classes(&outputs, block->targets);
        break;
    case LOSS_BINARY_CROSS_ENTROPY:
        score->metric += right_flags(&outputs, block->targets);
        break;
    }
    return outputs;
}
