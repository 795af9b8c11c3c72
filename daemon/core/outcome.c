/* The job's outcome. It is recorded by the lead, then by the other shards, and only then told to
 * the workers, so that a worker never hears of an end that a crash could take back. Only a finished
 * job is stored: a failed or stopped one can be started again. */
#include <inttypes.h>
#include <string.h>

#include "common/base/text.h"
#include "daemon/core/parts.h"

const char *const verdict_of_job_names[] = {"", "finished", "early_stopped", "stopped", "failed"};

static const char outcome_key[] = "outcome";

static bool is_final(enum verdict_of_job verdict)
{
    return verdict == JOB_FINISHED || verdict == JOB_EARLY_STOPPED;
}

static enum verdict_of_job verdict_in(const json_t *result)
{
    const char *state = json_string_value(json_object_get(result, "state"));
    for (enum verdict_of_job verdict = JOB_FINISHED; state && verdict <= JOB_FAILED; verdict++)
        if (strcmp(state, verdict_of_job_names[verdict]) == 0)
            return verdict;
    return JOB_OPEN;
}

/* Takes over `result`; with NULL the lead works it out. */
static void adopt(struct server *server, enum verdict_of_job verdict, const struct error *error,
                  json_t *result)
{
    json_decref(server->outcome.result);
    server->outcome = (struct outcome){.verdict = verdict, .since_us = server->now_us};
    if (error)
        server->outcome.error = *error;
    server->outcome.result = result || !server->lead ? result : status_result(server);
    note_progress(server);
}

static void store(struct server *server)
{
    json_t *entry =
        must(json_pack("{sO sO}", "result", server->outcome.result, "settings", server->settings));
    if (server->lead)
        json_object_set(entry, "declaration", server->declaration->json);
    ledger_record(server, outcome_key, entry);
    json_decref(server->recalled_outcome);
    server->recalled_outcome = entry;
    server->outcome.after = server->ledger.recorded;
}

void outcome_reopen(struct server *server)
{
    if (!server->recalled_outcome)
        return;
    ledger_record(server, outcome_key, NULL);
    json_decref(server->recalled_outcome);
    server->recalled_outcome = NULL;
}

void outcome_set(struct server *server, enum verdict_of_job verdict)
{
    adopt(server, verdict, NULL, NULL);
    if (is_final(verdict))
        store(server);
}

void job_fail(struct server *server, const struct error *why)
{
    if (is_over(server))
        return;
    say(server, LEVEL_ERROR, "%s", why->text);
    adopt(server, JOB_FAILED, why, NULL);
    peer_send(server, server->upstream,
              &(struct message){.type = MSG_ERROR, .status = why->status, .text = why->text});
}

void job_abandon(struct server *server, const struct error *why)
{
    job_fail(server, why);
    server->outcome.hurried = true;
}

static bool same_setting(const json_t *ours, const json_t *stored, const char *key)
{
    const json_t *a = json_object_get(ours, key), *b = json_object_get(stored, key);
    return a == b || json_equal(a, b);
}

enum status outcome_recall(struct server *server, struct error *err)
{
    const json_t *entry = server->recalled_outcome;
    if (!entry || !server->config->train.enabled)
        return STATUS_OK;
    json_t *result = json_object_get(entry, "result");
    const json_t *settings = json_object_get(entry, "settings");
    if (!is_final(verdict_in(result)) || !json_is_object(settings))
        return error_set(err, STATUS_FAILED, "the journal in %s has a damaged outcome",
                         server->config->state.dir);
    /* A follower leaves any refusal to the lead, which alone needs --allow-changes. */
    enum status status =
        settings_match_state(server->settings, settings, server->options.allow_changes, err);
    if (status != STATUS_OK)
        return server->lead ? status : STATUS_OK;
    if (server->options.output_missing ||
        !same_setting(server->settings, settings, "train.epochs") ||
        !same_setting(server->settings, settings, "train.steps"))
        return STATUS_OK;

    if (server->lead) {
        struct declaration *declaration = NULL;
        if (declaration_new(json_object_get(entry, "declaration"), &declaration, err) != STATUS_OK)
            return error_set(err, STATUS_FAILED, "the journal in %s has a damaged outcome",
                             server->config->state.dir);
        model_declare(server, declaration);
    }
    const json_t *steps = json_object_get(result, "steps");
    json_object_set(result, "resumed_from", (json_t *)steps);
    adopt(server, verdict_in(result), NULL, json_incref(result));
    /* Workers that were done before may be started again, and must find somebody to tell them. */
    done_forget(server);
    say(server, LEVEL_INFO,
        "the job finished earlier, at step %" PRId64
        ", and is not trained again; `psctl reset` starts afresh",
        (int64_t)json_integer_value(steps));
    return STATUS_OK;
}

static struct message record_order(const struct server *server)
{
    return (struct message){.order = ORDER_RECORD,
                            .status = server->outcome.error.status,
                            .text = server->outcome.error.text};
}

void outcome_tell_follower(struct server *server, struct peer *peer)
{
    order_one(server, peer->task, record_order(server),
              server->outcome.announced ? server->outcome.result : NULL);
}

/* An order without a result says that the job is open, whatever this follower remembers. */
enum status outcome_hear(struct server *server, const struct message *order, struct error *err)
{
    json_t *result = NULL;
    enum status status = order->size ? parse_payload(order, &result, err) : STATUS_OK;
    if (status != STATUS_OK || server->outcome.verdict == JOB_FAILED) {
        json_decref(result);
        server->record_order = order->id;
        return status;
    }
    struct error error = {.status = order->status > 0 && order->status <= STATUS_REFUSED
                                        ? (enum status)order->status
                                        : STATUS_OK};
    text_copy(error.text, sizeof error.text, order->text);
    if (error.status != STATUS_OK)
        say(server, LEVEL_ERROR, "the job failed: %s", error.text);
    adopt(server, verdict_in(result), &error, result);
    if (is_final(server->outcome.verdict))
        store(server);
    else if (!result)
        outcome_reopen(server);
    server->record_order = order->id;
    return STATUS_OK;
}

static void release(struct server *server)
{
    struct outcome *outcome = &server->outcome;
    char *text =
        must(json_dumps(outcome->result, JSON_COMPACT | JSON_REAL_PRECISION(RESULT_DIGITS)));
    server->host.conclude(server->host.context, text);
    free(text);
    outcome->released = true;
    outcome->since_us = server->now_us;
    server->lead->members_dirty = true;
}

void outcome_advance(struct server *server)
{
    struct outcome *outcome = &server->outcome;
    struct lead *lead = server->lead;
    if (!is_over(server) || outcome->released || server->ledger.committed < outcome->after)
        return;
    if (!outcome->announced) {
        outcome->announced = true;
        outcome->order = ++server->last_id;
        struct message order = record_order(server);
        order.id = outcome->order;
        for (int task = 1; task < server->config->cluster.shards; task++) {
            lead->shards[task].owes_record = lead->shards[task].peer && is_final(outcome->verdict);
            order_one(server, task, order, outcome->result);
        }
    }
    for (int task = 1; task < server->config->cluster.shards; task++)
        if (lead->shards[task].owes_record)
            return;
    release(server);
}
