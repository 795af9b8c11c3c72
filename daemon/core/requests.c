/* Control requests. No answer leaves before the journal has committed everything that it could
 * reflect, so a client never sees what a crash would take back. */
#include <inttypes.h>
#include <string.h>

#include "daemon/core/parts.h"

/* A client that takes longer than this over a chunk of the model is holding others up. */
#define STREAM_STALL_US (10 * SECOND)

void request_drop(struct server *server, struct peer *peer)
{
    if (peer->request.stage != REQUEST_NONE)
        server->lead->waiting_requests--;
    free(peer->request.payload);
    free(peer->request.text);
    peer->request = (struct request){0};
}

const struct request *requests_find(const struct server *server, enum request_op op,
                                    enum request_stage stage)
{
    for (const struct peer *peer = server->peers; peer && server->lead->waiting_requests;
         peer = peer->next)
        if (peer->request.stage == stage && peer->request.op == op)
            return &peer->request;
    return NULL;
}

/* Takes over `payload`. */
static void answer(struct server *server, struct request *request, void *payload, size_t size)
{
    request->stage = REQUEST_ANSWERED;
    request->after = server->ledger.recorded;
    request->payload = payload;
    request->reply.size = (int64_t)size;
    request->reply.since = server->lead->shared.serial;
}

static void answer_error(struct server *server, struct request *request, const struct error *err)
{
    request->reply.status = err->status;
    request->text = must(strdup(err->text));
    answer(server, request, NULL, 0);
}

/* Takes over `document`. */
static void answer_json(struct server *server, struct request *request, json_t *document)
{
    char *text = must(json_dumps(document, JSON_COMPACT));
    json_decref(document);
    answer(server, request, text, strlen(text));
}

/* NULL unless `name` is one of the variables that psd itself keeps. */
static json_t *built_in(const struct server *server, const char *name)
{
    int64_t step = steps_known(server),
            epoch = server->declaration ? step / server->plan.epoch_steps : 0;
    if (strcmp(name, "global_step") == 0)
        return json_integer(step);
    return strcmp(name, "epoch") == 0 ? json_integer(epoch) : NULL;
}

static enum status serve_variable(struct server *server, struct peer *peer,
                                  const struct message *message, struct error *err)
{
    struct request *request = &peer->request;
    struct shared *shared = &server->lead->shared;
    json_t *own = built_in(server, message->name);
    const json_t *value = own;
    bool is_model = server->declaration && declaration_find(server->declaration, message->name) &&
                    !json_object_get(shared->variables, message->name);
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
        status = shared_request(shared, peer->instance, message, &value, err);
    if (status == STATUS_OK) {
        double *elements = ALLOC(double, SHARED_VALUES_MAX);
        request->reply.array = json_is_array(value);
        answer(server, request, elements, shared_elements(value, elements) * sizeof *elements);
    }
    if (status == STATUS_OK && message->op != OP_GET && !server->config->train.enabled)
        note_progress(server);
    json_decref(own);
    return status;
}

static json_t *list_variables(const struct server *server)
{
    json_t *variables = must(json_copy(server->lead->shared.variables)),
           *model = must(json_object());
    json_object_set_new(variables, "global_step", built_in(server, "global_step"));
    json_object_set_new(variables, "epoch", built_in(server, "epoch"));
    for (size_t i = 0; server->declaration && i < server->declaration->variable_count; i++) {
        const struct variable *variable = &server->declaration->variables[i];
        json_t *shape = json_array();
        for (int axis = 0; axis < variable->rank; axis++)
            json_array_append_new(shape, json_integer(variable->shape[axis]));
        json_object_set_new(model, variable->name, shape);
    }
    return must(json_pack("{so so}", "variables", variables, "model", model));
}

static enum status serve(struct server *server, struct peer *peer, const struct message *message,
                         struct error *err)
{
    struct request *request = &peer->request;
    switch (request->op) {
    case OP_GET:
    case OP_SET:
    case OP_ADD:
        return serve_variable(server, peer, message, err);
    case OP_STATUS:
        answer_json(server, request, server_status(server));
        request->after = 0; /* It promises nothing, and must work while the disk does not. */
        request->reply.since = server->lead->shared.settled;
        break;
    case OP_LIST:
        answer_json(server, request, list_variables(server));
        break;
    case OP_DONE:
        if (message->task < 0 || message->task >= server->config->cluster.workers)
            return error_set(err, STATUS_REFUSED,
                             "there is no worker %" PRId64 ": the job has %d, numbered from 0",
                             message->task, server->config->cluster.workers);
        done_count(server, (int)message->task);
        answer(server, request, NULL, 0);
        break;
    case OP_STOP:
        server->lead->stop_wanted = true;
        server->outcome.hurried = server->outcome.released;
        break;
    case OP_SAVE:
        if (!is_durable(server))
            return error_set(err, STATUS_INVALID,
                             "there is nowhere to save: the cluster file has no state.dir");
        break;
    case OP_MODEL:
    case OP_COUNT:
        break;
    }
    return STATUS_OK;
}

enum status on_request(struct server *server, struct peer *peer, const struct message *message,
                       struct error *err)
{
    struct request *request = &peer->request;
    if (request->stage != REQUEST_NONE || (peer->congested && peer->standing == PEER_CONTROL))
        return error_set(err, STATUS_INVALID, "a request before the last answer was read");
    if (peer->standing == PEER_FOLLOWER && message->op != OP_SAVE)
        return error_set(err, STATUS_INVALID, "a shard may only ask for a checkpoint");
    server->lead->waiting_requests++;
    *request = (struct request){.stage = REQUEST_WAITING,
                                .op = (enum request_op)message->op,
                                .id = message->id,
                                .step = steps_closed(server),
                                .view = message->view == VIEW_BEST ? VIEW_BEST : VIEW_EXACT};
    if (serve(server, peer, message, err) != STATUS_OK)
        answer_error(server, request, err);
    return STATUS_OK;
}

/* Why a request about the model can never be met, if that is so. */
static enum status check_model(const struct server *server, struct error *err)
{
    const struct lead *lead = server->lead;
    if (server->outcome.verdict == JOB_FAILED)
        return error_set(err, STATUS_FAILED, "the job has failed: %s", server->outcome.error.text);
    if (!server->config->train.enabled)
        return error_set(err, STATUS_INVALID,
                         "this job has no model: its cluster file has no `train` section");
    if (lead->phase == PHASE_EMPTY ||
        (server->outcome.verdict == JOB_STOPPED && lead->phase != PHASE_RUNNING) ||
        (is_over(server) && lead->phase == PHASE_RUNNING && lead->scheduler.closed == STEP_INIT))
        return error_set(err, STATUS_FAILED, "psd holds no model: training has not begun");
    return STATUS_OK;
}

static void advance_save(struct server *server, struct request *request)
{
    const struct lead *lead = server->lead;
    struct error err;
    int64_t newest = checkpoints_newest_step(server);
    if (lead->phase != PHASE_RUNNING)
        request->step = 0; /* A rollback leaves nothing newer than what it restores. */
    if (newest >= request->step ||
        (newest >= 0 && is_over(server) && server->outcome.verdict != JOB_FAILED))
        answer_json(server, request, json_pack("{sI}", "step", (json_int_t)newest));
    else if (check_model(server, &err) != STATUS_OK)
        answer_error(server, request, &err);
    else if (server->barrier &&
             lead->checkpoints.unsaveable_step == server->barrier->values.version &&
             dealer_is_starved(server)) {
        error_record(&err, STATUS_FAILED,
                     "a step is partly applied and the workers to finish it are missing; the "
                     "newest checkpoint is of step %" PRId64,
                     newest);
        answer_error(server, request, &err);
    }
}

bool request_is_covered(const struct server *server, const struct request *request)
{
    const struct gathered *gathered = &server->lead->gathered;
    return gathered->complete && gathered->id != 0 &&
           (gathered->view == request->view || !finale_uses_best(server)) &&
           (gathered->step >= request->step || gathered->step == server->lead->scheduler.closed);
}

void requests_feed(struct server *server, struct peer *peer)
{
    struct request *request = &peer->request;
    if (request->stage != REQUEST_STREAMING)
        return;
    const struct region *region = server->lead->gathered.region;
    while (request->streamed < request->total && !peer->congested) {
        int64_t count = MIN_OF(request->total - request->streamed, LAYOUT_CHUNK_MAX);
        peer_send(server, peer,
                  &(struct message){.type = MSG_VALUES,
                                    .id = request->id,
                                    .step = request->step,
                                    .offset = request->streamed,
                                    .size = count * (int64_t)sizeof(float),
                                    .payload = (const float *)region->base + request->streamed});
        request->streamed += count;
        /* The ending cannot wait long for a slow reader, which may ask again afterwards. */
        if (server->lead->ending == JOB_OPEN || is_over(server))
            request->fed_us = server->now_us;
    }
    if (request->streamed == request->total)
        request_drop(server, peer);
}

static void advance_model(struct server *server, struct peer *peer)
{
    struct request *request = &peer->request;
    struct error err;
    if (request_is_covered(server, request) && server->outcome.verdict != JOB_FAILED) {
        request->stage = REQUEST_STREAMING;
        request->step = server->lead->gathered.step;
        request->total = server->declaration->total;
        request->fed_us = server->now_us;
        peer_send_document(server, peer,
                           (struct message){.type = MSG_REPLY,
                                            .id = request->id,
                                            .step = request->step,
                                            .since = server->lead->shared.settled},
                           server->declaration->json);
        requests_feed(server, peer);
    } else if (check_model(server, &err) != STATUS_OK) {
        answer_error(server, request, &err);
    }
}

static void advance_request(struct server *server, struct peer *peer)
{
    struct request *request = &peer->request;
    if (request->stage == REQUEST_WAITING && request->op == OP_SAVE)
        advance_save(server, request);
    else if (request->stage == REQUEST_WAITING && request->op == OP_MODEL)
        advance_model(server, peer);
    else if (request->stage == REQUEST_WAITING && server->outcome.released)
        answer_json(server, request,
                    json_pack("{ss sI}", "state", status_state(server), "step",
                              (json_int_t)steps_known(server)));
    else if (request->stage == REQUEST_STREAMING &&
             server->now_us - request->fed_us > STREAM_STALL_US)
        peer_close(server, peer, NULL);

    if (request->stage != REQUEST_ANSWERED || server->ledger.committed < request->after)
        return;
    struct message reply = request->reply;
    reply.type = MSG_REPLY;
    reply.id = request->id;
    reply.text = request->text;
    reply.payload = request->payload;
    server->lead->shared.settled = MAX_OF(server->lead->shared.settled, reply.since);
    peer_send(server, peer, &reply);
    request_drop(server, peer);
}

void requests_advance(struct server *server)
{
    struct lead *lead = server->lead;
    for (struct peer *peer = server->peers; peer && lead->waiting_requests; peer = peer->next)
        if (peer->request.stage != REQUEST_NONE)
            advance_request(server, peer);
    /* The final model is kept for workers that fetch it before they are done. */
    if (lead->gathered.complete && lead->ending == JOB_OPEN && !is_over(server) &&
        !gather_is_in_use(server))
        gather_drop(server);
}
