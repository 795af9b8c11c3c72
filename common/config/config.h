/* The cluster file, resolved: defaults filled in, overrides and environment applied, every value
 * checked and every path absolute. Nothing here prints or exits, as libpsd is built on it. */
#ifndef PSD_CONFIG_CONFIG_H
#define PSD_CONFIG_CONFIG_H

#include <jansson.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "common/base/error.h"

#define CONFIG_JOB_MAX 128 /* Bytes in a job's name. */
#define CONFIG_SHARDS_MAX 256
#define CONFIG_WORKERS_MAX 4096
#define CONFIG_SLOTS_MAX 4096
#define CONFIG_STALENESS_MAX 4096
#define CONFIG_KEEP_MAX 100
#define CONFIG_GROUPS_MAX 256
#define TABLE_WIDTH_MAX 4096      /* Elements in a row of an embedding table. */
#define TABLE_STEPS_MAX INT32_MAX /* Of a job with tables; also min_count and expire_steps. */
#define SHARED_VARIABLES_MAX 4096
#define SHARED_NAME_MAX 128   /* Bytes. */
#define SHARED_VALUES_MAX 256 /* Elements of one shared variable. */

struct address {
    char host[256]; /* A name or a literal, without brackets. */
    int port;       /* 0 lets the system choose. */
};

enum activation {
    ACTIVATION_LINEAR,
    ACTIVATION_RELU,
    ACTIVATION_TANH,
    ACTIVATION_SIGMOID,
    ACTIVATION_GELU,
};
enum loss { LOSS_MSE, LOSS_CROSS_ENTROPY, LOSS_BINARY_CROSS_ENTROPY, LOSS_MAE, LOSS_HUBER };
enum stop_metric { STOP_ON_LOSS, STOP_ON_ACCURACY, STOP_ON_AUC, STOP_ON_RMSE };
enum optimizer_kind {
    OPTIMIZER_SGD,
    OPTIMIZER_ADAM,
    OPTIMIZER_ADAMW,
    OPTIMIZER_ADAGRAD,
    OPTIMIZER_RMSPROP,
};
enum row_optimizer { ROWS_ADAGRAD, ROWS_ROWWISE_ADAGRAD, ROWS_SGD, ROWS_ADAM };
enum interaction { INTERACTION_NONE, INTERACTION_FM };
enum schedule {
    SCHEDULE_CONSTANT,
    SCHEDULE_COSINE,
    SCHEDULE_STEP,
    SCHEDULE_LINEAR,
    SCHEDULE_ONE_CYCLE,
    SCHEDULE_PLATEAU
};
enum worker_loss { WORKER_LOSS_CONTINUE, WORKER_LOSS_WAIT, WORKER_LOSS_ABORT };
enum missing { MISSING_DEFAULT, MISSING_ERROR, MISSING_DROP, MISSING_MEAN };
enum normalize { NORMALIZE_DEFAULT, NORMALIZE_NONE, NORMALIZE_STANDARD };
enum header_key { HEADER_AUTO, HEADER_TRUE, HEADER_FALSE };
enum date_order { DATE_ORDER_UNKNOWN, DATE_MONTH_FIRST, DATE_DAY_FIRST };

/* The file's spellings, indexed by the enums above and ended by NULL. */
extern const char *const activation_names[];
extern const char *const loss_names[];
extern const char *const optimizer_names[];
extern const char *const row_optimizer_names[];
extern const char *const interaction_names[];
extern const char *const stop_metric_names[];
extern const char *const header_names[];
extern const char *const date_order_names[];

/* Whether the targets are quantities, as opposed to classes. */
static inline bool loss_is_regression(enum loss loss)
{
    return loss == LOSS_MSE || loss == LOSS_MAE || loss == LOSS_HUBER;
}

struct layer_config {
    int units; /* 0 stands for `auto`, on the last layer only. */
    enum activation activation;
    double dropout;
};

struct names {
    char **items;
    size_t count;
};

/* The variables whose names match one of the shell patterns, unless an earlier group has them. */
struct optimizer_group {
    struct names match;
    double learning_rate, weight_decay; /* The optimizer's own unless the group sets them. */
};

/* For the rows of embedding tables. The schedule and the clipping are the dense optimizer's. */
struct row_optimizer_config {
    enum row_optimizer kind;
    double learning_rate, beta1, beta2, initial_accumulator;
    double epsilon; /* 0 for PyTorch's default. */
};

/* Every field holds PyTorch's default for the chosen optimizer unless the file sets it. */
struct optimizer_config {
    enum optimizer_kind kind;
    double learning_rate, momentum, weight_decay, beta1, beta2, alpha, epsilon;
    bool nesterov;
    enum schedule schedule;
    int64_t step_epochs, warmup_steps;
    double gamma;
    double pct_start, div_factor, final_div_factor; /* one_cycle, which peaks at learning_rate. */
    struct {
        double factor, threshold, min_learning_rate;
        int64_t patience, cooldown;
    } plateau;
    double initial_accumulator;
    double clip_norm; /* 0 without clipping. */
    struct optimizer_group *groups;
    size_t group_count;
    struct row_optimizer_config embeddings;
};

struct embeddings_config {
    struct names columns; /* Names, indexes or shell patterns. None without the section. */
    int dim;
    enum interaction interaction;
    double scale;
    int64_t min_count, expire_steps; /* The second is 0 for never. */
};

struct class_weights {
    bool balanced;
    struct names classes; /* Otherwise. A class that is not named weighs 1. */
    double *weights;
};

/* One table (`labels` is NULL), a pair of arrays, or nothing (`features` is NULL). */
struct data_source {
    char *features, *labels; /* "{task}" and patterns are left as written. */
    struct names further;    /* The rest of a list of tables, of which `features` is the first. */
    bool per_task;           /* A path holds "{task}". */
};

/* How tables are written. What is 0 or NULL is found from each file. */
struct format_config {
    char *encoding;  /* A name that iconv knows. */
    char *delimiter; /* For config_delimiter. A space stands for any run of spaces and tabs. */
    enum header_key header;
    int64_t skip_rows;
    enum date_order date_order;
    struct names missing_values; /* None for the usual words. */
};

struct data_config {
    struct data_source train, validation, test;
    double validation_split; /* 0 for none. */
    char *label;             /* A name or an index, as written; NULL for the last column. */
    char *weight;            /* The column of row weights, likewise; NULL for none. */
    struct names ignore, categorical;
    struct format_config format;
    enum missing missing;
    enum normalize normalize;
    char *cache_dir; /* Or NULL. */
};

struct shared_config {
    char *name;
    double *values;
    size_t count;
    bool is_array;
};

struct config {
    char *path; /* The file that was read. */
    char *job;
    struct {
        struct address *ps;
        int shards, workers;
        int max_workers;    /* 0 when not given; see config_max_workers. */
        bool ps_from_flag;  /* Its ports other than 0 then win over address_dir. */
        char *address_dir;  /* Or NULL, like every optional path. */
        bool shared_memory; /* `transport: auto` */
        bool bf16;
    } cluster;
    struct {
        bool async;
        int slots, backup_workers, min_workers;
        bool slots_by_default; /* A stored job then keeps its own. */
        int max_staleness;     /* 0 in sync mode. */
        enum worker_loss on_worker_loss;
        int64_t start_delay_us;
    } sync;
    struct {
        struct layer_config *layers;
        size_t layer_count; /* 0 without a `model` section. */
        enum loss loss;
        struct class_weights class_weight;
        struct embeddings_config embeddings;
        char *init;
    } model;
    struct optimizer_config optimizer;
    struct data_config data;
    struct {
        bool enabled;          /* There is a `train` section. */
        int64_t epochs, steps; /* 0 when not given; at least one is. */
        int64_t batch_size, seed;
        bool shuffle, drop_last;
        int threads;
        int64_t patience; /* 0 without early stopping. */
        enum stop_metric stop_metric;
        char *output, *history;
    } train;
    struct {
        char *dir;
        int64_t every_steps; /* 0 for never. */
        int64_t every_us;    /* Or NEVER. */
        int keep;
    } state;
    struct shared_config *variables;
    size_t variable_count;
    struct {
        int64_t connect_us, worker_us; /* Or NEVER. */
    } timeouts;
    bool never_shut_down;
    struct {
        char *key_file;
        bool insecure;
    } security;
    struct address *metrics; /* One a shard, or NULL. */
};

/* Where a configuration comes from. Every member may be NULL or 0. */
struct config_source {
    const char *path;             /* -c; else PSD_CONFIG */
    const char *const *overrides; /* --set */
    size_t override_count;
    const char *ps;      /* --ps */
    const char *run_dir; /* --run-dir */
};

/* On success the caller owns *out. */
enum status config_load(const struct config_source *source, struct config **out, struct error *err);
void config_free(struct config *config);

enum role { ROLE_WORKER, ROLE_SHARD, ROLE_CONTROL };

#define TASK_UNSET (-1)
#define TASK_AUTO (-2)      /* An extra worker, whose index the lead chooses. */
#define TASK_EVALUATOR (-3) /* TF_CONFIG names an evaluator, which has nothing to do. */

/* The workers from cluster.workers up to this many are extras, for which nobody waits. */
static inline int config_max_workers(const struct config *config)
{
    return config->cluster.max_workers ? config->cluster.max_workers : config->cluster.workers;
}

static inline bool config_is_extra(const struct config *config, int task)
{
    return task == TASK_AUTO || task >= config->cluster.workers;
}

/* Finds this process's index: `given` unless that is TASK_UNSET, else PSD_TASK, TF_CONFIG, Open
 * MPI's or Slurm's rank, else 0. *origin names the source, or is NULL for `given` and the default.
 * An index out of range is STATUS_REFUSED. */
enum status config_task(const struct config *config, enum role role, int given, int *task,
                        const char **origin, struct error *err);

/* The settings on which a job's processes must agree, as a new flat object that maps each key as
 * the file spells it to a string: {"train.batch_size": "256", ...}. A key that does not apply or
 * is not set is absent. Paths are never among them. Checkpoints store this object, so spellings
 * are a stored format, and a key that is added must be absent at its default. Returns NULL when out
 * of memory. */
json_t *config_settings(const struct config *config);
/* The same as a hello spells them: the first release's psd wants data.missing said. */
json_t *config_hello_settings(const struct config *config);

/* A peer's settings against ours, for the keys that the peer sends or, with `whole`, for all.
 * A difference is STATUS_REFUSED and names the first differing key and both values. */
enum status settings_match_peer(const json_t *ours, const json_t *theirs, bool whole,
                                struct error *err);

/* Stored settings against ours. The numbers of shards and workers may differ; so may train.epochs
 * and train.steps except under a schedule that spans them, and optimizer.* with `allow_changes`.
 * Any other difference is STATUS_REFUSED and names the key, both values and the ways out. */
enum status settings_match_state(const json_t *ours, const json_t *stored, bool allow_changes,
                                 struct error *err);

/* The byte that a value of data.delimiter stands for, or 0 if it can be none. */
char config_delimiter(const char *text);

/* Reads HOST:PORT or [V6]:PORT, forgiving spaces round the colon. */
enum status address_parse(const char *text, struct address *out, struct error *err);

#define ADDRESS_TEXT_MAX 272
void address_format(const struct address *address, char text[ADDRESS_TEXT_MAX]);

#endif
