/* Draws a job, and works out in one plain loop the values that it must reach. */
#include <math.h>
#include <stdio.h>
#include <string.h>

#include "common/job/bf16.h"
#include "tests/sim/sim.h"

static float noise(int64_t a, int64_t b)
{
    uint32_t bits = (uint32_t)(a * 7919 + b) * 0x9e3779b1u;
    return (float)((bits ^ bits >> 13) % 2001) / 1000 - 1;
}

/* Each element depends on another, usually of another shard, so no wrong value stays local. */
void scenario_gradient(const struct work *work, int64_t from, int64_t to)
{
    int64_t total = world.scenario.total,
            batch = (work->step * 64 + work->slot) * 4096 + work->first * 64 + work->rows;
    for (int64_t i = from; i < to; i++) {
        bool counts = !world.scenario.exact && i % COUNTER_STRIDE == 0;
        work->gradient[i] =
            counts ? -1 : 0.01f * work->values[(i * 37 + 11) % total] + noise(batch, i);
    }
}

double scenario_loss(const struct work *work)
{
    double sum = (double)work->first;
    for (int64_t i = 0; i < world.scenario.total; i++)
        sum += work->values[i];
    return 2 + sin(1000 * sum);
}

float scenario_log_odds(const float *values, int64_t row)
{
    return (float)round(3 * scenario_loss(&(struct work){.first = row, .values = values})) - 6.5f;
}

struct declaration *scenario_declare(const struct scenario *scenario)
{
    struct declaration *declaration = NULL;
    struct error err;
    json_t *json = must(json_deep_copy(scenario->declaration->json));
    declaration_new(json, &declaration, &err);
    json_decref(json);
    return must(declaration);
}

static void draw_config(struct scenario *scenario)
{
    struct config *config = &scenario->config;
    int workers = 1 + (int)draw(SIM_WORKERS_MAX);
    scenario->counter = (struct shared_config){"sum", &scenario->counter_start, 1, false};
    *config = (struct config){.job = "sim",
                              .variables = &scenario->counter,
                              .variable_count = 1,
                              .timeouts = {120 * SECOND, SECOND}};
    config->cluster.shards = 1 + (int)draw(SIM_SHARDS_MAX);
    config->cluster.workers = workers;
    config->cluster.shared_memory = one_in(2);
    config->cluster.bf16 = one_in(5);
    config->sync.slots = one_in(2) ? workers : 1 + (int)draw(5);
    config->sync.min_workers = one_in(3) ? 1 + (int)draw((uint64_t)workers) : workers;
    config->sync.on_worker_loss = one_in(5)    ? WORKER_LOSS_WAIT
                                  : one_in(12) ? WORKER_LOSS_ABORT
                                               : WORKER_LOSS_CONTINUE;
    config->sync.start_delay_us = one_in(10) ? 30 * MILLISECOND : 0;
    config->sync.async = one_in(7);
    config->sync.max_staleness = config->sync.async ? (int)draw(4) : 0;
    config->sync.backup_workers =
        !config->sync.async && one_in(6) ? (int)draw((uint64_t)config->sync.slots) : 0;
    scenario->exact = !config->sync.async && config->sync.backup_workers == 0;
    config->optimizer = (struct optimizer_config){.kind = OPTIMIZER_SGD, .learning_rate = 1};
    if (scenario->exact)
        config->optimizer = (struct optimizer_config){.kind = (enum optimizer_kind)draw(5),
                                                      .learning_rate = 0.01,
                                                      .momentum = 0.5,
                                                      .beta1 = 0.9,
                                                      .beta2 = 0.999,
                                                      .alpha = 0.99,
                                                      .epsilon = 1e-8,
                                                      .warmup_steps = (int64_t)draw(3)};
    config->train.enabled = true;
    config->train.batch_size = 1 + (int64_t)draw(8);
    config->train.steps = 1 + (int64_t)draw(SIM_STEPS_MAX);
    config->train.history = one_in(2) ? "history" : NULL;
    config->state.dir = one_in(8) ? NULL : "state";
    config->state.every_steps = (int64_t)draw(6);
    config->state.every_us = one_in(2) ? NEVER : 30 * MILLISECOND;
    config->state.keep = 2 + (int)draw(2);
}

static void draw_declaration(struct scenario *scenario)
{
    struct config *config = &scenario->config;
    json_t *train = json_integer(1 + (json_int_t)draw(30));
    if (scenario->exact && config->sync.slots == config->cluster.workers && one_in(4)) {
        json_decref(train);
        train = json_array();
        for (int task = 0; task < config->cluster.workers; task++)
            json_array_append_new(train, json_integer((json_int_t)draw(12) + (task == 0)));
    }
    int validation_rows = one_in(2) ? 1 + (int)draw(SIM_EVALUATED_ROWS_MAX) : 0;
    config->train.patience =
        scenario->exact && validation_rows && one_in(2) ? 1 + (int64_t)draw(3) : 0;
    scenario->ranks = !one_in(4);
    if (config->train.patience)
        config->train.stop_metric =
            (enum stop_metric)draw(scenario->ranks && validation_rows > 1 ? 3 : 2);
    scenario->total = 1 + (int64_t)draw(SIM_VALUES_MAX);
    json_t *json =
        must(json_pack("{s[{ss s[I]}] s{so si si} ss}", "variables", "name", "w", "shape",
                       (json_int_t)scenario->total, "rows", "train", train, "validation",
                       validation_rows, "test", one_in(2) ? 7 : 0, "metric", "accuracy"));
    struct error err;
    if (declaration_new(json, &scenario->declaration, &err) != STATUS_OK)
        violation("%s", err.text);
    json_decref(json);
    plan_init(&scenario->plan, config, scenario->declaration);
}

static void take_step(struct scenario *scenario, int64_t step, float state[2][SIM_VALUES_MAX])
{
    const struct config *config = &scenario->config;
    size_t total = (size_t)scenario->total, used = 0;
    float seen[SIM_VALUES_MAX], gradients[5][SIM_VALUES_MAX], weights[5];
    uint16_t halves[6][SIM_VALUES_MAX];
    const void *pieces[5];
    struct slice slices[5];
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
        pieces[used] = config->cluster.bf16 ? (void *)halves[slot] : (void *)gradients[slot];
        weights[used++] = (float)((double)slices[slot].rows / rows);
    }
    double rate =
        schedule_rate(&config->optimizer, step, scenario->plan.epoch_steps, scenario->plan.steps);
    struct optimizer_step scalars = optimizer_prepare(&config->optimizer, rate, step + 1);
    struct optimizer_span span = {.count = total,
                                  .values = scenario->versions[step],
                                  .next_values = scenario->versions[step + 1],
                                  .next_bf16 = config->cluster.bf16 ? halves[5] : NULL,
                                  .state = {state[0], state[1]},
                                  .gradients = pieces,
                                  .weights = weights,
                                  .gradient_count = used};
    optimizer_apply(&scalars, &span);
}

static double validation_loss(const struct scenario *scenario, int64_t step)
{
    struct slice slices[5];
    double sum = 0;
    plan_slices(&scenario->plan, SET_VALIDATION, step, slices);
    for (int slot = 0; slot < scenario->config.sync.slots; slot++)
        sum += (double)slices[slot].rows *
               scenario_loss(
                   &(struct work){.first = slices[slot].first, .values = scenario->versions[step]});
    return sum;
}

struct measures scenario_measure(const struct scenario *scenario, enum data_set set, int64_t step)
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
    struct measures measures = scenario_measure(scenario, SET_VALIDATION, step);
    return by == STOP_ON_LOSS  ? validation_loss(scenario, step)
           : by == STOP_ON_AUC ? -measures.auc
                               : -measures.metric;
}

static void train_alone(struct scenario *scenario)
{
    float state[2][SIM_VALUES_MAX] = {{0}};
    int64_t patience = scenario->config.train.patience, epoch_steps = scenario->plan.epoch_steps,
            best_step = 0, step = 0;
    double lowest = INFINITY;
    while (step < scenario->plan.steps) {
        take_step(scenario, step++, state);
        scenario->best_step[step] = best_step;
        if (!patience || step % epoch_steps != 0)
            continue;
        double cost = validation_cost(scenario, step);
        scenario->best_step[step] = best_step = cost < lowest ? step : best_step;
        lowest = MIN_OF(cost, lowest);
        if (step - best_step >= patience * epoch_steps)
            break;
    }
    scenario->last_step = step;
}

void scenario_draw(struct scenario *scenario)
{
    draw_config(scenario);
    draw_declaration(scenario);
    for (int64_t i = 0; i < scenario->total; i++)
        scenario->versions[0][i] = !scenario->exact && i % COUNTER_STRIDE == 0 ? 0 : noise(-1, i);
    scenario->last_step = scenario->plan.steps;
    if (scenario->exact)
        train_alone(scenario);
    if (world.verbose) {
        json_t *settings = config_settings(&scenario->config);
        json_dumpf(settings, stdout, 0);
        json_dumpf(scenario->declaration->json, stdout, 0);
        printf(" %s\n", scenario->config.state.dir ? "durable" : "no state");
        json_decref(settings);
    }
}
