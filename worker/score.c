#include "worker/score.h"

enum status score_ranking_new(const struct schema *schema, int64_t rows_max, struct ranking **out,
                              struct error *err)
{
    *out = NULL;
    if (schema->class_count == 2 && !(*out = ranking_new(rows_max)))
        return error_no_memory(err);
    return STATUS_OK;
}

uint32_t score_actual_class(const struct schema *schema, float target)
{
    return schema->loss == LOSS_CROSS_ENTROPY ? (uint32_t)target : target > 0.5f;
}

static void add_classes(struct score *score, const struct schema *schema,
                        const struct outputs *outputs, const float *targets)
{
    outputs_classes(schema->loss, outputs, score->predicted);
    if (score->rows == 0)
        score->first_predicted = score->predicted[0];
    for (size_t row = 0; row < outputs->rows; row++) {
        uint32_t actual = score_actual_class(schema, targets[row]);
        score->metric += score->predicted[row] == actual;
        score->varied |= score->predicted[row] != score->first_predicted;
    }
}

/* A pass of its own, as a last bit can reorder a ranking: equal rows must tie, however they are
 * divided. The other measures keep the bits that predict and stored validations have. */
static void add_ranks(struct score *score, struct net *net, const float *parameters,
                      const struct schema *schema, const struct net_batch *block)
{
    struct outputs outputs = net_forward_uniform(net, parameters, block->features, block->rows);
    for (size_t row = 0; row < block->rows; row++)
        ranking_add(score->ranking, outputs_log_odds(&outputs, row),
                    score_actual_class(schema, block->targets[row]) == 1);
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

void score_add(struct score *score, struct net *net, const float *parameters,
               const struct schema *schema, const struct net_batch *block)
{
    struct outputs outputs = net_forward(net, parameters, block->features, block->rows);
    double rows = (double)block->rows, deviation = schema->target_deviation;
    score->loss += net_loss(net, &outputs, block->targets) * rows;
    if (loss_is_regression(schema->loss))
        score->metric +=
            outputs_squared_error(&outputs, block->targets) * rows * deviation * deviation;
    else if (schema->class_count > 0)
        add_classes(score, schema, &outputs, block->targets);
    else
        score->metric += right_flags(&outputs, block->targets);
    if (score->ranking)
        add_ranks(score, net, parameters, schema, block);
    score->rows += (int64_t)block->rows;
}
