/* The session: dialling the lead and then the other shards, heartbeats, deadlines and the end. */
#include <inttypes.h>
#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/client/core_state.h"
#include "common/wire/pacing.h"

static void say(struct client *client, enum log_level level, const char *format, ...)
    PRINTF_LIKE(3);
static void say(struct client *client, enum log_level level, const char *format, ...)
{
    char line[ERROR_TEXT_MAX + 128];
    va_list args;
    va_start(args, format);
    vsnprintf(line, sizeof line, format, args);
    va_end(args);
    client->host.log(client->host.context, level, line);
}

struct client *client_new(const struct config *config, int task, int64_t instance,
                          const struct client_host *host, int64_t now_us)
{
    struct client *client = malloc(sizeof *client);
    if (!client)
        return NULL;
    json_t *settings = config_hello_settings(config);
    *client = (struct client){
        .config = config,
        .host = *host,
        .any_task = task == TASK_AUTO,
        .facts.task = task,
        .shards = config->cluster.shards,
        .instance = instance,
        .facts.progress = {.loss = NAN, .validation_loss = NAN, .validation_metric = NAN},
        .real_now_us = now_us,
        .tick_us = pacing_tick_us(config),
        .next_note_us = FIRST_NOTE_US,
        .links = calloc((size_t)config->cluster.shards, sizeof *client->links),
        .settings = settings ? json_dumps(settings, JSON_COMPACT) : NULL,
        .in_use = &client->replicas[0],
    };
    json_decref(settings);
    work_drop(client);
    if (client->links && client->settings)
        return client;
    client_free(client);
    return NULL;
}

void client_free(struct client *client)
{
    if (!client)
        return;
    push_drop(client);
    gradient_free(client, client->computing);
    for (int i = 0; i < 2; i++)
        client->host.unshared->destroy(client->replicas[i].memory);
    model_drop(client);
    model_drop_offers(client);
    free(client->facts.result);
    free(client->offers);
    free(client->offer);
    free(client->tasks);
    free(client->links);
    free(client->settings);
    free(client);
}

const struct client_facts *client_facts(const struct client *client)
{
    return &client->facts;
}

void client_set_time(struct client *client, int64_t now_us)
{
    client->now_us += pacing_credit_us(now_us - client->real_now_us, client->tick_us);
    client->real_now_us = now_us;
}

static void close_links(struct client *client, int first)
{
    for (int shard = first; shard < client->shards; shard++) {
        if (client->links[shard].stage != LINK_DOWN)
            client->host.close(client->host.context, shard);
        client->links[shard].stage = LINK_DOWN;
        client->links[shard].congested = false;
    }
    client->facts.ready = false;
    work_drop(client);
}

static void hang_up(struct client *client)
{
    close_links(client, 0);
    push_drop(client);
}

static void client_fail(struct client *client, const struct error *why)
{
    if (!client->facts.over)
        client->facts.error = *why;
    client->facts.over = true;
    hang_up(client);
}

/* Nobody waits for an extra worker, so psd may well have ended before it comes. */
static void give_up(struct client *client, const struct error *why)
{
    bool is_unneeded = config_is_extra(client->config, client->facts.task) &&
                       !client->facts.welcomed && client->dial_error.status == STATUS_FAILED;
    if (is_unneeded)
        say(client, LEVEL_WARNING, "there is no job for an extra worker: %s", why->text);
    client_fail(client, is_unneeded ? &(struct error){STATUS_OK, ""} : why);
}

static void restart_deadline(struct client *client)
{
    client->dialling_since_us = client->now_us;
    client->next_note_us = client->now_us + FIRST_NOTE_US;
}

/* `leave` tells the lead that this worker is not lost. */
static void start_over(struct client *client, int shard, const char *why)
{
    if (client->facts.ready)
        say(client, LEVEL_WARNING, "lost psd %d (%s); dialling again", shard, why);
    if (client->facts.ready || client->links[0].stage == LINK_ACCEPTED)
        restart_deadline(client);
    else
        client->failures++;
    error_record(&client->dial_error, STATUS_FAILED, "%s", why);
    if (client->links[0].stage >= LINK_ACCEPTED)
        client_send(client, 0, &(struct message){.type = MSG_LEAVE});
    hang_up(client);
    if (!client->facts.offers)
        model_drop_offers(client);
}

void client_lost(struct client *client, int shard, const struct error *why)
{
    if (client->facts.over) {
        hang_up(client);
    } else if (why->status == STATUS_FAILED) {
        start_over(client, shard, why->text);
    } else {
        struct error err;
        error_record(&err, STATUS_REFUSED, "psd %d: %s", shard, why->text);
        client_fail(client, &err);
    }
}

void client_dialled(struct client *client, int shard, bool shared)
{
    struct shard_link *link = &client->links[shard];
    link->stage = LINK_GREETING;
    link->shared = shared;
    link->heard_us = client->now_us;
    error_record(&client->dial_error, STATUS_TIMEOUT,
                 "it has not answered hello; another process may hold this task index");
    client_send(client, shard,
                &(struct message){.type = MSG_HELLO,
                                  .magic = WIRE_MAGIC,
                                  .version = WIRE_VERSION,
                                  .job = client->config->job,
                                  .role = ROLE_WORKER,
                                  .task = client->facts.task,
                                  .shard = shard,
                                  .instance = client->instance,
                                  .generation = client->generation,
                                  .trained = client->declaration && !client->first_values,
                                  .strict = true,
                                  .any_task = client->any_task,
                                  .any_slots = client->config->sync.slots_by_default,
                                  .payload = client->settings,
                                  .size = (int64_t)strlen(client->settings)});
}

void client_dial_failed(struct client *client, int shard, const struct error *why)
{
    client->links[shard].stage = LINK_DOWN;
    client->failures++;
    client->dial_error = *why;
    if (why->status == STATUS_REFUSED || why->status == STATUS_INVALID) {
        client_fail(client, why);
    } else if (why->status == STATUS_FAILED && shard == 0 && client->facts.welcomed &&
               !client->lead_is_durable) {
        error_prefix(&client->dial_error,
                     "psd 0 is gone, and without state.dir the job cannot recover");
        client_fail(client, &client->dial_error);
    }
}

bool client_retract(struct client *client)
{
    struct client_facts *facts = &client->facts;
    if (!client->declaration || facts->error.status != STATUS_REFUSED || facts->welcomed ||
        facts->result)
        return false;
    model_drop(client);
    facts->over = false;
    facts->error.status = client->fault.status = STATUS_OK;
    restart_deadline(client);
    return true;
}

static enum status receive_welcome(struct client *client, int shard, const struct message *welcome,
                                   struct error *err)
{
    struct shard_link *link = &client->links[shard];
    if (!client->declaration || welcome->first != link->range.first ||
        welcome->count != link->range.count || welcome->chunk != link->range.chunk)
        return error_set(err, STATUS_REFUSED,
                         "it holds another part of the model than this worker expects");
    link->stage = LINK_WELCOMED;
    link->takes_sums = welcome->sums;
    if (shard == 0) {
        if (welcome->slots > 0 && welcome->slots <= CONFIG_SLOTS_MAX &&
            !model_use_slots(client, (int)welcome->slots))
            return error_no_memory(err);
        client->generation = welcome->generation;
        client->facts.welcomed = true;
        restart_deadline(client);
    }
    for (int other = 0; other < client->shards; other++)
        if (client->links[other].stage != LINK_WELCOMED)
            return STATUS_OK;
    client->facts.ready = true;
    client->failures = 0;
    client_send(client, 0, &(struct message){.type = MSG_READY});
    return STATUS_OK;
}

/* The link to the lead stays up, so that the lead waits for this worker's done. */
static enum status receive_outcome(struct client *client, const struct message *outcome,
                                   struct error *err)
{
    struct client_facts *facts = &client->facts;
    if (!(facts->result = payload_copy(outcome->payload, (size_t)outcome->size)))
        return error_no_memory(err);
    bool known = outcome->status >= STATUS_OK && outcome->status <= STATUS_REFUSED;
    error_record(&facts->error, known ? (enum status)outcome->status : STATUS_FAILED,
                 "the job failed: %s", outcome->text);
    facts->over = true;
    facts->progress.step = outcome->step;
    facts->progress.epoch = client->declaration ? outcome->step / client->plan.epoch_steps : 0;
    close_links(client, 1);
    return STATUS_OK;
}

static void receive_error(struct client *client, int shard, const struct message *error)
{
    struct error err;
    if (error->status == STATUS_OK) {
        start_over(client, shard, error->text);
        return;
    }
    bool known = error->status > STATUS_OK && error->status <= STATUS_REFUSED;
    error_record(&err, known ? (enum status)error->status : STATUS_FAILED, "%s psd %d: %s",
                 error->status == STATUS_REFUSED ? "refused by" : "from", shard, error->text);
    client_fail(client, &err);
}

static enum status receive_from_lead(struct client *client, const struct message *message,
                                     struct error *err)
{
    switch (message->type) {
    case MSG_ASSIGN:
        return work_assign(client, message, err);
    case MSG_FETCH:
        return work_send_frozen(client, message, err);
    case MSG_ACCEPT:
        if (client->any_task && (message->task < client->config->cluster.workers ||
                                 message->task >= CONFIG_WORKERS_MAX))
            return error_set(err, STATUS_FAILED, "it gave this worker no index of an extra");
        client->facts.task = client->any_task ? (int)message->task : client->facts.task;
        client->links[0].stage = LINK_ACCEPTED;
        client->lead_is_durable = message->durable;
        client->lead_takes_rankings = message->rankings;
        client->lead_takes_extended = message->extended;
        client->lead_takes_tables = message->tables;
        client->offer_sent = false;
        return model_introduce(client, err);
    case MSG_OFFER:
        return model_receive_offer(client, message, err);
    case MSG_OUTCOME:
        return receive_outcome(client, message, err);
    case MSG_EPOCH:
        client->facts.progress.validation_loss = message->validation_loss;
        client->facts.progress.validation_metric = message->metric;
        return STATUS_OK;
    case MSG_NOTE:
        say(client, LEVEL_INFO, "psd 0 is %s", message->text);
        return STATUS_OK;
    default:
        return STATUS_OK;
    }
}

void *client_place(struct client *client, int shard, const struct message *header)
{
    return header->type == MSG_VALUES ? work_place_values(client, shard, header) : NULL;
}

void client_deliver(struct client *client, int shard, const struct message *message)
{
    struct error err;
    enum status status = STATUS_OK;
    client->links[shard].heard_us = client->now_us;
    if (message->type == MSG_PING)
        client_send(client, shard, &(struct message){.type = MSG_PONG, .id = message->id});
    else if (client->facts.over)
        return;
    else if (message->type == MSG_VALUES)
        status = work_receive_values(client, shard, message, &err);
    else if (message->type == MSG_FOUND)
        status = lookup_receive(client, message, &err);
    else if (message->type == MSG_ACK)
        push_acknowledged(client, shard, message);
    else if (message->type == MSG_GONE)
        work_gone(client, message->id);
    else if (message->type == MSG_WELCOME)
        status = receive_welcome(client, shard, message, &err);
    else if (message->type == MSG_ERROR)
        receive_error(client, shard, message);
    else if (shard == 0)
        status = receive_from_lead(client, message, &err);
    if (status != STATUS_OK) {
        error_prefix(&err, "psd %d", shard);
        client_fail(client, &err);
    }
}

void client_drained(struct client *client, int shard)
{
    client->links[shard].congested = false;
    push_drained(client, shard);
}

/* The shard that this worker is trying to reach, or -1. Once the lead has accepted it, the lead
 * keeps the deadline until it sends the welcome. */
static int sought_shard(const struct client *client)
{
    if (client->links[0].stage == LINK_ACCEPTED)
        return -1;
    for (int shard = 0; shard < client->shards; shard++)
        if (client->links[shard].stage != LINK_WELCOMED)
            return shard;
    return -1;
}

static void check_deadline(struct client *client, int shard)
{
    int64_t waited_us = client->now_us - client->dialling_since_us;
    const char *why =
        client->dial_error.status == STATUS_OK ? "no answer yet" : client->dial_error.text;
    if (waited_us >= client->config->timeouts.connect_us) {
        struct error err;
        error_record(&err, STATUS_TIMEOUT,
                     "gave up after %g s (timeouts.connect) of waiting for psd %d: %s",
                     (double)client->config->timeouts.connect_us / SECOND, shard, why);
        give_up(client, &err);
    } else if (client->now_us >= client->next_note_us) {
        client->next_note_us = client->now_us + NOTE_INTERVAL_US;
        say(client, LEVEL_INFO, "waiting for psd %d (%" PRId64 " s): %s", shard, waited_us / SECOND,
            why);
    }
}

static void tick(struct client *client)
{
    client->next_tick_us = client->now_us + client->tick_us;
    for (int shard = 0; shard < client->shards; shard++) {
        const struct shard_link *link = &client->links[shard];
        if (link->stage < LINK_GREETING)
            continue;
        if (client->now_us - link->heard_us >= client->config->timeouts.worker_us)
            start_over(client, shard, "silent for timeouts.worker");
        else if (link->stage > LINK_GREETING)
            client_send(client, shard, &(struct message){.type = MSG_PING});
    }
    int shard = sought_shard(client);
    if (shard >= 0)
        check_deadline(client, shard);
}

int64_t client_advance(struct client *client)
{
    if (client->fault.status != STATUS_OK && !client->facts.over)
        client_fail(client, &client->fault);
    if (!client->facts.over && client->now_us >= client->next_tick_us)
        tick(client);
    if (client->facts.over)
        return client->tick_us;
    int shard = client->facts.ready ? -1 : sought_shard(client);
    if (shard >= 0 && client->links[shard].stage == LINK_DOWN) {
        client->links[shard].stage = LINK_DIALLING;
        client->host.dial(client->host.context, shard, client->failures);
    }
    work_advance(client);
    return client->next_tick_us - client->now_us;
}
