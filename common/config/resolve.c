/* What no key can settle alone: defaults that depend on other keys, and the rules between keys. */
#include <ctype.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "common/base/util.h"
#include "common/config/reader.h"
#include "common/config/scalar.h"

/* Blames the key at `path`, or else the section that lacks it. */
#define refuse(reader, path, ...) \
    origin_error(node_nearest((reader)->root, path)->origin, (reader)->err, __VA_ARGS__)

static bool is_given(const struct reader *reader, const char *path)
{
    return node_find(reader->root, path);
}

static enum status resolve_job(struct reader *reader)
{
    struct config *config = reader->config;
    if (!config->job) {
        const char *name = strrchr(config->path, '/') + 1, *dot = strrchr(name, '.');
        config->job = strndup(name, dot && dot != name ? (size_t)(dot - name) : strlen(name));
        if (!config->job)
            return error_no_memory(reader->err);
    }
    if (strlen(config->job) > CONFIG_JOB_MAX || !scalar_is_printable(config->job))
        return refuse(reader, "job", "set job to a name of at most %d bytes of printable UTF-8",
                      CONFIG_JOB_MAX);
    return STATUS_OK;
}

static enum status resolve_addresses(struct reader *reader)
{
    struct config *config = reader->config;
    if (config->security.key_file && config->security.insecure)
        return refuse(reader, "security.insecure",
                      "security has both key_file and insecure: true; keep one");
    for (int i = 0; i < config->cluster.shards; i++) {
        if (config->cluster.ps[i].port != 0 || config->cluster.address_dir || !reader->run_dir)
            continue;
        if (!(config->cluster.address_dir = strdup(reader->run_dir)))
            return error_no_memory(reader->err);
    }
    return STATUS_OK;
}

static enum status resolve_replicas(struct reader *reader)
{
    static const char *const path = "sync.replicas_to_aggregate";

    struct config *config = reader->config;
    const struct node *node = node_find(reader->root, path);
    int64_t replicas;
    if (!node || !scalar_whole(node->text, &replicas))
        return STATUS_OK;
    if (is_given(reader, "sync.slots") || is_given(reader, "sync.backup_workers"))
        return refuse(reader, path, "%s sets both slots and backup_workers; give it or them", path);
    if (config->sync.async)
        return refuse(reader, path, "%s applies only with sync.mode sync; remove it", path);
    config->sync.slots = MAX_OF((int)replicas, config->cluster.workers);
    config->sync.backup_workers = config->sync.slots - (int)replicas;
    return STATUS_OK;
}

static enum status resolve_sync(struct reader *reader)
{
    struct config *config = reader->config;
    int workers = config->cluster.workers, backups = config->sync.backup_workers;
    if ((config->sync.slots_by_default = !config->sync.slots))
        config->sync.slots = workers;
    if (!config->sync.min_workers)
        config->sync.min_workers = workers;
    if (config->sync.async && !is_given(reader, "sync.max_staleness"))
        config->sync.max_staleness = workers;

    if (config->sync.min_workers > workers)
        return refuse(reader, "sync.min_workers",
                      "sync.min_workers is %d; expected at most cluster.worker, which is %d",
                      config->sync.min_workers, workers);
    if (backups > 0 && config->sync.async)
        return refuse(reader, "sync.backup_workers",
                      "sync.backup_workers applies only with sync.mode sync; remove it");
    if (backups >= config->sync.slots)
        return refuse(reader, "sync.backup_workers",
                      "sync.backup_workers is %d; expected less than sync.slots, which is %d",
                      backups, config->sync.slots);
    return STATUS_OK;
}

static enum status check_extra_workers(struct reader *reader)
{
    static const char *const path = "cluster.max_workers";

    const struct config *config = reader->config;
    int workers = config->cluster.workers, most = config_max_workers(config);
    if (most < workers)
        return refuse(reader, path, "%s is %d; expected at least cluster.worker, which is %d", path,
                      most, workers);
    if (most > workers && (config->sync.async || config->sync.backup_workers))
        return refuse(reader, path, "%s needs sync.mode sync without backup workers", path);
    return STATUS_OK;
}

/* The schema's presets are Adam's. */
static enum status resolve_optimizer(struct reader *reader)
{
    struct optimizer_config *optimizer = &reader->config->optimizer;
    enum optimizer_kind kind = optimizer->kind;
    if ((kind == OPTIMIZER_ADAGRAD || kind == OPTIMIZER_RMSPROP) &&
        !is_given(reader, "optimizer.learning_rate"))
        optimizer->learning_rate = 0.01;
    if (kind == OPTIMIZER_ADAGRAD && !is_given(reader, "optimizer.epsilon"))
        optimizer->epsilon = 1e-10;
    if (kind == OPTIMIZER_ADAMW && !is_given(reader, "optimizer.weight_decay"))
        optimizer->weight_decay = 0.01;
    if (optimizer->nesterov && optimizer->momentum == 0)
        return refuse(reader, "optimizer.nesterov",
                      "optimizer.nesterov needs a momentum above 0, such as 0.9");
    if (optimizer->schedule == SCHEDULE_ONE_CYCLE && optimizer->warmup_steps)
        return refuse(reader, "optimizer.warmup_steps",
                      "one_cycle warms up by itself; set optimizer.pct_start in place of "
                      "optimizer.warmup_steps");
    for (size_t i = 0; i < optimizer->group_count; i++) {
        struct optimizer_group *group = &optimizer->groups[i];
        group->learning_rate =
            isnan(group->learning_rate) ? optimizer->learning_rate : group->learning_rate;
        group->weight_decay =
            isnan(group->weight_decay) ? optimizer->weight_decay : group->weight_decay;
    }
    return STATUS_OK;
}

char config_delimiter(const char *text)
{
    int word = scalar_word(text, (const char *[]){"space", "tab", "\\t", NULL});
    if (word >= 0)
        return word == 0 ? ' ' : '\t';
    bool is_mark = *text && !text[1] && !isalnum((unsigned char)*text) && !strchr("\"\r\n", *text);
    return (char)(is_mark ? *text : 0);
}

static enum status check_plain_sync(struct reader *reader)
{
    const struct config *config = reader->config;
    const struct optimizer_config *optimizer = &config->optimizer;
    const char *path = optimizer->clip_norm > 0                   ? "optimizer.clip_norm"
                       : optimizer->group_count                   ? "optimizer.groups"
                       : optimizer->initial_accumulator > 0       ? "optimizer.initial_accumulator"
                       : optimizer->schedule > SCHEDULE_STEP      ? "optimizer.schedule"
                       : config->train.drop_last                  ? "train.drop_last"
                       : config->model.embeddings.columns.count   ? "model.embeddings"
                       : is_given(reader, "optimizer.embeddings") ? "optimizer.embeddings"
                                                                  : NULL;
    if (!path || !(config->sync.async || config->sync.backup_workers))
        return STATUS_OK;
    bool is_schedule = strcmp(path, "optimizer.schedule") == 0;
    return refuse(reader, path, "%s%s needs sync.mode sync without backup workers", path,
                  is_schedule ? " other than constant, cosine or step" : "");
}

static enum status resolve_format(struct reader *reader)
{
    struct format_config *format = &reader->config->data.format;
    const char *delimiter = format->delimiter;
    if (delimiter && !config_delimiter(delimiter))
        return refuse(reader, "data.delimiter",
                      "data.delimiter is \"%.20s\"; expected one mark in quotes, such as \";\", or "
                      "tab, or space",
                      delimiter);

    /* An empty cell is always a gap, so this says that nothing else is. */
    struct names *gaps = &format->missing_values;
    if (gaps->count == 0 && is_given(reader, "data.missing_values")) {
        if (!(gaps->items = calloc(1, sizeof *gaps->items)) ||
            !(gaps->items[gaps->count++] = strdup("")))
            return error_no_memory(reader->err);
    }
    return STATUS_OK;
}

static enum status check_stop_metric(struct reader *reader)
{
    static const char *const path = "train.early_stopping.metric";

    const struct config *config = reader->config;
    enum stop_metric metric = config->train.stop_metric;
    bool regression = loss_is_regression(config->model.loss);
    if (is_given(reader, path) && !config->train.patience)
        return refuse(reader, path, "%s needs train.early_stopping.patience; add it, such as 5",
                      path);
    if (metric != STOP_ON_LOSS && config->model.layer_count &&
        regression != (metric == STOP_ON_RMSE))
        return refuse(reader, path, "%s is %s, which a model with loss %s does not have; use %s",
                      path, stop_metric_names[metric], loss_names[config->model.loss],
                      regression ? "loss or rmse" : "loss, accuracy or auc");
    return STATUS_OK;
}

static enum status check_training(struct reader *reader)
{
    const struct config *config = reader->config;
    const struct data_config *data = &config->data;
    size_t layers = config->model.layer_count;
    if (config->train.enabled && !config->train.epochs && !config->train.steps)
        return refuse(reader, "train", "train has no end; add epochs or steps");
    if (layers && config->model.loss == LOSS_CROSS_ENTROPY &&
        config->model.layers[layers - 1].units == 1)
        return refuse(reader, "model.loss",
                      "cross_entropy needs a unit for each class, but the last layer has one; "
                      "use units: auto, or binary_cross_entropy");
    if (!config->model.embeddings.columns.count && is_given(reader, "model.embeddings.columns"))
        return refuse(
            reader, "model.embeddings.columns",
            "model.embeddings.columns is empty; name a column, or remove model.embeddings");
    if (layers && !config->model.embeddings.columns.count &&
        is_given(reader, "optimizer.embeddings"))
        return refuse(
            reader, "optimizer.embeddings",
            "optimizer.embeddings applies only with model.embeddings; add that, or remove it");
    if (data->validation.features && data->validation_split > 0)
        return refuse(reader, "data.validation_split",
                      "data has both validation and validation_split; keep one");
    const char *judge = config->train.patience                           ? "train.early_stopping"
                        : config->optimizer.schedule == SCHEDULE_PLATEAU ? "optimizer.schedule"
                                                                         : NULL;
    if (judge && data->train.features && !data->validation.features && data->validation_split == 0)
        return refuse(
            reader, judge,
            "%s%s needs validation data; add data.validation_split: 0.1 or data.validation", judge,
            config->train.patience ? "" : " plateau");
    return STATUS_OK;
}

/* With {task}, slot i is worker i's, and no other worker can stand in for it. */
static enum status check_parts(struct reader *reader)
{
    const struct config *config = reader->config;
    const char *path = config->data.train.per_task        ? "data.train"
                       : config->data.validation.per_task ? "data.validation"
                       : config->data.test.per_task       ? "data.test"
                                                          : NULL;
    if (!path)
        return STATUS_OK;
    if (config->sync.async)
        return refuse(reader, path, "{task} in %s needs sync.mode sync", path);
    if (config->sync.backup_workers)
        return refuse(reader, path, "{task} in %s needs sync.backup_workers 0", path);
    if (config_max_workers(config) > config->cluster.workers)
        return refuse(reader, path,
                      "{task} in %s leaves no rows for extra workers; remove cluster.max_workers",
                      path);
    if (config->sync.slots != config->cluster.workers)
        return refuse(reader, path, "{task} in %s needs one slot a worker; set sync.slots to %d",
                      path, config->cluster.workers);
    return STATUS_OK;
}

static bool is_same_path(const char *a, const char *b)
{
    return a && b && strcmp(a, b) == 0;
}

static enum status check_input(struct reader *reader, const char *input)
{
    const struct config *config = reader->config;
    const char *path = is_same_path(input, config->train.output)    ? "train.output"
                       : is_same_path(input, config->train.history) ? "train.history"
                                                                    : NULL;
    if (!path)
        return STATUS_OK;
    return refuse(reader, path, "%s would overwrite the input %s; choose another name", path,
                  input);
}

static enum status check_outputs(struct reader *reader)
{
    const struct config *config = reader->config;
    const struct data_config *data = &config->data;
    const char *const inputs[] = {
        config->path,        config->security.key_file, data->train.features,
        data->train.labels,  data->validation.features, data->validation.labels,
        data->test.features, data->test.labels,
    };
    const struct names *const lists[] = {&data->train.further, &data->validation.further,
                                         &data->test.further};
    for (size_t i = 0; i < COUNT_OF(inputs); i++)
        if (check_input(reader, inputs[i]))
            return STATUS_INVALID;
    for (size_t i = 0; i < COUNT_OF(lists); i++)
        for (size_t j = 0; j < lists[i]->count; j++)
            if (check_input(reader, lists[i]->items[j]))
                return STATUS_INVALID;
    if (is_same_path(config->train.output, config->train.history))
        return refuse(reader, "train.history",
                      "train.history would overwrite train.output; choose another name");
    return STATUS_OK;
}

enum status reader_resolve(struct reader *reader)
{
    static enum status (*const steps[])(struct reader *) = {
        resolve_job,       resolve_addresses, resolve_replicas, resolve_sync,
        resolve_optimizer, check_plain_sync,  resolve_format,   check_stop_metric,
        check_training,    check_parts,       check_outputs,    check_extra_workers,
    };
    enum status status = STATUS_OK;
    for (size_t i = 0; i < COUNT_OF(steps) && status == STATUS_OK; i++)
        status = steps[i](reader);
    return status;
}
