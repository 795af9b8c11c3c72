/* The JSON that both roles read and write. */
#ifndef PSD_CORE_DOCUMENTS_H
#define PSD_CORE_DOCUMENTS_H

#include "common/job/layout.h"
#include "common/job/plan.h"
#include "daemon/core/node.h"

/* A declaration, and how its rows are cut into steps. Both are zero while there is none. */
struct model {
    struct declaration *declaration;
    struct plan plan;
};

/* The caller owns *out. */
enum status parse_payload(const struct message *message, json_t **out, struct error *err);
enum status parse_declaration(const struct node *node, json_t *json, struct declaration **out,
                              struct error *err);
enum status parse_declared(const struct node *node, const struct message *message,
                           struct declaration **out, struct error *err);

/* Takes over `declaration`, which may be NULL. */
void model_set(struct model *model, const struct node *node, struct declaration *declaration);
int64_t model_epoch(const struct model *model, int64_t step);
struct range model_range(const struct model *model, const struct node *node, int shard);
static inline bool model_has_tables(const struct model *model)
{
    return model->declaration && model->declaration->table_count > 0;
}
/* What tells a worker of this shard's part. */
struct message model_welcome(const struct model *model, const struct node *node,
                             int64_t generation);

/* JSON has no NaN or infinity; they become null. */
json_t *json_finite(double value);
json_t *json_integer_if(bool known, int64_t value);
/* Adds the counts by verdict to `into`, and returns it. */
json_t *json_verdicts(const int64_t counts[VERDICT_COUNT], json_t *into);
json_t *json_pushes(const int64_t counts[VERDICT_COUNT]);

/* The part of the status that every psd has, and an entry of its "shards". */
json_t *json_status(const struct node *node, const struct model *model, const char *state,
                    int64_t step, json_t *waiting_for, json_t *pushes);
json_t *json_shard(const struct node *node, const struct model *model, int task, bool up,
                   int64_t step);
void json_add_tables(json_t *status, const struct model *model, const struct table_census *census);

#endif
