/* The core's entry points, and the table that routes messages to its parts. */
#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "daemon/core/parts.h"

#define TERMINATE_GRACE_US (2 * SECOND)
#define DOCUMENT_VALUES_MAX (16 * VARIABLES_MAX)
#define REQUEST_PAYLOAD_MAX ((int64_t)(SHARED_VALUES_MAX * sizeof(double)))

void say(struct server *server, enum log_level level, const char *format, ...)
{
    char line[ERROR_TEXT_MAX + 128];
    va_list args;
    va_start(args, format);
    vsnprintf(line, sizeof line, format, args);
    va_end(args);
    server->host.log(server->host.context, level, line);
}

void submit(struct server *server, struct disk_job job)
{
    struct disk_job *owned = ALLOC(struct disk_job, 1);
    *owned = job;
    owned->era = server->era;
    server->host.disk(server->host.context, owned);
}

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

static void store_shared(void *context, const char *key, const json_t *value)
{
    ledger_record(context, key, value);
}

static void lead_init(struct server *server)
{
    const struct config *config = server->config;
    struct lead *lead = server->lead = ALLOC(struct lead, 1);
    lead->shards = ALLOC(struct shard_seat, config->cluster.shards);
    lead->members = ALLOC(struct member, config->cluster.workers);
    for (int task = 0; task < config->cluster.workers; task++)
        lead->members[task].expected_by_us = NEVER;
    lead->resumed_from = -1;
    progress_start(&lead->progress);
    shared_init(&lead->shared, config);
    lead->shared.store = store_shared;
    lead->shared.context = server;
    scheduler_init(server);
}

static void lead_fini(struct server *server)
{
    struct lead *lead = server->lead;
    for (int task = 0; task < server->config->cluster.workers; task++) {
        declaration_free(lead->members[task].declaration);
        free(lead->members[task].offer);
        free(lead->members[task].owed);
    }
    for (int task = 0; task < server->config->cluster.shards; task++)
        free(lead->shards[task].held);
    server->host.unshared->destroy(lead->gathered.region);
    scheduler_fini(server);
    shared_fini(&lead->shared);
    progress_fini(&lead->progress);
    free(lead->candidates);
    free(lead->build);
    free(lead->members);
    free(lead->shards);
    free(lead);
}

struct server *server_new(const struct config *config, const struct server_options *options,
                          const struct server_host *host)
{
    struct server *server = ALLOC(struct server, 1);
    server->config = config;
    server->options = *options;
    server->host = *host;
    server->settings = must(config_settings(config));
    server->instance = host->random_id(host->context);
    server->done = ALLOC(bool, config->cluster.workers);
    server->done_stored = ALLOC(bool, config->cluster.workers);
    server->terminate_by_us = NEVER;
    server->tick_us = pacing_tick_us(config);
    if (options->task == 0)
        lead_init(server);
    return server;
}

void server_free(struct server *server)
{
    if (!server)
        return;
    for (struct peer *peer = server->peers; peer; peer = peer->next) {
        if (peer->staging)
            barrier_unstage(server->barrier, peer->staging);
        request_drop(server, peer);
        peer->standing = PEER_CLOSED;
    }
    peers_sweep(server);
    if (server->lead)
        lead_fini(server);
    barrier_free(server->barrier);
    declaration_free(server->declaration);
    snapshot_free(server->restored);
    json_decref(server->restored_record);
    json_decref(server->recalled_outcome);
    json_decref(server->outcome.result);
    json_decref(server->settings);
    ledger_fini(&server->ledger);
    free(server->done);
    free(server->done_stored);
    free(server);
}

enum status server_recall(struct server *server, const char *key, const char *value,
                          struct error *err)
{
    json_t *json = json_loads(value, JSON_DECODE_ANY, NULL);
    bool understood = json != NULL;
    if (understood && strcmp(key, "outcome") == 0)
        server->recalled_outcome = json_incref(json);
    else if (understood && server->lead && !done_recall(server, key))
        understood = shared_recall(&server->lead->shared, key, json);
    json_decref(json);
    if (!understood)
        return error_set(err, STATUS_FAILED, "the journal in %s has a damaged entry \"%s\"",
                         server->config->state.dir, key);
    return STATUS_OK;
}

enum status server_start(struct server *server, int64_t now_us, struct error *err)
{
    server->real_now_us = now_us;
    enum status status = outcome_recall(server, err);
    if (status == STATUS_OK && server->lead) {
        const struct config *config = server->config;
        if (config->sync.async && config->sync.max_staleness + 1 < config->cluster.workers)
            say(server, LEVEL_WARNING,
                "sync.max_staleness lets only %d of the %d workers compute at a time",
                config->sync.max_staleness + 1, config->cluster.workers);
        shared_finish_recall(&server->lead->shared);
        recovery_restart(server);
    }
    return status;
}

void server_set_time(struct server *server, int64_t now_us)
{
    server->now_us += pacing_credit_us(now_us - server->real_now_us, server->tick_us);
    server->real_now_us = now_us;
}

struct peer *server_accept(struct server *server, void *connection, bool shared)
{
    struct peer *peer = peer_new(server, connection, PEER_NEW);
    peer->shared = shared;
    return peer;
}

#define ANYONE (PEER_NEW | PEER_CONTENDING | PEER_WORKER | PEER_FOLLOWER | PEER_CONTROL | PEER_LEAD)

static const struct route {
    enum message_type type;
    unsigned senders; /* Of enum standing. */
    bool lead_only;
    handler *handle;
    int64_t payload_max;
    /* For tensors, in place of `payload_max`. */
    enum status (*place)(struct server *, struct peer *, const struct message *, void **,
                         struct error *);
} routes[] = {
    {MSG_PUSH, PEER_WORKER, false, on_push, 0, pushes_place},
    {MSG_PULL, PEER_WORKER | PEER_LEAD, false, on_pull, 0, NULL},
    {MSG_CLOSED, PEER_FOLLOWER, true, on_shard_message, 0, NULL},
    {MSG_PING, ANYONE & ~PEER_NEW, false, on_ping, 0, NULL},
    {MSG_PONG, ANYONE & ~PEER_NEW, false, on_pong, 0, NULL},
    {MSG_HELLO, PEER_NEW, false, on_hello, WIRE_HELLO_MAX, NULL},
    {MSG_OFFER, PEER_WORKER, true, on_offer, WIRE_DOCUMENT_MAX, NULL},
    {MSG_DECLARE, PEER_WORKER, true, on_declare, WIRE_DOCUMENT_MAX, NULL},
    {MSG_READY, PEER_WORKER, true, on_ready, 0, NULL},
    {MSG_SCORE, PEER_WORKER, true, on_score, 0, NULL},
    {MSG_SKIP, PEER_WORKER, true, on_skip, 0, NULL},
    {MSG_LEAVE, PEER_WORKER | PEER_CONTENDING, false, on_leave, 0, NULL},
    {MSG_REQUEST, PEER_CONTROL | PEER_FOLLOWER, true, on_request, REQUEST_PAYLOAD_MAX, NULL},
    {MSG_READY, PEER_FOLLOWER, true, on_shard_message, 0, NULL},
    {MSG_HOLDS, PEER_FOLLOWER, true, on_shard_message, 0, NULL},
    {MSG_REPORT, PEER_FOLLOWER, true, on_shard_message, 0, NULL},
    {MSG_LACKS, PEER_FOLLOWER, true, on_shard_message, 0, NULL},
    {MSG_ERROR, PEER_FOLLOWER, true, on_shard_message, 0, NULL},
    {MSG_VALUES, PEER_FOLLOWER, true, on_gathered_values, LAYOUT_CHUNK_MAX * sizeof(float), NULL},
    {MSG_GONE, PEER_FOLLOWER, true, on_gathered_gone, 0, NULL},
    {MSG_ACCEPT, PEER_LEAD, false, on_accept, 0, NULL},
    {MSG_ORDER, PEER_LEAD, false, on_order, WIRE_DOCUMENT_MAX, NULL},
    {MSG_DONE, PEER_LEAD, false, on_done, 0, NULL},
    {MSG_ERROR, PEER_LEAD, false, on_lead_error, 0, NULL},
    {MSG_REPLY, PEER_LEAD, false, on_lead_reply, WIRE_HELLO_MAX, NULL},
    {MSG_UNKNOWN, ANYONE & ~PEER_NEW, false, NULL, WIRE_HELLO_MAX, NULL},
};

static enum status find_route(const struct server *server, const struct peer *peer,
                              const struct message *message, const struct route **out,
                              struct error *err)
{
    const char *name = message_name(message->type);
    for (const struct route *route = routes; route < routes + COUNT_OF(routes); route++) {
        if (route->type != message->type || !(route->senders & peer->standing) ||
            (route->lead_only && !server->lead))
            continue;
        if (!route->place && message->size > route->payload_max)
            return error_set(err, STATUS_INVALID,
                             "\"%s\" has a payload of %" PRId64 " bytes; the limit is %" PRId64,
                             name, message->size, route->payload_max);
        if (message->borrowed && message->type != MSG_PUSH)
            return error_set(err, STATUS_INVALID, "\"%s\" cannot lend its payload", name);
        *out = route;
        return STATUS_OK;
    }
    return error_set(err, STATUS_INVALID, "\"%s\" is out of place %s", name,
                     peer->standing == PEER_NEW ? "before hello" : "on this connection");
}

void *server_place(struct server *server, struct peer *peer, const struct message *header)
{
    struct error err;
    const struct route *route = NULL;
    void *into = NULL;
    enum status status = find_route(server, peer, header, &route, &err);
    if (status == STATUS_OK && route->place)
        status = route->place(server, peer, header, &into, &err);
    if (status != STATUS_OK)
        peer_refuse(server, peer, &err);
    return into;
}

void server_deliver(struct server *server, struct peer *peer, const struct message *message)
{
    struct error err;
    const struct route *route = NULL;
    peer->heard_us = server->now_us;
    server->bytes_received += message->size;
    enum status status = find_route(server, peer, message, &route, &err);
    if (status == STATUS_OK && route->handle)
        status = route->handle(server, peer, message, &err);
    if (status != STATUS_OK)
        peer_refuse(server, peer, &err);
}

void server_drained(struct server *server, struct peer *peer)
{
    peer->lent_step = NEVER;
    if (!peer->congested)
        return;
    peer->congested = false;
    pulls_feed(server, peer);
    if (server->lead && peer->standing == PEER_CONTROL)
        requests_feed(server, peer);
    if (server->lead && peer->standing == PEER_WORKER)
        offers_feed(server, &server->lead->members[peer->task]);
}

void server_disk_done(struct server *server, struct disk_job *job)
{
    if (job->work == DISK_JOURNAL) {
        ledger_committed(server, job);
    } else if (job->work == DISK_OUTPUT && server->lead) {
        server->lead->gathered.in_output = false;
        server->lead->output_written = job->era == server->era;
        if (job->status != STATUS_OK)
            job_fail(server, &job->error);
    } else if (job->era == server->era) {
        orders_disk_done(server, job);
    }
    disk_job_free(job);
}

void server_terminate(struct server *server)
{
    if (is_terminating(server))
        return;
    server->terminate_by_us = server->now_us + TERMINATE_GRACE_US;
    if (server->barrier && is_durable(server) && !is_over(server))
        peer_send(server, server->upstream, &(struct message){.type = MSG_REQUEST, .op = OP_SAVE});
}

static void tick(struct server *server)
{
    server->next_tick_us = server->now_us + server->tick_us;
    peers_tick(server);
    if (server->lead) {
        members_tick(server);
        status_tick(server);
    }
    waits_tick(server);
}

/* One part's action can enable another's. These change whenever that can be so. */
struct landmarks {
    int64_t last_id, phase, verdict, waiting_requests, gathered;
};

static struct landmarks landmarks_of(const struct server *server)
{
    const struct lead *lead = server->lead;
    return (struct landmarks){server->last_id, lead->phase, server->outcome.verdict,
                              lead->waiting_requests, lead->gathered.id};
}

static void advance_lead(struct server *server)
{
    struct landmarks before, after = landmarks_of(server);
    do {
        before = after;
        members_advance(server);
        recovery_advance(server);
        course_advance(server);
        outcome_advance(server);
        requests_advance(server);
        after = landmarks_of(server);
    } while (memcmp(&before, &after, sizeof before) != 0 || server->lead->members_dirty);
}

int64_t server_advance(struct server *server)
{
    server->wake_us = NEVER;
    if (!server->exiting) {
        if (server->now_us >= server->next_tick_us)
            tick(server);
        pushes_advance(server);
        if (server->lead)
            advance_lead(server);
        else
            follower_advance(server);
    }
    ending_advance(server);
    ledger_advance(server);
    if (server->has_closed_peers)
        peers_sweep(server);
    wake_by(server, server->exiting ? server->now_us + server->tick_us : server->next_tick_us);
    return MAX_OF(server->wake_us - server->now_us, 0);
}

bool server_has_ended(const struct server *server, enum status *status)
{
    *status = server->exit_status;
    return server->ended;
}

bool server_is_training(const struct server *server)
{
    return server->barrier && !is_over(server) &&
           server->now_us - server->progress_us < 100 * MILLISECOND;
}
