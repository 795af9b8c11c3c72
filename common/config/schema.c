#include "common/config/schema.h"

#include <math.h>
#include <string.h>

#include "common/base/text.h"
#include "common/base/util.h"

#define COUNT_MAX 1e12 /* Steps, epochs and rows. */
#define SECONDS_MAX 1e9
#define THREADS_MAX 1024

const char *const activation_names[] = {"linear", "relu", "tanh", "sigmoid", "gelu", NULL};
const char *const loss_names[] = {"mse", "cross_entropy", "binary_cross_entropy",
                                  "mae", "huber",         NULL};
const char *const stop_metric_names[] = {"loss", "accuracy", "auc", "rmse", NULL};
const char *const header_names[] = {"auto", "true", "false", NULL};
const char *const date_order_names[] = {"auto", "month_first", "day_first", NULL};
const char *const optimizer_names[] = {"sgd", "adam", "adamw", "adagrad", "rmsprop", NULL};
const char *const row_optimizer_names[] = {"adagrad", "rowwise_adagrad", "sgd", "adam", NULL};
const char *const interaction_names[] = {"none", "fm", NULL};

static bool trains(const struct config *config)
{
    return config->train.enabled;
}

static bool has_model(const struct config *config)
{
    return config->model.layer_count > 0;
}

static bool has_classes(const struct config *config)
{
    return !loss_is_regression(config->model.loss);
}

static bool is_async(const struct config *config)
{
    return config->sync.async;
}

static bool is_sgd(const struct config *config)
{
    return config->optimizer.kind == OPTIMIZER_SGD;
}

static bool is_adam(const struct config *config)
{
    return config->optimizer.kind == OPTIMIZER_ADAM || config->optimizer.kind == OPTIMIZER_ADAMW;
}

static bool is_rmsprop(const struct config *config)
{
    return config->optimizer.kind == OPTIMIZER_RMSPROP;
}

static bool has_momentum(const struct config *config)
{
    return is_sgd(config) || is_rmsprop(config);
}

static bool is_adaptive(const struct config *config)
{
    return !is_sgd(config);
}

static bool has_step_schedule(const struct config *config)
{
    return config->optimizer.schedule == SCHEDULE_STEP;
}

static bool is_adagrad(const struct config *config)
{
    return config->optimizer.kind == OPTIMIZER_ADAGRAD;
}

static bool has_one_cycle(const struct config *config)
{
    return config->optimizer.schedule == SCHEDULE_ONE_CYCLE;
}

static bool has_plateau(const struct config *config)
{
    return config->optimizer.schedule == SCHEDULE_PLATEAU;
}

static bool has_embeddings(const struct config *config)
{
    return config->model.embeddings.columns.count > 0;
}

static bool rows_use_adam(const struct config *config)
{
    return config->optimizer.embeddings.kind == ROWS_ADAM;
}

static bool rows_adapt(const struct config *config)
{
    return config->optimizer.embeddings.kind != ROWS_SGD;
}

static bool rows_use_adagrad(const struct config *config)
{
    return rows_adapt(config) && !rows_use_adam(config);
}

static const struct condition with_embeddings = {has_embeddings, "with model.embeddings.columns"},
                              with_row_adam = {rows_use_adam, "to adam"},
                              with_row_epsilon = {rows_adapt,
                                                  "to adagrad, rowwise_adagrad and adam"},
                              with_row_adagrad = {rows_use_adagrad,
                                                  "to adagrad and rowwise_adagrad"};
static const struct condition with_adagrad = {is_adagrad, "to adagrad"},
                              with_one_cycle = {has_one_cycle, "with optimizer.schedule one_cycle"},
                              with_plateau = {has_plateau, "with optimizer.schedule plateau"};
static const struct condition with_train = {trains, "with a train section"},
                              with_model = {has_model, "with a model section"},
                              with_classes = {has_classes,
                                              "to cross_entropy and binary_cross_entropy"},
                              with_async = {is_async, "with sync.mode async"},
                              with_sgd = {is_sgd, "to sgd"},
                              with_adam = {is_adam, "to adam and adamw"},
                              with_rmsprop = {is_rmsprop, "to rmsprop"},
                              with_momentum = {has_momentum, "to sgd and rmsprop"},
                              with_epsilon = {is_adaptive, "to adam, adamw, adagrad and rmsprop"},
                              with_steps = {has_step_schedule, "with optimizer.schedule step"};

#define AT(member) .offset = offsetof(struct config, member)
#define IN_LAYER(member) .offset = offsetof(struct layer_config, member)
#define IN_GROUP(member) .offset = offsetof(struct optimizer_group, member)
#define IN_SOURCE(member) .offset = offsetof(struct data_source, member)
#define WORDS(...) .words = ((const char *const[]){__VA_ARGS__, NULL})
#define RANGE(low, high) .min = (low), .max = (high)

/* A key with no preset is 0 or NULL, unless resolve.c works its default out from other keys. */

static const struct key cluster_keys[] = {
    {"ps", KEY_SHARDS, .flags = KEY_SETTING | KEY_REQUIRED},
    {"worker", KEY_WORKERS, AT(cluster.workers), KEY_SETTING, "1", RANGE(1, CONFIG_WORKERS_MAX)},
    {"max_workers", KEY_INT, AT(cluster.max_workers), KEY_ZERO_UNSET, RANGE(1, CONFIG_WORKERS_MAX)},
    {"address_dir", KEY_PATH, AT(cluster.address_dir), KEY_WRITTEN},
    {"transport", KEY_SWITCH, AT(cluster.shared_memory), 0, "auto", WORDS("tcp", "auto")},
    {"compression", KEY_SWITCH, AT(cluster.bf16), KEY_SETTING, WORDS("none", "bf16")},
    {0},
};

static const struct key sync_keys[] = {
    {"mode", KEY_SWITCH, AT(sync.async), KEY_SETTING, WORDS("sync", "async")},
    {"slots", KEY_INT, AT(sync.slots), KEY_SETTING, RANGE(1, CONFIG_SLOTS_MAX)},
    {"backup_workers", KEY_INT, AT(sync.backup_workers), KEY_SETTING,
     RANGE(0, CONFIG_SLOTS_MAX - 1)},
    {"replicas_to_aggregate", KEY_DERIVED, RANGE(1, CONFIG_SLOTS_MAX)},
    {"min_workers", KEY_INT, AT(sync.min_workers), RANGE(1, CONFIG_WORKERS_MAX)},
    {"on_worker_loss", KEY_CHOICE, AT(sync.on_worker_loss), WORDS("continue", "wait", "abort")},
    {"max_staleness", KEY_INT, AT(sync.max_staleness), KEY_SETTING, RANGE(0, CONFIG_STALENESS_MAX),
     .only = &with_async},
    {"start_delay", KEY_SECONDS, AT(sync.start_delay_us), RANGE(0, SECONDS_MAX / 1000)},
    {0},
};

static const struct key layer_keys[] = {
    {"units", KEY_INT, IN_LAYER(units), KEY_SETTING | KEY_REQUIRED, RANGE(1, UNITS_MAX),
     .or_word = "auto"},
    {"activation", KEY_CHOICE, IN_LAYER(activation), KEY_SETTING, .words = activation_names},
    {"dropout", KEY_REAL, IN_LAYER(dropout), KEY_SETTING | KEY_BELOW_MAX | KEY_ZERO_UNSET,
     RANGE(0, 1)},
    {0},
};

static const struct key embedding_keys[] = {
    {"columns", KEY_NAMES, AT(model.embeddings.columns), KEY_SETTING | KEY_REQUIRED},
    {"dim", KEY_INT, AT(model.embeddings.dim), KEY_SETTING, "16", RANGE(1, TABLE_WIDTH_MAX),
     .only = &with_embeddings},
    {"interaction", KEY_CHOICE, AT(model.embeddings.interaction), KEY_SETTING,
     .words = interaction_names, .only = &with_embeddings},
    {"scale", KEY_REAL, AT(model.embeddings.scale), KEY_SETTING, "0.01", RANGE(0, 1e30),
     .only = &with_embeddings},
    {"min_count", KEY_INT64, AT(model.embeddings.min_count), KEY_SETTING, "1",
     RANGE(1, TABLE_STEPS_MAX), .only = &with_embeddings},
    {"expire_steps", KEY_INT64, AT(model.embeddings.expire_steps), KEY_SETTING,
     RANGE(1, TABLE_STEPS_MAX), .or_word = "never", .only = &with_embeddings},
    {0},
};

static const struct key model_keys[] = {
    {"layers", KEY_LAYERS, .flags = KEY_SETTING | KEY_REQUIRED, .members = layer_keys},
    {"loss", KEY_CHOICE, AT(model.loss), KEY_SETTING | KEY_REQUIRED, .words = loss_names},
    {"class_weight", KEY_WEIGHTS, AT(model.class_weight), KEY_SETTING, .only = &with_classes},
    {"embeddings", KEY_SECTION, .members = embedding_keys},
    {"init", KEY_PATH, AT(model.init)},
    {0},
};

static const struct key group_keys[] = {
    {"match", KEY_NAMES, IN_GROUP(match), KEY_SETTING | KEY_REQUIRED},
    {"learning_rate", KEY_REAL, IN_GROUP(learning_rate), KEY_SETTING, RANGE(0, INFINITY)},
    {"weight_decay", KEY_REAL, IN_GROUP(weight_decay), KEY_SETTING, RANGE(0, INFINITY)},
    {0},
};

static const struct key row_optimizer_keys[] = {
    {"name", KEY_CHOICE, AT(optimizer.embeddings.kind), KEY_SETTING | KEY_ZERO_UNSET,
     .words = row_optimizer_names},
    {"learning_rate", KEY_REAL, AT(optimizer.embeddings.learning_rate),
     KEY_SETTING | KEY_QUIET | KEY_ABOVE_MIN, "0.02", RANGE(0, INFINITY)},
    {"beta1", KEY_REAL, AT(optimizer.embeddings.beta1), KEY_SETTING | KEY_BELOW_MAX, "0.9",
     RANGE(0, 1), .only = &with_row_adam},
    {"beta2", KEY_REAL, AT(optimizer.embeddings.beta2), KEY_SETTING | KEY_BELOW_MAX, "0.999",
     RANGE(0, 1), .only = &with_row_adam},
    {"epsilon", KEY_REAL, AT(optimizer.embeddings.epsilon),
     KEY_SETTING | KEY_ABOVE_MIN | KEY_ZERO_UNSET, RANGE(0, INFINITY), .only = &with_row_epsilon},
    {"initial_accumulator", KEY_REAL, AT(optimizer.embeddings.initial_accumulator),
     KEY_SETTING | KEY_ZERO_UNSET, RANGE(0, 1e30), .only = &with_row_adagrad},
    {0},
};

static const struct key optimizer_keys[] = {
    {"name", KEY_CHOICE, AT(optimizer.kind), KEY_SETTING, "adam", .words = optimizer_names},
    {"learning_rate", KEY_REAL, AT(optimizer.learning_rate), KEY_SETTING | KEY_ABOVE_MIN, "0.001",
     RANGE(0, INFINITY)},
    {"momentum", KEY_REAL, AT(optimizer.momentum), KEY_SETTING | KEY_BELOW_MAX, RANGE(0, 1),
     .only = &with_momentum},
    {"nesterov", KEY_BOOL, AT(optimizer.nesterov), KEY_SETTING, .only = &with_sgd},
    {"weight_decay", KEY_REAL, AT(optimizer.weight_decay), KEY_SETTING, RANGE(0, INFINITY)},
    {"beta1", KEY_REAL, AT(optimizer.beta1), KEY_SETTING | KEY_BELOW_MAX, "0.9", RANGE(0, 1),
     .only = &with_adam},
    {"beta2", KEY_REAL, AT(optimizer.beta2), KEY_SETTING | KEY_BELOW_MAX, "0.999", RANGE(0, 1),
     .only = &with_adam},
    {"alpha", KEY_REAL, AT(optimizer.alpha), KEY_SETTING | KEY_BELOW_MAX, "0.99", RANGE(0, 1),
     .only = &with_rmsprop},
    {"epsilon", KEY_REAL, AT(optimizer.epsilon), KEY_SETTING | KEY_ABOVE_MIN, "1e-8",
     RANGE(0, INFINITY), .only = &with_epsilon},
    {"schedule", KEY_CHOICE, AT(optimizer.schedule), KEY_SETTING,
     WORDS("constant", "cosine", "step", "linear", "one_cycle", "plateau")},
    {"step_epochs", KEY_INT64, AT(optimizer.step_epochs), KEY_SETTING | KEY_REQUIRED,
     RANGE(1, COUNT_MAX), .only = &with_steps},
    {"gamma", KEY_REAL, AT(optimizer.gamma), KEY_SETTING | KEY_ABOVE_MIN, "0.1", RANGE(0, INFINITY),
     .only = &with_steps},
    {"warmup_steps", KEY_INT64, AT(optimizer.warmup_steps), KEY_SETTING, RANGE(0, COUNT_MAX)},
    {"pct_start", KEY_REAL, AT(optimizer.pct_start), KEY_SETTING | KEY_ABOVE_MIN | KEY_BELOW_MAX,
     "0.3", RANGE(0, 1), .only = &with_one_cycle},
    {"div_factor", KEY_REAL, AT(optimizer.div_factor), KEY_SETTING | KEY_ABOVE_MIN, "25",
     RANGE(0, INFINITY), .only = &with_one_cycle},
    {"final_div_factor", KEY_REAL, AT(optimizer.final_div_factor), KEY_SETTING | KEY_ABOVE_MIN,
     "10000", RANGE(0, INFINITY), .only = &with_one_cycle},
    {"factor", KEY_REAL, AT(optimizer.plateau.factor), KEY_SETTING | KEY_ABOVE_MIN | KEY_BELOW_MAX,
     "0.1", RANGE(0, 1), .only = &with_plateau},
    {"patience", KEY_INT64, AT(optimizer.plateau.patience), KEY_SETTING, "10", RANGE(0, COUNT_MAX),
     .only = &with_plateau},
    {"threshold", KEY_REAL, AT(optimizer.plateau.threshold), KEY_SETTING | KEY_BELOW_MAX, "0.0001",
     RANGE(0, 1), .only = &with_plateau},
    {"cooldown", KEY_INT64, AT(optimizer.plateau.cooldown), KEY_SETTING, RANGE(0, COUNT_MAX),
     .only = &with_plateau},
    {"min_learning_rate", KEY_REAL, AT(optimizer.plateau.min_learning_rate), KEY_SETTING,
     RANGE(0, INFINITY), .only = &with_plateau},
    {"initial_accumulator", KEY_REAL, AT(optimizer.initial_accumulator),
     KEY_SETTING | KEY_ZERO_UNSET, RANGE(0, 1e30), .only = &with_adagrad},
    {"clip_norm", KEY_REAL, AT(optimizer.clip_norm), KEY_SETTING | KEY_ABOVE_MIN | KEY_ZERO_UNSET,
     RANGE(0, INFINITY)},
    {"groups", KEY_GROUPS, .flags = KEY_SETTING, .members = group_keys},
    {"embeddings", KEY_SECTION, .members = row_optimizer_keys},
    {0},
};

static const struct key pair_keys[] = {
    {"features", KEY_PATH, IN_SOURCE(features), KEY_REQUIRED},
    {"labels", KEY_PATH, IN_SOURCE(labels), KEY_REQUIRED},
    {0},
};

static const struct key data_keys[] = {
    {"train", KEY_SOURCE, AT(data.train), KEY_REQUIRED, .members = pair_keys},
    {"validation", KEY_SOURCE, AT(data.validation), .members = pair_keys},
    {"test", KEY_SOURCE, AT(data.test), .members = pair_keys},
    {"validation_split", KEY_REAL, AT(data.validation_split),
     KEY_SETTING | KEY_BELOW_MAX | KEY_ZERO_UNSET, RANGE(0, 1)},
    {"label", KEY_TEXT, AT(data.label), KEY_SETTING},
    {"weight", KEY_TEXT, AT(data.weight), KEY_SETTING},
    {"ignore", KEY_NAMES, AT(data.ignore), KEY_SETTING},
    {"categorical", KEY_NAMES, AT(data.categorical), KEY_SETTING},
    {"missing", KEY_CHOICE, AT(data.missing), KEY_SETTING, WORDS("auto", "error", "drop", "mean")},
    {"missing_values", KEY_NAMES, AT(data.format.missing_values), KEY_SETTING},
    {"normalize", KEY_CHOICE, AT(data.normalize), KEY_SETTING | KEY_ZERO_UNSET,
     WORDS("auto", "none", "standard")},
    /* These say how a file is spelt. Processes must agree on what it holds, which they compare. */
    {"encoding", KEY_TEXT, AT(data.format.encoding)},
    {"delimiter", KEY_TEXT, AT(data.format.delimiter)},
    {"header", KEY_CHOICE, AT(data.format.header), KEY_ZERO_UNSET, .words = header_names},
    {"date_order", KEY_CHOICE, AT(data.format.date_order), KEY_ZERO_UNSET,
     .words = date_order_names},
    {"skip_rows", KEY_INT64, AT(data.format.skip_rows), KEY_ZERO_UNSET, RANGE(0, COUNT_MAX)},
    {"cache_dir", KEY_PATH, AT(data.cache_dir), KEY_WRITTEN},
    {0},
};

static const struct key early_stopping_keys[] = {
    {"patience", KEY_INT64, AT(train.patience), KEY_SETTING | KEY_ZERO_UNSET, RANGE(1, COUNT_MAX)},
    {"metric", KEY_CHOICE, AT(train.stop_metric), KEY_SETTING | KEY_ZERO_UNSET,
     .words = stop_metric_names},
    {0},
};

static const struct key train_keys[] = {
    {"epochs", KEY_INT64, AT(train.epochs), KEY_SETTING | KEY_ZERO_UNSET, RANGE(1, COUNT_MAX)},
    {"steps", KEY_INT64, AT(train.steps), KEY_SETTING | KEY_ZERO_UNSET, RANGE(1, COUNT_MAX)},
    {"batch_size", KEY_INT64, AT(train.batch_size), KEY_SETTING, "32", RANGE(1, INT32_MAX)},
    {"shuffle", KEY_BOOL, AT(train.shuffle), KEY_SETTING, "true"},
    {"drop_last", KEY_BOOL, AT(train.drop_last), KEY_SETTING | KEY_ZERO_UNSET},
    {"seed", KEY_INT64, AT(train.seed), KEY_SETTING, "1", RANGE(0, INFINITY)},
    {"threads", KEY_INT, AT(train.threads), 0, "1", RANGE(1, THREADS_MAX)},
    {"early_stopping", KEY_SECTION, .members = early_stopping_keys},
    {"output", KEY_PATH, AT(train.output), KEY_WRITTEN},
    {"history", KEY_PATH, AT(train.history), KEY_WRITTEN},
    {0},
};

static const struct key state_keys[] = {
    {"dir", KEY_PATH, AT(state.dir), KEY_WRITTEN},
    {"every_steps", KEY_INT64, AT(state.every_steps), RANGE(0, COUNT_MAX), .or_word = "never"},
    {"every_seconds", KEY_SECONDS, AT(state.every_us), 0, "60", RANGE(0.001, SECONDS_MAX),
     .or_word = "never"},
    {"keep", KEY_INT, AT(state.keep), 0, "3", RANGE(2, CONFIG_KEEP_MAX)},
    {0},
};

static const struct key timeout_keys[] = {
    {"connect", KEY_SECONDS, AT(timeouts.connect_us), 0, "300", RANGE(0.001, SECONDS_MAX),
     .or_word = "never"},
    {"worker", KEY_SECONDS, AT(timeouts.worker_us), 0, "30", RANGE(0.001, SECONDS_MAX),
     .or_word = "never"},
    {0},
};

static const struct key security_keys[] = {
    {"key_file", KEY_PATH, AT(security.key_file)},
    {"insecure", KEY_BOOL, AT(security.insecure), KEY_ZERO_UNSET},
    {0},
};

static const struct key metrics_keys[] = {{"listen", KEY_METRICS, AT(metrics)}, {0}};

/* A key comes after those that its condition or its reader looks at, but for train.enabled, which
 * is set first. */
static const struct key root_keys[] = {
    {"job", KEY_TEXT, AT(job)},
    {"cluster", KEY_SECTION, .flags = KEY_REQUIRED, .members = cluster_keys},
    {"sync", KEY_SECTION, .members = sync_keys},
    {"model", KEY_SECTION, .members = model_keys, .only = &with_train},
    {"optimizer", KEY_SECTION, .members = optimizer_keys, .only = &with_train},
    {"data", KEY_SECTION, .flags = KEY_REQUIRED, .members = data_keys, .only = &with_model},
    {"train", KEY_SECTION, .members = train_keys, .only = &with_train},
    {"state", KEY_SECTION, .members = state_keys},
    {"variables", KEY_VARIABLES, AT(variables)},
    {"timeouts", KEY_SECTION, .members = timeout_keys},
    {"shutdown", KEY_SWITCH, AT(never_shut_down), WORDS("when_done", "never")},
    {"security", KEY_SECTION, .members = security_keys},
    {"metrics", KEY_SECTION, .members = metrics_keys},
    {0},
};

_Static_assert(COUNT_OF(data_keys) <= SECTION_KEYS_MAX &&
                   COUNT_OF(optimizer_keys) <= SECTION_KEYS_MAX,
               "the largest sections fit");
_Static_assert(sizeof(enum loss) == sizeof(int), "KEY_CHOICE fields are accessed as int");

const struct key schema_root = {"", KEY_SECTION, .members = root_keys};

const struct key *schema_member(const struct key *section, const char *name)
{
    for (const struct key *key = section->members; key->name; key++)
        if (strcmp(key->name, name) == 0)
            return key;
    return NULL;
}

bool schema_is_list_of_maps(const struct key *key)
{
    return key->type == KEY_LAYERS || key->type == KEY_GROUPS;
}

bool schema_applies(const struct key *key, const struct config *config)
{
    return !key->only || key->only->holds(config);
}

void schema_path(char path[KEY_PATH_MAX], const char *parent, const char *name)
{
    text_copy(path, KEY_PATH_MAX, parent);
    text_append(path, KEY_PATH_MAX, "%s%s", *parent ? "." : "", name);
}
