#include "common/client/control.h"

#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <syslog.h>

#include "common/base/system.h"
#include "common/base/text.h"
#include "common/base/util.h"
#include "common/client/control_call.h"
#include "common/transport/dial.h"
#include "common/transport/wait.h"

#define REMIND_FIRST_US (2 * SECOND)
#define REMIND_EVERY_US (5 * SECOND)
/* However little time a call has left, an attempt gets this long, */
#define ATTEMPT_MIN_US (500 * MILLISECOND)
/* and a request that was sent gets long enough for the lead's next ping. */
#define SILENCE_MIN_US (3 * SECOND)
/* However much it has left, an attempt starts afresh after this long: the address may be stale. */
#define ATTEMPT_MAX_US (15 * SECOND)

struct control {
    const struct config *config;
    const struct key *key;
    psd_options callbacks;
    int64_t instance, last_id;
    int64_t since;     /* The lead's latest word on how far its memory of writes has come. */
    struct link *link; /* Or NULL. */
    bool is_accepted;
};

struct control *control_new(const struct config *config, const struct key *key,
                            const psd_options *callbacks)
{
    struct control *control = malloc(sizeof *control);
    if (!control)
        return NULL;
    *control = (struct control){.config = config, .key = key, .instance = system_random_id()};
    if (callbacks)
        control->callbacks = *callbacks;
    return control;
}

static void hang_up(struct control *control)
{
    link_free(control->link);
    control->link = NULL;
    control->is_accepted = false;
}

void control_free(struct control *control)
{
    if (control)
        hang_up(control);
    free(control);
}

/* ---- What the lead says ---- */

enum status call_malformed(const struct message *message, struct error *err)
{
    return error_set(err, STATUS_FAILED, "psd 0 sent a malformed \"%s\" message",
                     message_name(message->type));
}

static enum status read_failure(const struct message *message, struct error *err)
{
    bool is_known = message->status >= STATUS_FAILED && message->status <= STATUS_REFUSED;
    return error_set(err, is_known ? (enum status)message->status : STATUS_FAILED, "%s",
                     message->text);
}

static enum status read_shared(const struct message *reply, psd_shared *out, struct error *err)
{
    size_t size = (size_t)reply->size, count = size / sizeof(double);
    if (size % sizeof(double) != 0 || count > PSD_SHARED_MAX || (!reply->array && count != 1))
        return call_malformed(reply, err);
    out->count = count;
    out->is_array = (int)reply->array;
    if (size > 0)
        memcpy(out->values, reply->payload, size);
    return STATUS_OK;
}

static enum status read_json(const struct message *reply, json_t **out, struct error *err)
{
    *out = json_loadb(reply->payload, (size_t)reply->size, 0, NULL);
    return *out ? STATUS_OK : call_malformed(reply, err);
}

void call_finish(struct call *call, enum status status)
{
    call->result.status = status;
    call->is_over = true;
}

static void hear_reply(struct call *call, const struct message *reply)
{
    enum status status = STATUS_OK;
    call->control->since = reply->since;
    call->is_model_variable = reply->model;
    if (reply->status != STATUS_OK)
        status = read_failure(reply, &call->result);
    else if (call->shared)
        status = read_shared(reply, call->shared, &call->result);
    else if (call->json)
        status = read_json(reply, call->json, &call->result);
    if (status == STATUS_OK && call->reader.deliver)
        call->reader.deliver(call->reader.context, reply);
    else
        call_finish(call, status);
}

static void say(struct call *call, const char *text)
{
    const psd_options *callbacks = &call->control->callbacks;
    char line[ERROR_TEXT_MAX];
    text_printable(line, sizeof line, text);
    if (callbacks->log)
        callbacks->log(callbacks->context, LOG_INFO, line);
    call->remind_us = system_now_us() + REMIND_EVERY_US;
}

static bool answers(const struct call *call, const struct message *message)
{
    return message->id == call->request.id && call->was_sent && !call->is_over;
}

static bool place(void *context, const struct message *header, void **into)
{
    struct call *call = context;
    return !call->reader.place || !answers(call, header) ||
           call->reader.place(call->reader.context, header, into);
}

static bool deliver(void *context, const struct message *message)
{
    struct call *call = context;
    struct control *control = call->control;
    if (message->type == MSG_ERROR) {
        call->must_redial = true;
        if (call->is_over)
            return false;
        if (message->status != STATUS_OK)
            call_finish(call, read_failure(message, &call->result));
        else
            error_record(&call->result, STATUS_TIMEOUT, "%s", message->text);
    } else if (message->type == MSG_ACCEPT) {
        control->is_accepted = true;
        control->since = message->since;
    } else if (message->type == MSG_PING) {
        struct error ignored;
        link_send(control->link, &(struct message){.type = MSG_PONG, .id = message->id}, &ignored);
    } else if (message->type == MSG_NOTE && call->was_sent) {
        say(call, message->text);
    } else if (message->type == MSG_FAREWELL && call->request.watch) {
        json_decref(*call->json); /* A reply may have come just before it. */
        call->is_farewell = true;
        call_finish(call, read_json(message, call->json, &call->result));
    } else if (message->type == MSG_REPLY && answers(call, message)) {
        hear_reply(call, message);
    } else if (call->reader.deliver && answers(call, message)) {
        call->reader.deliver(call->reader.context, message);
    }
    return !call->must_redial;
}

/* ---- Reaching it ---- */

/* Runs ten times a second in every wait. */
static bool tick(void *context)
{
    struct call *call = context;
    const struct control *control = call->control;
    int64_t now_us = system_now_us();
    if (now_us >= call->remind_us) {
        char line[ERROR_TEXT_MAX] = "";
        text_append(line, sizeof line, "waiting for psd 0 for %.0f s: %s",
                    (double)(now_us - call->began_us) / SECOND,
                    control->link || !call->result.text[0] ? "no answer yet" : call->result.text);
        say(call, line);
    }
    return control->callbacks.interrupted &&
           control->callbacks.interrupted(control->callbacks.context);
}

static struct patience until(struct call *call, int64_t deadline_us)
{
    return (struct patience){deadline_us, -1, tick, call};
}

/* Receives once. Whatever ends the link but a refusal or an interruption is STATUS_TIMEOUT. */
static enum status listen_until(struct call *call, int64_t deadline_us, struct error *err)
{
    struct link_receiver receiver = {call, place, deliver};
    struct patience patience = until(call, deadline_us);
    enum status status = wait_for_link(call->control->link, &receiver, &patience, err);
    if (call->must_redial)
        return error_set(err, STATUS_TIMEOUT, "%s", call->result.text);
    if (status == STATUS_INVALID)
        return error_set(err, STATUS_REFUSED, "what answers for psd 0 is not psd (%s)", err->text);
    return status == STATUS_FAILED ? STATUS_TIMEOUT : status;
}

/* Reads what came between calls, so that no request counts as sent on a link that is closed. */
static void catch_up(struct control *control)
{
    struct call idle = {.control = control, .is_over = true};
    struct link_receiver receiver = {&idle, place, deliver};
    struct error err;
    while (control->link &&
           poll(&(struct pollfd){.fd = link_fd(control->link), .events = POLLIN}, 1, 0) > 0)
        if (link_receive(control->link, &receiver, &err) != STATUS_OK || idle.must_redial)
            hang_up(control);
}

static enum status connect_to_lead(struct call *call, struct error *err)
{
    struct control *control = call->control;
    int64_t now_us = system_now_us();
    struct dial dial = {
        .config = control->config,
        .key = control->key,
        .cancel_fd = -1,
        .timeout_us = MIN_OF(MAX_OF(call->deadline_us - now_us, ATTEMPT_MIN_US), ATTEMPT_MAX_US),
        .interrupted = tick,
        .context = call,
    };
    system_hold_standard_descriptors(); /* The application may have closed them. */
    enum status status = dial_shard(&dial, &control->link, err);
    if (status != STATUS_OK)
        return status == STATUS_FAILED ? STATUS_TIMEOUT : status;

    struct message hello = {.type = MSG_HELLO,
                            .magic = WIRE_MAGIC,
                            .version = WIRE_VERSION,
                            .role = ROLE_CONTROL,
                            .job = control->config->job,
                            .instance = control->instance};
    status = link_send(control->link, &hello, err);
    while (status == STATUS_OK && !control->is_accepted) {
        status = listen_until(call, now_us + dial.timeout_us, err);
        if (status == STATUS_OK && !control->is_accepted &&
            system_now_us() > now_us + dial.timeout_us)
            status = error_set(err, STATUS_TIMEOUT, "no answer");
    }
    return status;
}

static enum status await_answer(struct call *call, struct error *err)
{
    int64_t worker_us = call->control->config->timeouts.worker_us;
    enum status status = STATUS_OK;
    int64_t heard_us = system_now_us();
    int64_t left_us = call->deadline_us - heard_us;
    int64_t silence_us = MIN_OF(worker_us, MAX_OF(left_us, SILENCE_MIN_US));
    int64_t end_us = call->is_limit_fixed ? heard_us + MAX_OF(left_us, ATTEMPT_MIN_US) : NEVER;
    while (status == STATUS_OK && !call->is_over) {
        if (heard_us >= end_us)
            return error_set(err, STATUS_TIMEOUT, "no answer");
        status = listen_until(call, MIN_OF(heard_us + silence_us, end_us), err);
        if (status == STATUS_OK)
            heard_us = system_now_us();
        if (!call->is_limit_fixed)
            call->deadline_us = heard_us + left_us;
    }
    return status;
}

/* STATUS_TIMEOUT asks for another attempt. */
static enum status attempt(struct call *call, struct error *err)
{
    struct control *control = call->control;
    call->must_redial = false;
    enum status status = control->link ? STATUS_OK : connect_to_lead(call, err);
    if (status != STATUS_OK)
        return status;
    /* A resend keeps its `since`, by which the lead knows whether it would remember the first. */
    if (!call->was_sent)
        call->request.since = control->since;
    call->request.strict = call->was_sent;
    status = link_send(control->link, &call->request, err);
    if (status != STATUS_OK)
        return status;
    call->was_sent = true;
    return await_answer(call, err);
}

static enum status give_up(const struct call *call, enum status status, struct error *err)
{
    if (status == STATUS_TIMEOUT)
        error_prefix(err, "gave up on psd 0 after %.1f s",
                     (double)(system_now_us() - call->began_us) / SECOND);
    int64_t op = call->request.op;
    if (call->was_sent && (op == OP_SET || op == OP_ADD))
        text_append(err->text, sizeof err->text,
                    "; the write was sent, and its outcome is unknown");
    return err->status = status;
}

enum status call_perform(struct control *control, struct call *call, struct error *err)
{
    call->control = control;
    call->request.type = MSG_REQUEST;
    call->request.id = ++control->last_id;
    call->began_us = system_now_us();
    call->deadline_us =
        call->began_us +
        (call->is_limit_fixed ? call->limit_us : control->config->timeouts.connect_us);
    call->remind_us = call->began_us + REMIND_FIRST_US;
    if (!call->request.watch) /* That has been listening, and must not lose a farewell. */
        catch_up(control);

    for (int failures = 1;; failures++) {
        enum status status = attempt(call, err);
        /* A link that has failed a reader may be in the middle of a payload that goes to it. */
        if (status != STATUS_OK || call->result.status == STATUS_FAILED ||
            (call->reader.place && call->result.status != STATUS_OK))
            hang_up(control);
        if (call->is_over) {
            *err = call->result;
            return err->status;
        }
        int64_t now_us = system_now_us();
        if (status != STATUS_TIMEOUT || now_us >= call->deadline_us)
            return give_up(call, status, err);
        call->result = *err;
        struct patience pause = until(call, now_us + dial_pause_us(failures));
        if (wait_for_fd(-1, 0, &pause, err) == STATUS_INTERRUPTED)
            return give_up(call, STATUS_INTERRUPTED, err);
    }
}

/* ---- Requests ---- */

static enum status check_operand(const psd_shared *operand, struct error *err)
{
    if (operand->count > PSD_SHARED_MAX || operand->count == 0 ||
        (!operand->is_array && operand->count != 1))
        return error_set(err, STATUS_INVALID,
                         "a value has %zu numbers; expected one, or an array of 1 to %d",
                         operand->count, PSD_SHARED_MAX);
    return STATUS_OK;
}

enum status control_variable(struct control *control, enum request_op op, const char *name,
                             const psd_shared *operand, psd_shared *result, bool *is_model,
                             struct error *err)
{
    struct call call = {.request = {.op = op, .name = name}, .shared = result};
    enum status status = operand ? check_operand(operand, err) : STATUS_OK;
    if (strnlen(name, WIRE_NAME_MAX + 1) > WIRE_NAME_MAX) /* The wire would cut it. */
        status = error_set(err, STATUS_INVALID, "the name \"%.32s...\" is too long", name);
    if (status == STATUS_OK && operand) {
        call.request.array = operand->is_array != 0;
        call.request.payload = operand->values;
        call.request.size = (int64_t)(operand->count * sizeof(double));
    }
    if (status == STATUS_OK)
        status = call_perform(control, &call, err);
    if (is_model)
        *is_model = call.is_model_variable;
    return status;
}

enum status control_command(struct control *control, enum request_op op, json_t **answer,
                            struct error *err)
{
    *answer = NULL;
    return call_perform(control, &(struct call){.request.op = op, .json = answer}, err);
}

/* Sleeps, but listens meanwhile, as psd says farewell only once. */
static void linger(struct control *control, struct call *call, int64_t pause_us)
{
    int64_t end_us = system_now_us() + pause_us;
    struct error ignored; /* The request that follows finds any fault again. */
    call->control = control;
    call->remind_us = NEVER;
    while (control->link && !call->is_over && system_now_us() < end_us)
        if (listen_until(call, end_us, &ignored) != STATUS_OK && system_now_us() < end_us)
            hang_up(control);
}

enum status control_watch(struct control *control, int64_t pause_us, json_t **status, bool *is_last,
                          struct error *err)
{
    struct call call = {.request = {.op = OP_STATUS, .watch = true}, .json = status};
    *status = NULL;
    linger(control, &call, pause_us);
    *err = call.result;
    enum status result = call.is_over ? err->status : call_perform(control, &call, err);
    *is_last = call.is_farewell;
    return result;
}

enum status control_done(struct control *control, int task, int64_t timeout_us, struct error *err)
{
    struct call call = {
        .request = {.op = OP_DONE, .task = task}, .limit_us = timeout_us, .is_limit_fixed = true};
    return call_perform(control, &call, err);
}
