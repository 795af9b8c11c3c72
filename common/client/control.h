/* A blocking connection to the lead for requests: shared variables, status, done and the like. It
 * dials on first use, and redials and resends until the call's deadline. */
#ifndef PSD_CLIENT_CONTROL_H
#define PSD_CLIENT_CONTROL_H

#include "common/client/psd.h"
#include "common/config/config.h"
#include "common/job/declaration.h"
#include "common/transport/key.h"
#include "common/wire/message.h"

struct control;

/* Borrows the configuration and the key; copies the callbacks. NULL when out of memory. */
struct control *control_new(const struct config *config, const struct key *key,
                            const psd_options *callbacks);
void control_free(struct control *control);

/* OP_GET, OP_SET or OP_ADD; `operand` is NULL for OP_GET. Getting a model variable is
 * STATUS_INVALID with *is_model set: control_model fetches those. */
enum status control_variable(struct control *control, enum request_op op, const char *name,
                             const psd_shared *operand, psd_shared *result, bool *is_model,
                             struct error *err);

/* OP_STATUS, OP_LIST, OP_SAVE or OP_STOP. The caller owns *answer. */
enum status control_command(struct control *control, enum request_op op, json_t **answer,
                            struct error *err);

/* Asks for the status after a pause. If psd exits meanwhile, that is its last one, and *is_last is
 * set. The caller owns *status. */
enum status control_watch(struct control *control, int64_t pause_us, json_t **status, bool *is_last,
                          struct error *err);

/* Gives up after `timeout_us`. */
enum status control_done(struct control *control, int task, int64_t timeout_us, struct error *err);

struct model_copy {
    struct declaration *declaration;
    float *values;
    int64_t step;
    int64_t count; /* Of the values. */
};

/* Fetches the model's variables as they stood between two steps: VIEW_EXACT for the latest values,
 * VIEW_BEST for what train.output would hold. A `count` that leaves out just the frozen variables
 * spares those; any other is ignored. */
enum status control_model(struct control *control, enum view view, int64_t count,
                          struct model_copy *out, struct error *err);
void model_copy_fini(struct model_copy *copy);

/* Takes the rows of a model's embedding tables, if it has any: table by table, by ascending key and
 * at any alignment. `begin` comes first, and again whenever everything must start over. */
struct row_sink {
    void *context;
    enum status (*begin)(void *context, const struct declaration *declaration,
                         const struct table_summary *summaries, struct error *err);
    enum status (*add)(void *context, size_t table, const void *keys, const void *values,
                       size_t count, struct error *err);
};

/* Fetches all that train.output would hold. Training waits while the rows pass. */
enum status control_export(struct control *control, const struct row_sink *sink,
                           struct model_copy *out, struct error *err);

#define CONTROL_ROWS_MAX 256

struct row_query {
    const char *table;
    int width;
    size_t count;
    int64_t keys[CONTROL_ROWS_MAX];
    /* The answer. */
    bool is_found[CONTROL_ROWS_MAX];
    float *values; /* The caller's room for a row a key. */
    int64_t step;
};

/* Fetches the latest rows of some keys. */
enum status control_rows(struct control *control, struct row_query *query, struct error *err);

#endif
