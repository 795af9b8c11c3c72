#include "daemon/core/shard/follower.h"

#include <inttypes.h>
#include <stdio.h>

#include "daemon/core/journal_queue.h"

struct follower *follower_new(struct shard *shard)
{
    struct follower *follower = ALLOC(struct follower, 1);
    follower->shard = shard;
    follower->node = shard->node;
    follower->instance = shard->node->host.random_id(shard->node->host.context);
    return follower;
}

void follower_free(struct follower *follower)
{
    if (follower)
        outcome_fini(&follower->outcome);
    free(follower);
}

/* It leaves any refusal to the lead, which alone needs --allow-changes. */
enum status follower_start(struct follower *follower, struct error *err)
{
    json_t *result;
    enum status status = outcome_find_stored(&follower->outcome, follower->node, &result, err);
    outcome_set(&follower->outcome, follower->node, result, NULL);
    return status == STATUS_REFUSED ? STATUS_OK : status;
}

static void fail(struct follower *follower, const struct error *why)
{
    if (why->status == STATUS_OK || follower->outcome.ending == ENDING_FAILED)
        return;
    say(follower->node, LEVEL_ERROR, "%s", why->text);
    outcome_set(&follower->outcome, follower->node, NULL, why);
}

/* Even a follower that remembers the job as finished must not exit 0 after a refusal. */
static void be_refused(struct follower *follower, const struct error *why)
{
    say(follower->node, LEVEL_ERROR, "%s", why->text);
    node_exit(follower->node, why->status);
}

struct peer *follower_dialled(struct follower *follower, void *connection)
{
    struct node *node = follower->node;
    struct peer *lead = peer_new(node, connection, PEER_LEAD, false);
    shard_link(follower->shard, lead);
    follower->dialling = false;
    json_t *settings = must(config_hello_settings(node->config));
    peer_send_document(lead,
                       (struct message){.type = MSG_HELLO,
                                        .magic = WIRE_MAGIC,
                                        .version = WIRE_VERSION,
                                        .job = node->config->job,
                                        .role = ROLE_SHARD,
                                        .task = node->options.task,
                                        .instance = follower->instance,
                                        .any_slots = node->config->sync.slots_by_default},
                       settings);
    json_decref(settings);
    return lead;
}

void follower_dial_failed(struct follower *follower, const struct error *why)
{
    follower->dialling = false;
    follower->dial_failures++;
    follower->dial_error = *why;
    if (why->status == STATUS_REFUSED || why->status == STATUS_INVALID)
        be_refused(follower, why);
}

static void be_accepted(struct follower *follower, bool lead_is_durable, struct error *err)
{
    struct node *node = follower->node;
    if (lead_is_durable != is_durable(node) && node->config->train.enabled) {
        error_record(
            err, STATUS_REFUSED, "state.dir differs: it is set for psd %d but not for psd %d",
            lead_is_durable ? 0 : node->options.task, lead_is_durable ? node->options.task : 0);
        be_refused(follower, err);
        return;
    }
    follower->accepted = true;
    follower->dial_failures = 0;
    say(node, LEVEL_INFO, "joined the lead");
    shard_report_for_duty(follower->shard);
}

static void admit(const struct shard *shard, struct peer *worker, int64_t generation)
{
    if (shard->barrier && generation == shard->generation) {
        peer_welcome(worker, model_welcome(&shard->model, shard->node, generation));
        return;
    }
    peer_send(worker, &(struct message){.type = MSG_ERROR,
                                        .text = "the job has gone back to a checkpoint"});
    peer_close(worker, NULL);
}

/* An order without a result says that the job is open, whatever this follower remembers. */
static enum status record(struct follower *follower, const struct message *order, struct error *err)
{
    struct outcome *outcome = &follower->outcome;
    json_t *result = NULL;
    if (order->size > 0 && parse_payload(order, &result, err) != STATUS_OK)
        return err->status;
    follower->record_order = order->id;
    fail(follower, &follower->shard->failure);
    if (outcome->ending == ENDING_FAILED) {
        json_decref(result);
        return STATUS_OK;
    }
    bool failed = order->status > STATUS_OK && order->status <= STATUS_REFUSED;
    error_record(err, failed ? (enum status)order->status : STATUS_OK, "%s", order->text);
    if (failed)
        say(follower->node, LEVEL_ERROR, "the job failed: %s", order->text);
    outcome_set(outcome, follower->node, result, failed ? err : NULL);
    if (outcome_is_final(outcome))
        outcome_store(outcome, follower->node, NULL);
    else if (!result)
        outcome_unstore(outcome, follower->node);
    return STATUS_OK;
}

enum status follower_deliver(struct follower *follower, struct peer *peer,
                             const struct message *message, struct error *err)
{
    struct node *node = follower->node;
    switch (message->type) {
    case MSG_HELLO:
        admit(follower->shard, peer, message->generation);
        break;
    case MSG_ACCEPT:
        be_accepted(follower, message->durable, err);
        break;
    case MSG_ORDER:
        if (message->order == ORDER_EXIT)
            node_exit(node, follower->outcome.error.status);
        return message->order == ORDER_RECORD ? record(follower, message, err) : STATUS_OK;
    case MSG_DONE:
        if (message->task < 0 || message->task >= node->config->cluster.workers)
            return error_set(err, STATUS_INVALID, "there is no worker %" PRId64, message->task);
        node_count_done(node, (int)message->task, follower->outcome.ending != ENDING_FAILED);
        break;
    case MSG_REPLY:
        follower->awaits_checkpoint = false;
        break;
    default:
        error_record(err, STATUS_REFUSED, "the lead refused this shard: %s", message->text);
        if (message->status != STATUS_OK)
            be_refused(follower, err);
        peer_close(peer, NULL);
    }
    return STATUS_OK;
}

void follower_lose_lead(struct follower *follower, const char *why)
{
    struct node *node = follower->node;
    bool was_accepted = follower->accepted;
    why = why ? why : "hung up";
    follower->accepted = follower->awaits_checkpoint = false;
    follower->record_order = 0;
    follower->dial_failures += !was_accepted;
    error_record(&follower->dial_error, STATUS_FAILED, "it %s", why);
    if (!was_accepted || node->exiting || is_terminating(node))
        return;
    node_note_progress(node);
    outcome_await_absent(&follower->outcome, node, false);
    struct error err;
    error_record(&err, STATUS_FAILED, "psd 0 %s, and without state.dir the job cannot recover",
                 why);
    if (follower->outcome.ending == ENDING_NONE && follower->shard->barrier && !is_durable(node))
        fail(follower, &err);
    else if (follower->outcome.ending == ENDING_NONE)
        say(node, LEVEL_WARNING, "psd 0 %s; dialling it again", why);
}

void follower_ask_for_checkpoint(struct follower *follower)
{
    follower->awaits_checkpoint = follower->shard->barrier && is_durable(follower->node);
    if (follower->awaits_checkpoint && follower->outcome.ending == ENDING_NONE)
        peer_send(follower->shard->lead, &(struct message){.type = MSG_REQUEST, .op = OP_SAVE});
}

/* Once it has accepted a follower, the lead keeps the deadlines. */
void follower_tick(struct follower *follower)
{
    struct node *node = follower->node;
    bool expired = node_wait_has_expired(node) && follower->outcome.ending == ENDING_NONE;
    if (follower->accepted || (expired && node->config->never_shut_down)) {
        node_note_progress(node);
    } else if (expired || node_take_turn_to_report(node)) {
        char whom[ERROR_TEXT_MAX - 128] = "psd 0 to join";
        if (follower->dial_error.status != STATUS_OK)
            snprintf(whom, sizeof whom, "psd 0 (%.600s)", follower->dial_error.text);
        struct error wait = node_describe_wait(node, whom, expired);
        if (expired)
            fail(follower, &wait);
        else
            say(node, LEVEL_INFO, "%s", wait.text);
    }
}

void follower_advance(struct follower *follower)
{
    struct node *node = follower->node;
    struct outcome *outcome = &follower->outcome;
    struct peer *lead = follower->shard->lead;
    if (outcome->ending == ENDING_NONE || node->journal->broken)
        fail(follower, &follower->shard->failure);
    bool is_over = outcome->ending != ENDING_NONE;
    if (follower->record_order && outcome_is_stored(outcome, node)) {
        peer_send(lead, &(struct message){.type = MSG_REPORT, .id = follower->record_order});
        follower->record_order = 0;
    }
    if (is_terminating(node) && (is_over || !follower->awaits_checkpoint ||
                                 node_time_has_come(node, node->terminate_by_us))) {
        if (outcome->ending != ENDING_FAILED)
            say(node, LEVEL_INFO, "terminated");
        node_exit(node, is_over ? outcome->error.status : STATUS_INTERRUPTED);
    }
    bool may_leave =
        !outcome_is_final(outcome) || (!lead && !node->config->never_shut_down &&
                                       node_time_has_come(node, outcome->patient_until_us));
    if (node->journal->broken || (is_over && !lead && may_leave))
        node_exit(node, outcome->error.status);
    if (!lead && !follower->dialling && !node->exiting) {
        follower->dialling = true;
        node->host.dial_lead(node->host.context, follower->dial_failures);
    }
}

json_t *follower_status(const struct follower *follower)
{
    const struct node *node = follower->node;
    const struct shard *shard = follower->shard;
    const struct outcome *outcome = &follower->outcome;
    const char *state = outcome->ending != ENDING_NONE ? ending_names[outcome->ending]
                        : !node->config->train.enabled ? "serving"
                        : shard->barrier               ? "training"
                                                       : "waiting";
    int64_t step = outcome->result  ? outcome_steps(outcome)
                   : shard->barrier ? MAX_OF(shard->barrier->values.version, 0)
                                    : 0;
    json_t *status = json_status(node, &shard->model, state, step,
                                 follower->accepted ? json_array() : json_pack("[s]", "psd 0"),
                                 json_pushes(shard->verdicts));
    json_object_set_new(
        status, "shards",
        json_pack("[o]", json_shard(node, &shard->model, node->options.task, true, step)));
    struct table_census census[TABLES_MAX] = {0};
    if (shard->barrier && shard->barrier->tables)
        tables_take_census(shard->barrier->tables, census);
    json_add_tables(status, &shard->model, census);
    return status;
}
