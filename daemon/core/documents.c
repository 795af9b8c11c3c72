#include "daemon/core/documents.h"

#include <math.h>

#include "daemon/core/peers.h"

#define DOCUMENT_VALUES_MAX (16 * VARIABLES_MAX)

/* A parsed value takes far more memory than its text, so they are counted first. */
static size_t count_values(const char *json, size_t size)
{
    size_t count = 0;
    bool in_string = false;
    for (size_t at = 0; at < size; at++) {
        if (json[at] == '"')
            in_string = !in_string;
        else if (in_string)
            at += json[at] == '\\';
        else
            count += json[at] == ',' || json[at] == '[' || json[at] == '{';
    }
    return count;
}

enum status parse_payload(const struct message *message, json_t **out, struct error *err)
{
    json_error_t problem;
    *out = NULL;
    if (count_values(message->payload, (size_t)message->size) > DOCUMENT_VALUES_MAX)
        return error_set(err, STATUS_INVALID, "the payload of \"%s\" holds more than %d values",
                         message_name(message->type), DOCUMENT_VALUES_MAX);
    *out = json_loadb(message->size ? message->payload : "", (size_t)message->size,
                      JSON_REJECT_DUPLICATES, &problem);
    if (!*out)
        return error_set(err, STATUS_INVALID, "the payload of \"%s\" is not JSON: %s",
                         message_name(message->type), problem.text);
    return STATUS_OK;
}

enum status parse_declaration(const struct node *node, json_t *json, struct declaration **out,
                              struct error *err)
{
    struct declaration *declaration = NULL;
    enum status status = declaration_new(json, &declaration, err);
    if (status == STATUS_OK)
        status = plan_check(node->config, declaration, err);
    if (status == STATUS_OK)
        *out = declaration;
    else
        declaration_free(declaration);
    return status;
}

enum status parse_declared(const struct node *node, const struct message *message,
                           struct declaration **out, struct error *err)
{
    json_t *json;
    enum status status = parse_payload(message, &json, err);
    if (status == STATUS_OK)
        status = parse_declaration(node, json, out, err);
    json_decref(json);
    return status;
}

void model_set(struct model *model, const struct node *node, struct declaration *declaration)
{
    declaration_free(model->declaration);
    *model = (struct model){.declaration = declaration};
    if (!declaration)
        return;
    plan_init(&model->plan, node->config, declaration);
    plan_set_slots(&model->plan, node->config, node->slots);
}

int64_t model_epoch(const struct model *model, int64_t step)
{
    return model->declaration ? step / model->plan.epoch_steps : 0;
}

struct range model_range(const struct model *model, const struct node *node, int shard)
{
    return model->declaration
               ? declaration_range(model->declaration, shard, node->config->cluster.shards)
               : (struct range){0};
}

struct message model_welcome(const struct model *model, const struct node *node, int64_t generation)
{
    struct range range = model_range(model, node, node->options.task);
    return (struct message){.type = MSG_WELCOME,
                            .generation = generation,
                            .first = range.first,
                            .count = range.count,
                            .chunk = range.chunk,
                            .steps = model->plan.steps,
                            .epoch_steps = model->plan.epoch_steps,
                            .slots = node->slots,
                            .sums = model->plan.takes_sums};
}

json_t *json_finite(double value)
{
    return isfinite(value) ? json_real(value) : json_null();
}

json_t *json_integer_if(bool known, int64_t value)
{
    return known ? json_integer(value) : json_null();
}

json_t *json_verdicts(const int64_t counts[VERDICT_COUNT], json_t *into)
{
    for (enum verdict verdict = 0; verdict < VERDICT_COUNT; verdict++)
        json_object_set_new(into, verdict_names[verdict], json_integer(counts[verdict]));
    return into;
}

json_t *json_pushes(const int64_t counts[VERDICT_COUNT])
{
    json_int_t total = counts[VERDICT_APPLIED] + counts[VERDICT_STALE] + counts[VERDICT_DUPLICATE];
    return json_verdicts(counts, json_pack("{sI}", "total", total));
}

json_t *json_status(const struct node *node, const struct model *model, const char *state,
                    int64_t step, json_t *waiting_for, json_t *pushes)
{
    bool planned = model->declaration != NULL;
    return must(json_pack("{ss si ss sI so sI so si so so sI sI}", "job", node->config->job, "task",
                          node->options.task, "state", state, "step", (json_int_t)step, "steps",
                          json_integer_if(planned, model->plan.steps), "epoch",
                          (json_int_t)model_epoch(model, step), "epochs",
                          json_integer_if(planned, planned ? plan_epochs(&model->plan) : 0), "done",
                          node->done_count, "waiting_for", waiting_for, "pushes", pushes,
                          "bytes_received", (json_int_t)node->peers->bytes_received, "bytes_sent",
                          (json_int_t)node->peers->bytes_sent));
}

json_t *json_shard(const struct node *node, const struct model *model, int task, bool up,
                   int64_t step)
{
    return json_pack("{si ss sI sI}", "task", task, "state", up ? "up" : "absent", "step",
                     (json_int_t)MAX_OF(step, 0), "bytes",
                     (json_int_t)model_range(model, node, task).count * (json_int_t)sizeof(float));
}

void json_add_tables(json_t *status, const struct model *model, const struct table_census *census)
{
    json_t *list = json_array();
    for (size_t i = 0; model->declaration && i < model->declaration->table_count; i++) {
        const struct table_spec *table = &model->declaration->tables[i];
        json_array_append_new(list, json_pack("{ss si sI sI}", "name", table->name, "width",
                                              table->width, "rows", (json_int_t)census[i].rows,
                                              "bytes", (json_int_t)census[i].bytes));
    }
    json_object_set_new(status, "tables", list);
}
