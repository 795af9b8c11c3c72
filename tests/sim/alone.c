/* Works out in one plain loop the values that the job must reach. */
#include <math.h>

#include "common/job/bf16.h"
#include "common/job/plateau.h"
#include "tests/sim/sim.h"

/* What the optimizer carries from step to step. */
struct memory {
    float state[2][SIM_VALUES_MAX];
    double rate_factor;
    struct row_memory rows;
};

float alone_sum_of_halves(const float *terms, size_t count)
{
    return count == 1 ? *terms
                      : alone_sum_of_halves(terms, count / 2) +
                            alone_sum_of_halves(terms + count / 2, count / 2);
}

/* The tree, one element at a time. */
static float weighted_sum(const struct term *terms, int slots, int64_t i)
{
    if (slots == 1)
        return terms->weight * (terms->is_bf16 ? bf16_widen(((const uint16_t *)terms->elements)[i])
                                               : ((const float *)terms->elements)[i]);
    int left = 1;
    while (2 * left < slots)
        left *= 2;
    return weighted_sum(terms, left, i) + weighted_sum(terms + left, slots - left, i);
}

static double squares_of(const struct optimizer_span *span, int64_t trained)
{
    float squares[SIM_VALUES_MAX + LAYOUT_ALIGN] = {0};
    double sum = 0;
    for (int64_t i = 0; i < trained; i++) {
        float mean = weighted_sum(span->terms, span->slots, i);
        squares[i] = mean * mean;
    }
    for (int64_t i = 0; i < trained; i += LAYOUT_ALIGN)
        sum += alone_sum_of_halves(squares + i, LAYOUT_ALIGN);
    return sum;
}

static void update(struct scenario *scenario, int64_t step, struct memory *memory,
                   struct optimizer_span span)
{
    const struct declaration *model = scenario->declaration;
    double limit = scenario->config.optimizer.clip_norm;
    double norm = scenario->norms[step] =
        sqrt(squares_of(&span, model->trained) + rows_squares(&memory->rows));
    double scale = limit > 0 ? fmin(limit / (norm + 1e-6), 1) : 1,
           rate_factor = memory->rate_factor;
    rows_update(scenario, &memory->rows, step, rate_factor, scale);
    world.coverage.clipped += limit > 0 && norm > limit;
    world.coverage.unclipped += limit > 0 && norm < limit;
    for (size_t i = 0; span.skipped < (size_t)scenario->total; i++, span.skipped = span.count) {
        struct optimizer_config config = scenario->config.optimizer;
        if (scenario->group_of[i] < SIM_GROUPS_MAX) {
            config.learning_rate = scenario->groups[scenario->group_of[i]].learning_rate;
            config.weight_decay = scenario->groups[scenario->group_of[i]].weight_decay;
        }
        double rate =
            schedule_rate(&config, step, scenario->plan.epoch_steps, scenario->plan.steps);
        struct optimizer_step scalars = optimizer_prepare(&config, rate_factor * rate, step + 1);
        scalars.scale = (float)scale;
        span.count = span.skipped + (size_t)model->variables[i].count;
        if (span.count > (size_t)model->trained) {
            config = (struct optimizer_config){.kind = OPTIMIZER_SGD};
            scalars = optimizer_prepare(&config, 1, 1);
        }
        optimizer_apply(&scalars, &span);
    }
}

static void take_step(struct scenario *scenario, int64_t step, struct memory *memory)
{
    const struct config *config = &scenario->config;
    size_t total = (size_t)scenario->total;
    int used = 0;
    float seen[SIM_VALUES_MAX], gradients[SIM_SLOTS_MAX][SIM_VALUES_MAX];
    uint16_t halves[SIM_SLOTS_MAX + 1][SIM_VALUES_MAX];
    struct term terms[SIM_SLOTS_MAX];
    struct slice slices[SIM_SLOTS_MAX];
    for (size_t i = 0; i < total; i++)
        seen[i] = config->cluster.bf16 ? bf16_widen(bf16_round(scenario->versions[step][i]))
                                       : scenario->versions[step][i];
    plan_slices(&scenario->plan, SET_TRAIN, step, slices);
    double rows = 0;
    for (int slot = 0; slot < config->sync.slots; slot++)
        rows += (double)slices[slot].rows;
    for (int slot = 0; slot < config->sync.slots; slot++) {
        if (slices[slot].rows == 0)
            continue;
        scenario_gradient(&(struct work){.step = step,
                                         .slot = slot,
                                         .first = slices[slot].first,
                                         .rows = slices[slot].rows,
                                         .values = seen,
                                         .gradient = gradients[slot]},
                          0, scenario->total);
        bf16_encode(halves[slot], gradients[slot], total);
        terms[used] =
            (struct term){config->cluster.bf16 ? (void *)halves[slot] : (void *)gradients[slot],
                          (float)((double)slices[slot].rows / rows), 1, config->cluster.bf16};
        rows_add_slot(&memory->rows, &(struct work){.step = step, .slot = slot},
                      terms[used++].weight);
    }
    struct optimizer_span span = {.values = scenario->versions[step],
                                  .next_values = scenario->versions[step + 1],
                                  .next_bf16 = config->cluster.bf16 ? halves[SIM_SLOTS_MAX] : NULL,
                                  .state = {memory->state[0], memory->state[1]},
                                  .terms = terms,
                                  .slots = used};
    update(scenario, step, memory, span);
}

static double validation_loss(const struct scenario *scenario, int64_t step)
{
    struct slice slices[SIM_SLOTS_MAX];
    double sum = 0;
    plan_slices(&scenario->plan, SET_VALIDATION, step, slices);
    for (int slot = 0; slot < scenario->config.sync.slots; slot++)
        sum += (double)slices[slot].rows *
               scenario_loss(
                   &(struct work){.first = slices[slot].first, .values = scenario->versions[step]});
    return sum / (double)scenario->plan.rows[SET_VALIDATION].total;
}

struct measures alone_measure(const struct scenario *scenario, enum data_set set, int64_t step)
{
    const float *values = scenario->versions[step];
    int64_t rows = scenario->plan.rows[set].total, right = 0, pairs = 0, half_wins = 0;
    float odds[SIM_EVALUATED_ROWS_MAX];
    for (int64_t row = 0; row < rows; row++) {
        odds[row] = scenario_log_odds(values, row);
        right += (odds[row] > 0) == row % 2;
    }
    for (int64_t positive = 1; positive < rows; positive += 2)
        for (int64_t negative = 0; negative < rows; negative += 2, pairs++)
            half_wins += (odds[positive] > odds[negative]) + (odds[positive] >= odds[negative]);
    return (struct measures){
        .metric = (double)right / (double)rows,
        .auc = scenario->ranks && pairs ? (double)half_wins / (double)(2 * pairs) : NAN};
}

/* What early stopping wants as low as possible. */
static double validation_cost(const struct scenario *scenario, int64_t step)
{
    enum stop_metric by = scenario->config.train.stop_metric;
    struct measures measures = alone_measure(scenario, SET_VALIDATION, step);
    return by == STOP_ON_LOSS  ? validation_loss(scenario, step)
           : by == STOP_ON_AUC ? -measures.auc
                               : -measures.metric;
}

void alone_train(struct scenario *scenario)
{
    const struct optimizer_config *optimizer = &scenario->config.optimizer;
    struct memory memory = {.rate_factor = 1};
    struct plateau plateau = PLATEAU_START;
    for (int64_t i = 0; i < scenario->total; i++)
        memory.state[0][i] = (float)optimizer->initial_accumulator;
    rows_begin(scenario, &memory.rows);
    int64_t patience = scenario->config.train.patience, epoch_steps = scenario->plan.epoch_steps,
            best_step = 0, step = 0;
    double lowest = INFINITY;
    while (step < scenario->plan.steps) {
        take_step(scenario, step++, &memory);
        scenario->best_step[step] = best_step;
        if (optimizer->schedule == SCHEDULE_PLATEAU && step % epoch_steps == 0)
            memory.rate_factor = plateau_step(&plateau, optimizer, memory.rate_factor,
                                              validation_loss(scenario, step));
        if (!patience || step % epoch_steps != 0)
            continue;
        double cost = validation_cost(scenario, step);
        scenario->best_step[step] = best_step = cost < lowest ? step : best_step;
        lowest = MIN_OF(cost, lowest);
        if (step - best_step >= patience * epoch_steps)
            break;
    }
    scenario->last_step = step;
    world.coverage.rate_cuts += memory.rate_factor < 1;
}
