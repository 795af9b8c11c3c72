/* libpsd: train any model through a psd cluster, and share variables with its other clients.
 *
 *     psd_open, psd_declare, then psd_next and psd_push until the slot is PSD_END, then psd_done
 *
 * Redialling, resending and rollback happen inside these calls. The library never exits, prints or
 * changes signal handling. Use a handle from one thread at a time, and not across fork(): a child
 * has none of its connections. See libpsd(3). */
#ifndef PSD_H
#define PSD_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define PSD_API __attribute__((visibility("default")))

/* Up to PSD_REFUSED, these are the exit statuses of psd's programs. */
typedef enum psd_status {
    PSD_OK = 0,
    PSD_FAILED = 1,      /* The job failed, or memory ran out. */
    PSD_INVALID = 2,     /* A bad argument or cluster file, or a call out of order. */
    PSD_TIMEOUT = 3,     /* A deadline passed. */
    PSD_REFUSED = 4,     /* Wrong job, key, settings, version or task index. */
    PSD_INTERRUPTED = 5, /* `interrupted` said so. A waiting call may be made again. */
} psd_status;

typedef struct psd psd;

/* For `task`: an extra worker, which takes any free index past psd_workers. */
#define PSD_TASK_AUTO (-2)

/* Start from PSD_OPTIONS_INIT and PSD_MODEL_INIT: `size` lets these structures grow at the end,
 * so a program keeps working with a newer library. */
typedef struct psd_options {
    size_t size;
    const char *config;           /* The cluster file; NULL for $PSD_CONFIG. */
    const char *const *overrides; /* As --set takes them, ended by NULL; or NULL. */
    const char *ps;               /* As --ps, or NULL. */
    const char *run_dir;          /* As --run-dir, or NULL. */
    int task;                     /* This worker's index; -1 takes it from the environment. */
    /* Gets a line about waits and recoveries, with a syslog priority. Optional. */
    void (*log)(void *context, int priority, const char *line);
    /* Asked ten times a second in every wait; non-zero ends the wait. Optional. */
    int (*interrupted)(void *context);
    void *context; /* Both are called only on the caller's thread, from inside a call. */
} psd_options;
#define PSD_OPTIONS_INIT                                                  \
    {                                                                     \
        sizeof(psd_options), NULL, NULL, NULL, NULL, -1, NULL, NULL, NULL \
    }

/* Reads the cluster file and dials nothing. *out is set even on failure, for psd_error, and must
 * be closed; it is NULL only when memory ran out. */
PSD_API psd_status psd_open(const psd_options *options, psd **out);

/* Leaves the job without counting as done. Accepts NULL. */
PSD_API void psd_close(psd *handle);

/* The last failure, in a sentence. Accepts NULL. */
PSD_API const char *psd_error(const psd *handle);

PSD_API const char *psd_version(void);
/* -1 if the environment names none that is valid, and PSD_TASK_AUTO until psd has chosen one. */
PSD_API int psd_task(const psd *handle);
PSD_API int psd_workers(const psd *handle); /* Without the extra ones. */

/* ---- Training ---- */

/* Starts claiming the task index in the background, with heartbeats, and returns at once. Call it
 * before a long data load; otherwise psd_exchange and psd_declare do. */
PSD_API psd_status psd_join(psd *handle);

typedef struct psd_bytes {
    const void *data;
    size_t size;
} psd_bytes;

/* For data that is split among the workers: offers up to 8 MiB and waits for every worker's offer.
 * (*offers)[i] is worker i's, valid until psd_close. At most once, before psd_declare. If the job
 * is already over, *offers is NULL: skip psd_declare, and psd_next gives PSD_END. */
PSD_API psd_status psd_exchange(psd *handle, const void *data, size_t size,
                                const psd_bytes **offers);

typedef struct psd_variable {
    const char *name;
    int rank; /* Up to 8. */
    const int64_t *shape;
} psd_variable;

typedef struct psd_rows {
    int64_t count;        /* Rows that every worker has; 0 if there is no such set. Or... */
    const int64_t *parts; /* ...if not NULL, how many rows each worker has to itself. */
} psd_rows;

typedef enum psd_metric { PSD_NO_METRIC, PSD_ACCURACY, PSD_RMSE } psd_metric;

#define PSD_MEANS_MAX 8

#define PSD_TABLES_MAX 256
#define PSD_TABLE_WIDTH_MAX 4096

/* An embedding table: rows of float32 under any 64-bit keys, which psd makes as they are used. */
typedef struct psd_table {
    size_t size;
    const char *name; /* The model file has NAME.keys and NAME.weight. */
    int width;
    float scale;          /* A new row's values are uniform within this. */
    int64_t min_count;    /* A key gets its row in this many'th step that pushes it. */
    int64_t expire_steps; /* A row that so many steps in turn do not push is gone; 0 for never. */
    /* Optional: the rows to start from, by ascending key. They are not copied, so they must stay
     * as they are until psd_close. They may lie in a mapped file, at any alignment. */
    const void *keys;   /* int64_t[count] */
    const void *values; /* float[count][width] */
    size_t count;
} psd_table;
#define PSD_TABLE_INIT                                                         \
    {                                                                          \
        .size = sizeof(psd_table), .width = 16, .scale = 0.01f, .min_count = 1 \
    }

/* Every worker must declare the same, but for `build`. */
typedef struct psd_model {
    size_t size;
    const psd_variable *variables;
    size_t variable_count;
    const float *values; /* The first values: the variables end to end, each row-major. */
    psd_rows train, validation, test;
    psd_metric metric;
    const char *data_digest;     /* Optional: any text that identifies the data's content. */
    const char *const *metadata; /* Optional, for the model file: key, text, key, text, NULL. */
    const char *build; /* Optional: what else decides the bits; psd warns if workers differ. */
    /* How many variables, after the trained ones, bypass the optimizer: a step just subtracts their
     * mean "gradient". Push old minus new for a running statistic. */
    size_t untrained_count;
    /* Optional, for psd_report: up to PSD_MEANS_MAX names of 1 to 24 of a-z, 0-9 and _, then NULL.
     */
    const char *const *mean_names;
    /* How many variables, after even the untrained ones, never change. psd takes their values once,
     * for the model file. Slots leave them out, so keep your own copy. */
    size_t frozen_count;
    /* Optional, for tied weights: a further name, the variable's name, and so on, then NULL. */
    const char *const *aliases;
    const psd_table *tables; /* Optional. With some, there need be no variables. */
    size_t table_count;
} psd_model;
#define PSD_MODEL_INIT            \
    {                             \
        .size = sizeof(psd_model) \
    }

/* Copies what it needs, and waits until psd has accepted the model. After PSD_REFUSED, another
 * model may be declared. */
PSD_API psd_status psd_declare(psd *handle, const psd_model *model);

typedef enum psd_work { PSD_TRAIN, PSD_VALIDATE, PSD_TEST, PSD_END } psd_work;

/* A piece of work. The library owns it and its arrays, which last until psd_push. */
typedef struct psd_slot {
    psd_work work;
    int64_t step, epoch; /* From 0. After a rollback they go back. */
    int index;
    uint64_t seed;       /* A function of train.seed, the step and the index: seed dropout here. */
    const int64_t *rows; /* Row numbers in the set, or in this worker's part of it. */
    size_t row_count;
    const float *values; /* All but the frozen ones. Read-only; the address changes. */
    float *gradient;     /* PSD_TRAIN: set every element to the mean gradient over the rows. */
    size_t value_count;
} psd_slot;

/* Waits for a slot. Each but PSD_END must be answered by psd_push. When the job has ended well the
 * work is PSD_END; when it has failed, the job's status comes back. */
PSD_API psd_status psd_next(psd *handle, const psd_slot **slot);

/* For bindings, whose arrays may outlive a slot: keeps the held slot's `values` or `gradient`
 * addressable, though no longer meaningful, past psd_push and psd_close. NULL when out of memory.
 * Any thread may unpin. */
typedef struct psd_pin psd_pin;
PSD_API psd_pin *psd_pin_array(const float *array);
PSD_API void psd_unpin(psd_pin *pin);

/* Optional: says that the gradient is final from element `offset` to its end, so that this part
 * travels while the rest is computed. */
PSD_API psd_status psd_push_from(psd *handle, size_t offset);

/* Copies the rows of `count` keys, which may repeat, from the table of that index, as they are at
 * the held slot's step. A key without a row reads as zeros, or in training as its first values if
 * this step would give it one. If the slot is no longer needed, they read as anything. */
PSD_API psd_status psd_lookup(psd *handle, size_t table, const int64_t *keys, size_t count,
                              float *rows);

/* Optional: asks for rows without waiting, for the held slot or else for the one that psd_forecast
 * has just given. The table's next psd_lookup then finds them here, if it has the same keys. */
PSD_API psd_status psd_prefetch(psd *handle, size_t table, const int64_t *keys, size_t count);

/* In a training slot, before psd_push: adds a row of `gradients` to each key's gradient, which is
 * that of the slot's mean loss. Only keys that are pushed count as used, or change. */
PSD_API psd_status psd_push_rows(psd *handle, size_t table, const int64_t *keys, size_t count,
                                 const float *gradients);

/* Takes back all that psd_push_rows has been given for the held slot, so that it can start again.
 */
PSD_API psd_status psd_clear_rows(psd *handle);

/* Both are optional, for a slot of an evaluation, before psd_push; they copy what they need.
 * psd_report takes the mean over the slot's rows for each of the model's `mean_names`. psd_rank
 * gives the area under the ROC curve, from each row's score and whether it is of the positive
 * class. */
PSD_API psd_status psd_report(psd *handle, const double *means, size_t count);
PSD_API psd_status psd_rank(psd *handle, const float *scores, const uint8_t *positive,
                            size_t count);

/* Hands the slot in, without waiting. `loss` is the mean over its rows. So is `metric`, which only
 * evaluation uses: the share of right answers for PSD_ACCURACY, the squared error for PSD_RMSE. */
PSD_API psd_status psd_push(psd *handle, double loss, double metric);

/* After psd_push: the training slot that is likely to come next, or NULL, so that its rows can be
 * gathered meanwhile. It has no values or gradient, and lasts until psd_next. */
PSD_API const psd_slot *psd_forecast(psd *handle);

/* The training slot of any step and index, so that rows can be loaded far ahead. It has no values
 * or gradient, and lasts until the next psd_preview. NULL if this worker cannot be given such a
 * slot, and in async mode, where no worker's steps can be foreseen. Once a worker has had a
 * preview, psd is slower to move slots to it or from it. */
PSD_API const psd_slot *psd_preview(psd *handle, int64_t step, int index);

/* After psd_declare: the rows in the job's smallest training slot. 0 if that is not known. */
PSD_API int64_t psd_fewest_rows(psd *handle);

typedef struct psd_progress {
    int64_t step, steps;   /* Completed, and in the whole job. */
    int64_t epoch, epochs; /* Likewise. */
    double loss;           /* The mean over the epoch so far; NaN before the first step. */
    double validation_loss, validation_metric; /* The latest, or NaN. */
    int64_t applied, stale, duplicate;         /* What the lead made of this worker's pushes. */
} psd_progress;

/* The job as last heard of. The library owns the result, which lasts until the next call. */
PSD_API const psd_progress *psd_get_progress(psd *handle);

/* The job's result as one line of JSON, or NULL while psd has given none. */
PSD_API const char *psd_result(psd *handle);

/* Fetches the model in float32, as train.output would hold it if the job ended now. With a
 * slot's value_count for `count`, the frozen variables are left out. */
PSD_API psd_status psd_values(psd *handle, float *values, size_t count);

/* Counts this worker as done; psd exits when all are. Call it when psd_next has given PSD_END or
 * the job's failure, or with no training at all. For an extra worker it does nothing. */
PSD_API psd_status psd_done(psd *handle);

/* ---- Shared variables ---- */

#define PSD_SHARED_MAX 256

typedef struct psd_shared {
    size_t count; /* 1 for a scalar. */
    int is_array;
    double values[PSD_SHARED_MAX];
} psd_shared;

/* Each is atomic and is applied once, however often it has to be resent. psd_set creates the
 * variable if need be. psd_add takes a scalar or an array of the variable's length; `result` may
 * be NULL. After PSD_TIMEOUT or PSD_INTERRUPTED a write's outcome is unknown. */
PSD_API psd_status psd_get(psd *handle, const char *name, psd_shared *result);
PSD_API psd_status psd_set(psd *handle, const char *name, const psd_shared *value);
PSD_API psd_status psd_add(psd *handle, const char *name, const psd_shared *amount,
                           psd_shared *result);

#ifdef __cplusplus
}
#endif

#endif
