/* Draws a job, and defines the gradients and losses of its model. */
#include <math.h>
#include <stdio.h>
#include <string.h>

#include "tests/sim/sim.h"

float scenario_noise(int64_t a, int64_t b)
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
            counts ? -1 : 0.01f * work->values[(i * 37 + 11) % total] + scenario_noise(batch, i);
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

static struct optimizer_config draw_optimizer(void)
{
    struct optimizer_config optimizer = {.kind = (enum optimizer_kind)draw(5),
                                         .learning_rate = 0.01,
                                         .momentum = 0.5,
                                         .beta1 = 0.9,
                                         .beta2 = 0.999,
                                         .alpha = 0.99,
                                         .epsilon = 1e-8,
                                         .warmup_steps = (int64_t)draw(3),
                                         .plateau.factor = 0.5};
    optimizer.clip_norm = one_in(3) ? 1 + (double)draw(6) : 0;
    optimizer.initial_accumulator = optimizer.kind == OPTIMIZER_ADAGRAD && one_in(2) ? 0.1 : 0;
    return optimizer;
}

static void draw_config(struct scenario *scenario)
{
    struct config *config = &scenario->config;
    int workers = 1 + (int)draw(SIM_WORKERS_MAX - SIM_EXTRAS_MAX);
    scenario->counter = (struct shared_config){"sum", &scenario->counter_start, 1, false};
    *config = (struct config){.job = "sim",
                              .variables = &scenario->counter,
                              .variable_count = 1,
                              .timeouts = {120 * SECOND, SECOND}};
    config->cluster.shards = 1 + (int)draw(SIM_SHARDS_MAX);
    config->cluster.workers = workers;
    config->cluster.shared_memory = one_in(2);
    config->cluster.bf16 = one_in(5);
    config->sync.slots = one_in(2) ? workers : 1 + (int)draw(one_in(2) ? 5 : SIM_SLOTS_MAX);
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
        config->optimizer = draw_optimizer();
    config->train.drop_last = scenario->exact && one_in(4);
    config->train.enabled = true;
    config->train.batch_size = 1 + (int64_t)draw(8 + (uint64_t)config->sync.slots);
    config->train.steps = 1 + (int64_t)draw(SIM_STEPS_MAX);
    config->train.output = "output";
    config->train.history = one_in(2) ? "history" : NULL;
    config->state.dir = one_in(8) ? NULL : "state";
    config->state.every_steps = (int64_t)draw(6);
    config->state.every_us = one_in(2) ? NEVER : 30 * MILLISECOND;
    config->state.keep = 2 + (int)draw(2);
}

static char *variable_names[SIM_VARIABLES_MAX] = {"a", "b", "c", "d", "e"};

/* The last of them may be untrained, and a frozen one may follow. */
static json_t *draw_variables(struct scenario *scenario)
{
    json_t *list = must(json_array());
    scenario->total = 1 + (int64_t)draw(SIM_VALUES_MAX);
    for (int64_t i = 0, left = scenario->total; left > 0; i++) {
        int64_t count = i + 1 < SIM_VARIABLES_MAX ? 1 + (int64_t)draw((uint64_t)left) : left;
        count = one_in(3) ? left : count;
        bool is_trained = (left -= count) > 0 || one_in(2);
        scenario->group_of[i] = SIM_GROUPS_MAX;
        json_array_append_new(list, json_pack("{ss s[I] sb}", "name", variable_names[i], "shape",
                                              (json_int_t)count, "trained", is_trained));
    }
    if (one_in(3))
        scenario->frozen = (int64_t)draw((uint64_t)(SIM_VALUES_MAX - scenario->total) + 1);
    if (scenario->frozen > 0)
        json_array_append_new(list, json_pack("{ss s[I] sb}", "name", "frozen", "shape",
                                              (json_int_t)scenario->frozen, "frozen", true));
    return list;
}

/* Each names a run of the variables, and the two may overlap. */
static void draw_groups(struct scenario *scenario)
{
    struct optimizer_config *optimizer = &scenario->config.optimizer;
    size_t variables = scenario->declaration->variable_count - (scenario->frozen > 0);
    optimizer->groups = scenario->groups;
    optimizer->group_count = variables ? draw(SIM_GROUPS_MAX + 1) : 0;
    for (size_t group = optimizer->group_count; group-- > 0;) {
        size_t first = draw(variables), count = 1 + draw(variables - first);
        scenario->groups[group] = (struct optimizer_group){
            {variable_names + first, count}, 0.02 * (double)(group + 1), 0.1 * (double)group};
        for (size_t i = first; i < first + count; i++)
            scenario->group_of[i] = group;
    }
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
    if (scenario->exact && !json_is_array(train) && one_in(3))
        config->cluster.max_workers = config->cluster.workers + 1 + (int)draw(SIM_EXTRAS_MAX);
    int validation_rows = one_in(2) ? 1 + (int)draw(SIM_EVALUATED_ROWS_MAX) : 0;
    config->train.patience =
        scenario->exact && validation_rows && one_in(2) ? 1 + (int64_t)draw(3) : 0;
    scenario->ranks = !one_in(4);
    if (config->train.patience)
        config->train.stop_metric =
            (enum stop_metric)draw(scenario->ranks && validation_rows > 1 ? 3 : 2);
    if (scenario->exact && validation_rows && one_in(3))
        config->optimizer.schedule = SCHEDULE_PLATEAU;
    json_t *tables = scenario->exact && one_in(2) ? rows_draw_tables(scenario) : NULL;
    json_t *variables = tables && one_in(5) ? json_array() : draw_variables(scenario);
    world.coverage.jobs_of_rows_alone += scenario->total == 0;
    json_t *json = must(json_pack("{so so* s{so si si} ss}", "variables", variables, "tables",
                                  tables, "rows", "train", train, "validation", validation_rows,
                                  "test", one_in(2) ? 7 : 0, "metric", "accuracy"));
    struct error err;
    if (declaration_new(json, &scenario->declaration, &err) != STATUS_OK)
        violation("%s", err.text);
    json_decref(json);
    plan_init(&scenario->plan, config, scenario->declaration);
}

void scenario_draw(struct scenario *scenario)
{
    draw_config(scenario);
    draw_declaration(scenario);
    for (int64_t i = 0; i < scenario->total; i++)
        scenario->versions[0][i] =
            !scenario->exact && i % COUNTER_STRIDE == 0 ? 0 : scenario_noise(-1, i);
    for (int64_t i = scenario->total; i < scenario->total + scenario->frozen; i++)
        scenario->versions[0][i] = i % 7 ? scenario_noise(-1, i) : -INFINITY;
    scenario->last_step = scenario->plan.steps;
    if (scenario->exact) {
        draw_groups(scenario);
        alone_train(scenario);
    }
    if (world.verbose) {
        json_t *settings = config_settings(&scenario->config);
        json_dumpf(settings, stdout, 0);
        json_dumpf(scenario->declaration->json, stdout, 0);
        printf(" %s\n", scenario->config.state.dir ? "durable" : "no state");
        json_decref(settings);
    }
}
