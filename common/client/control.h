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

/* Fetches the whole model as it stood between two steps: VIEW_EXACT for the latest values,
 * VIEW_BEST for what train.output would hold. A `count` that leaves out just the frozen variables
 * spares those; any other is ignored. */
enum status control_model(struct control *control, enum view view, int64_t count,
                          struct model_copy *out, struct error *err);
void model_copy_fini(struct model_copy *copy);

#endif
