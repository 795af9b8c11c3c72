#include "daemon/core/lead/requests.h"

#include <inttypes.h>
#include <string.h>

#include "daemon/core/journal_queue.h"
#include "daemon/core/lead/exports.h"
#include "daemon/core/lead/model_stream.h"
#include "daemon/core/lead/row_query.h"
#include "daemon/core/lead/status.h"

struct request {
    enum { REQUEST_WAITING, REQUEST_ANSWERED, REQUEST_STREAMING } stage;
    enum request_op op;
    enum view view;
    int64_t step;         /* OP_SAVE and OP_MODEL: the oldest step that will do. */
    int64_t after;        /* The answer waits until the journal has committed this many changes. */
    struct message reply; /* Owns its text and payload. */
    struct model_stream model;
    struct row_query *query;
};

void requests_forget(struct requests *requests, struct peer *peer)
{
    struct request *request = peer->request;
    if (!request)
        return;
    model_stream_end(&request->model);
    row_query_free(request->query);
    free((void *)request->reply.payload);
    free((void *)request->reply.text);
    free(request);
    peer->request = NULL;
    requests->count--;
}

bool request_is_waiting(const struct peer *peer)
{
    return peer->standing == PEER_CONTROL && peer->request &&
           peer->request->stage == REQUEST_WAITING;
}

/* Takes over `payload`. */
static void answer(struct requests *requests, struct request *request, void *payload, size_t size)
{
    request->stage = REQUEST_ANSWERED;
    request->after = requests->job->node->journal->recorded;
    request->reply.payload = payload;
    request->reply.size = (int64_t)size;
    request->reply.since = requests->variables->serial;
}

static void answer_error(struct requests *requests, struct request *request,
                         const struct error *err)
{
    request->reply.status = err->status;
    request->reply.text = must(strdup(err->text));
    answer(requests, request, NULL, 0);
}

/* Takes over `document`. */
static void answer_json(struct requests *requests, struct request *request, json_t *document)
{
    char *text = must(json_dumps(document, JSON_COMPACT));
    json_decref(document);
    answer(requests, request, text, strlen(text));
}

/* NULL unless `name` is one of the variables that psd itself keeps. */
static json_t *built_in(const struct job *job, const char *name)
{
    if (strcmp(name, "global_step") == 0)
        return json_integer(job_step(job));
    return strcmp(name, "epoch") == 0 ? json_integer(model_epoch(&job->model, job_step(job)))
                                      : NULL;
}

static enum status serve_variable(struct requests *requests, struct peer *peer,
                                  const struct message *message, struct error *err)
{
    struct job *job = requests->job;
    struct request *request = peer->request;
    json_t *own = built_in(job, message->name);
    const json_t *value = own;
    bool is_model = job->model.declaration &&
                    declaration_find(job->model.declaration, message->name) &&
                    !json_object_get(requests->variables->values, message->name);
    enum status status = STATUS_OK;
    request->reply.model = is_model && message->op == OP_GET;
    if (request->reply.model)
        status =
            error_set(err, STATUS_INVALID,
                      "\"%s\" is a model variable, which is fetched with the model", message->name);
    else if (is_model || (own && message->op != OP_GET))
        status = error_set(err, STATUS_INVALID,
                           "\"%s\" belongs to the training, and can only be read", message->name);
    else if (!own)
        status = variables_request(requests->variables, peer->instance, message, &value, err);
    if (status == STATUS_OK) {
        double *elements = ALLOC(double, SHARED_VALUES_MAX);
        request->reply.array = json_is_array(value);
        answer(requests, request, elements, variables_elements(value, elements) * sizeof *elements);
    }
    if (status == STATUS_OK && message->op != OP_GET && !job->node->config->train.enabled)
        node_note_progress(job->node);
    json_decref(own);
    return status;
}

static json_t *list_variables(const struct requests *requests)
{
    const struct declaration *declaration = requests->job->model.declaration;
    json_t *variables = must(json_copy(requests->variables->values)), *model = must(json_object());
    json_object_set_new(variables, "global_step", built_in(requests->job, "global_step"));
    json_object_set_new(variables, "epoch", built_in(requests->job, "epoch"));
    for (size_t i = 0; declaration && i < declaration->name_count; i++) {
        const struct variable *variable = &declaration->variables[i];
        json_t *shape = json_array();
        for (int axis = 0; axis < variable->rank; axis++)
            json_array_append_new(shape, json_integer(variable->shape[axis]));
        json_object_set_new(model, variable->name, shape);
    }
    json_t *tables = model_has_tables(&requests->job->model) ? must(json_object()) : NULL;
    for (size_t i = 0; declaration && i < declaration->table_count; i++)
        json_object_set_new(tables, declaration->tables[i].name,
                            json_integer(declaration->tables[i].width));
    return must(json_pack("{so so so*}", "variables", variables, "model", model, "tables", tables));
}

static enum status serve(struct requests *requests, struct peer *peer,
                         const struct message *message, struct error *err)
{
    struct job *job = requests->job;
    struct request *request = peer->request;
    switch (request->op) {
    case OP_GET:
    case OP_SET:
    case OP_ADD:
        return serve_variable(requests, peer, message, err);
    case OP_STATUS:
        answer_json(requests, request, status_of(requests->admission));
        request->after = 0; /* It promises nothing, and must work while the disk does not. */
        request->reply.since = requests->variables->settled;
        break;
    case OP_LIST:
        answer_json(requests, request, list_variables(requests));
        break;
    case OP_DONE:
        if (message->task < 0 || message->task >= job->members.places)
            return error_set(err, STATUS_REFUSED,
                             "there is no worker %" PRId64 ": the job has %d, numbered from 0",
                             message->task, job->members.places);
        exit_count_done(requests->exit, (int)message->task);
        answer(requests, request, NULL, 0);
        break;
    case OP_STOP:
        job_stop(job);
        break;
    case OP_SAVE:
        if (!is_durable(job->node))
            return error_set(err, STATUS_INVALID,
                             "there is nowhere to save: the cluster file has no state.dir");
        break;
    case OP_ROWS:
        return row_query_new(message, &request->query, err);
    case OP_MODEL:
    case OP_COUNT:
        break;
    }
    return STATUS_OK;
}

enum status requests_take(struct requests *requests, struct peer *peer,
                          const struct message *message, struct error *err)
{
    if (peer->request || (peer->congested && peer->standing == PEER_CONTROL))
        return error_set(err, STATUS_INVALID, "a request before the last answer was read");
    if (peer->standing == PEER_SHARD && message->op != OP_SAVE)
        return error_set(err, STATUS_INVALID, "a shard may only ask for a checkpoint");
    requests->count++;
    peer->watches = message->watch && peer->standing == PEER_CONTROL;
    *(peer->request = ALLOC(struct request, 1)) =
        (struct request){.op = (enum request_op)message->op,
                         .view = message->view == VIEW_BEST ? VIEW_BEST : VIEW_EXACT,
                         .step = MAX_OF(requests->job->slots.step, 0),
                         .model = {requests->job, peer, message->id, .count = message->count,
                                   .wants_rows = message->tables},
                         .reply = {.type = MSG_REPLY, .id = message->id}};
    if (serve(requests, peer, message, err) != STATUS_OK)
        answer_error(requests, peer->request, err);
    return STATUS_OK;
}

static enum status advance_save(struct requests *requests, struct request *request,
                                struct error *err)
{
    struct job *job = requests->job;
    int64_t newest = checkpoints_newest_step(&job->checkpoints);
    if (job->recovery.phase != RECOVERY_DONE)
        request->step = 0; /* A rollback leaves nothing newer than what it restores. */
    if (newest >= request->step ||
        (newest >= 0 && job_is_over(job) && job->outcome.ending != ENDING_FAILED)) {
        answer_json(requests, request, json_pack("{sI}", "step", (json_int_t)newest));
        return STATUS_OK;
    }
    checkpoints_want(&job->checkpoints, request->step);
    if (exports_check(job, err) != STATUS_OK)
        return err->status;
    if (job->checkpoints.spoilt_step == job->slots.step && dealer_is_starved(&job->dealer))
        return error_set(err, STATUS_FAILED,
                         "a step is partly applied and the workers to finish it are missing; the "
                         "newest checkpoint is of step %" PRId64,
                         newest);
    return STATUS_OK;
}

void requests_feed(struct requests *requests, struct peer *peer)
{
    if (peer->request && peer->request->stage == REQUEST_STREAMING &&
        model_stream_feed(&peer->request->model))
        requests_forget(requests, peer);
}

static enum status advance_model(const struct requests *requests, struct request *request,
                                 struct error *err)
{
    request->reply.since = requests->variables->settled;
    enum status status =
        model_stream_begin(&request->model, request->reply, request->view, request->step, err);
    request->stage = request->model.values ? REQUEST_STREAMING : REQUEST_WAITING;
    return status;
}

static enum status advance_rows(struct requests *requests, struct request *request,
                                struct error *err)
{
    struct message *reply = &request->reply;
    enum status status = row_query_advance(request->query, requests->job, reply, err);
    if (reply->payload)
        answer(requests, request, (void *)reply->payload, (size_t)reply->size);
    return status;
}

bool requests_hear_rows(struct requests *requests, const struct message *message)
{
    FOR_EACH_PEER(peer, requests->job->node)
        if (peer->request && peer->request->query && row_query_hear(peer->request->query, message))
            return true;
    return false;
}

static void advance_request(struct requests *requests, struct peer *peer)
{
    struct job *job = requests->job;
    struct request *request = peer->request;
    struct error err;
    enum status status = STATUS_OK;
    if (request->stage == REQUEST_WAITING && request->op == OP_SAVE)
        status = advance_save(requests, request, &err);
    else if (request->stage == REQUEST_WAITING && request->op == OP_MODEL)
        status = advance_model(requests, request, &err);
    else if (request->stage == REQUEST_WAITING && request->op == OP_ROWS)
        status = advance_rows(requests, request, &err);
    else if (request->stage == REQUEST_WAITING && job->state == JOB_RELEASED)
        answer_json(requests, request,
                    json_pack("{ss sI sO*}", "state", status_state(job), "step",
                              (json_int_t)job_step(job), "abandoned_steps",
                              json_object_get(job->outcome.result, "abandoned_steps")));
    if (status != STATUS_OK)
        answer_error(requests, request, &err);
    requests_feed(requests, peer);

    if (!peer->request || request->stage != REQUEST_ANSWERED ||
        job->node->journal->committed < request->after)
        return;
    variables_settle(requests->variables, request->reply.since);
    peer_send(peer, &request->reply);
    requests_forget(requests, peer);
}

bool requests_advance(struct requests *requests)
{
    struct job *job = requests->job;
    int64_t wanted_step = job->checkpoints.wanted_step;
    const struct region *copy = job->gather.region;
    bool was_merging = job->gather.merge;
    for (struct peer *peer = job->node->peers->first; peer && requests->count; peer = peer->next)
        if (peer->request && !peer->closed)
            advance_request(requests, peer);
    return exports_drop_unread(job) || job->gather.region != copy ||
           (was_merging && !job->gather.merge) || job->checkpoints.wanted_step != wanted_step;
}

void requests_say_farewell(const struct requests *requests)
{
    json_t *status = status_of(requests->admission);
    const struct journal_queue *journal = requests->job->node->journal;
    FOR_EACH_PEER(peer, requests->job->node) {
        if (peer->watches)
            peer_send_document(peer, (struct message){.type = MSG_FAREWELL}, status);
        if (peer->request && journal->broken) /* Not an error: the next psd may yet take it. */
            peer_send(peer, &(struct message){.type = MSG_NOTE, .text = journal->failure.text});
    }
    json_decref(status);
}
