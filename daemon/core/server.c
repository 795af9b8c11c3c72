/* The core's entry points. It routes messages to the two roles, empties the queue of events between
 * them, and advances each in turn until neither has more to do. */
#include "daemon/core/server.h"

#include <inttypes.h>
#include <string.h>

#include "daemon/core/hello.h"
#include "daemon/core/journal_queue.h"
#include "daemon/core/lead/lead.h"
#include "daemon/core/lead/status.h"
#include "daemon/core/shard/follower.h"

struct server {
    struct node node;
    struct peers peers;
    struct journal_queue journal;
    struct shard shard;
    struct lead *lead; /* One of these two is NULL. */
    struct follower *follower;
    int64_t settings_size, next_tick_us;
};

struct server *server_new(const struct config *config, const struct server_options *options,
                          const struct server_host *host)
{
    struct server *server = ALLOC(struct server, 1);
    struct node *node = server->journal.node = server->shard.node = &server->node;
    node_init(node, config, options, host, &server->peers, &server->journal);
    server->settings_size = (int64_t)json_dumpb(node->settings, NULL, 0, JSON_ENSURE_ASCII);
    if (options->task == 0)
        server->lead = lead_new(node);
    else
        server->follower = follower_new(&server->shard);
    return server;
}

void server_free(struct server *server)
{
    if (!server)
        return;
    lead_free(server->lead);
    follower_free(server->follower);
    shard_fini(&server->shard);
    peers_fini(&server->peers);
    journal_queue_fini(&server->journal);
    node_fini(&server->node);
    free(server);
}

enum status server_recall(struct server *server, const char *key, const char *value,
                          struct error *err)
{
    json_t *json = json_loads(value, JSON_DECODE_ANY, NULL);
    bool understood = json && (!server->lead || lead_recall(server->lead, key, json));
    if (understood && server->follower && strcmp(key, OUTCOME_KEY) == 0)
        outcome_recall(&server->follower->outcome, json);
    json_decref(json);
    if (!understood)
        return error_set(err, STATUS_FAILED, "the journal in %s has a damaged entry \"%s\"",
                         server->node.config->state.dir, key);
    return STATUS_OK;
}

enum status server_start(struct server *server, int64_t now_us, struct error *err)
{
    node_set_time(&server->node, now_us);
    return server->lead ? lead_start(server->lead, err) : follower_start(server->follower, err);
}

void server_set_time(struct server *server, int64_t now_us)
{
    node_set_time(&server->node, now_us);
}

#define JOINED (PEER_CONTENDING | PEER_WORKER | PEER_SHARD | PEER_CONTROL | PEER_LEAD)
#define OWN_SHARD (PEER_LEAD << 1) /* Either end of the link in memory. */
#define TENSOR (-1)                /* A payload that the barrier checks and places. */

enum { TO_ANY = 1, TO_LEAD = 2, TO_FOLLOWER = 4, TO_SHARD = 8 };

static const struct route {
    enum message_type type;
    unsigned senders, receivers;
    int64_t payload_max;
} routes[] = {
    {MSG_PUSH, PEER_WORKER, TO_LEAD | TO_SHARD, TENSOR},
    {MSG_PULL, PEER_WORKER | PEER_LEAD, TO_SHARD, 0},
    {MSG_HELD, PEER_WORKER, TO_LEAD, 0},
    {MSG_ROWS, PEER_WORKER, TO_SHARD, TABLE_PIECE_BYTES},
    {MSG_LOOKUP, PEER_WORKER, TO_SHARD, TABLE_PIECE_BYTES},
    {MSG_CENSUS, PEER_SHARD, TO_LEAD, TABLES_MAX * sizeof(struct table_census)},
    {MSG_ACK, OWN_SHARD, TO_LEAD, 0},
    {MSG_CLOSED, PEER_SHARD, TO_LEAD, 0},
    {MSG_SQUARES, PEER_SHARD, TO_LEAD, sizeof(struct squares)},
    {MSG_PING, JOINED, TO_ANY, 0},
    {MSG_PONG, JOINED, TO_ANY | TO_LEAD, 0},
    {MSG_HELLO, PEER_NEW, TO_LEAD | TO_FOLLOWER, WIRE_HELLO_MAX},
    {MSG_OFFER, PEER_WORKER, TO_LEAD, WIRE_DOCUMENT_MAX},
    {MSG_DECLARE, PEER_WORKER, TO_LEAD, WIRE_DOCUMENT_MAX},
    {MSG_READY, PEER_WORKER | PEER_SHARD, TO_LEAD, 0},
    {MSG_SCORE, PEER_WORKER, TO_LEAD, MEANS_MAX * sizeof(double) + RANKING_BYTES_MAX},
    {MSG_SKIP, PEER_WORKER, TO_LEAD, 0},
    {MSG_LEAVE, PEER_WORKER | PEER_CONTENDING, TO_ANY, 0},
    {MSG_REQUEST, PEER_CONTROL | PEER_SHARD, TO_LEAD, SHARED_VALUES_MAX * sizeof(double)},
    {MSG_HOLDS, PEER_SHARD, TO_LEAD, 0},
    {MSG_REPORT, PEER_SHARD, TO_LEAD, 0},
    {MSG_LACKS, PEER_SHARD, TO_LEAD, 0},
    {MSG_VALUES, PEER_SHARD | PEER_WORKER, TO_LEAD, LAYOUT_CHUNK_MAX * sizeof(float)},
    {MSG_SUMMARISE, PEER_LEAD, TO_SHARD, 0},
    {MSG_SCAN, PEER_LEAD, TO_SHARD, 0},
    {MSG_FIND, PEER_LEAD, TO_SHARD, SHARED_VALUES_MAX * sizeof(int64_t)},
    {MSG_SUMMARY, PEER_SHARD, TO_LEAD, TABLES_MAX * sizeof(struct table_summary)},
    {MSG_ROWS, PEER_SHARD, TO_LEAD, WIRE_DOCUMENT_MAX},
    {MSG_GONE, PEER_SHARD, TO_LEAD, 0},
    {MSG_ERROR, PEER_SHARD | PEER_LEAD, TO_LEAD | TO_FOLLOWER, 0},
    {MSG_ORDER, PEER_LEAD, TO_FOLLOWER | TO_SHARD, WIRE_DOCUMENT_MAX},
    {MSG_ACCEPT, PEER_LEAD, TO_FOLLOWER, 0},
    {MSG_DONE, PEER_LEAD, TO_FOLLOWER, 0},
    {MSG_REPLY, PEER_LEAD, TO_FOLLOWER, WIRE_HELLO_MAX},
    {MSG_UNKNOWN, JOINED, TO_ANY, WIRE_HELLO_MAX},
};

/* Gives the parts of this psd that take the message. */
static enum status route(const struct server *server, const struct peer *peer,
                         const struct message *message, unsigned *receivers, struct error *err)
{
    const char *name = message_name(message->type);
    for (const struct route *it = routes; it < routes + COUNT_OF(routes); it++) {
        *receivers = it->receivers & ~(unsigned)(server->lead ? TO_FOLLOWER : TO_LEAD);
        if (it->type != message->type || !*receivers ||
            !(it->senders & (peer->standing | (peer->twin ? OWN_SHARD : 0))))
            continue;
        /* A rightful hello carries the same settings as ours, however long they are. */
        int64_t limit = it->payload_max + (it->type == MSG_HELLO ? server->settings_size : 0);
        if (it->payload_max == TENSOR || peer->twin)
            return STATUS_OK;
        if (message->size > limit)
            return error_set(err, STATUS_INVALID,
                             "\"%s\" has a payload of %" PRId64 " bytes; the limit is %" PRId64,
                             name, message->size, limit);
        return message->borrowed && message->type != MSG_ROWS
                   ? error_set(err, STATUS_INVALID, "\"%s\" cannot lend its payload", name)
                   : STATUS_OK;
    }
    return error_set(err, STATUS_INVALID, "\"%s\" is out of place %s", name,
                     peer->standing == PEER_NEW ? "before hello" : "on this connection");
}

static void deliver(struct server *server, struct peer *peer, const struct message *message)
{
    struct error err;
    unsigned to = 0;
    enum status status = route(server, peer, message, &to, &err);
    if (status == STATUS_OK && message->type == MSG_HELLO &&
        (status = hello_check(&server->node, message, &err)) == STATUS_OK)
        peer_identify(peer, message);
    if (status == STATUS_OK && message->type == MSG_LEAVE)
        peer_close(peer, NULL);
    /* On a congested connection, what is queued will do as a sign of life. */
    if (status == STATUS_OK && message->type == MSG_PING && !peer->congested)
        peer_send(peer, &(struct message){.type = MSG_PONG, .id = message->id});
    if (status == STATUS_OK && to & TO_LEAD)
        status = lead_deliver(server->lead, peer, message, &err);
    if (status == STATUS_OK && to & TO_FOLLOWER)
        status = follower_deliver(server->follower, peer, message, &err);
    if (status == STATUS_OK && to & TO_SHARD)
        status = shard_deliver(&server->shard, peer, message, &err);
    if (status != STATUS_OK)
        peer_refuse(peer, &err);
}

/* The host hears last, as the shard may have to copy what the peer had lent it. */
static void depart(struct server *server, struct peer *peer, const char *why)
{
    if (server->lead)
        lead_forget(server->lead, peer, why);
    else if (peer->standing == PEER_LEAD)
        follower_lose_lead(server->follower, why);
    shard_forget(&server->shard, peer);
    if (!peer->twin)
        server->node.host.close(peer->connection);
}

/* Every entry point ends with this, so that no event is ever seen ahead of an earlier close.
 * Returns whether there was anything to do. */
static bool drain(struct server *server)
{
    bool any = false;
    if (server->node.exiting)
        FOR_EACH_PEER(peer, &server->node)
            peer_close(peer, NULL);
    for (struct peer_event event; peers_take_event(&server->peers, &event); any = true) {
        if (event.is_departure)
            depart(server, event.peer, event.message.text);
        else if (!event.peer->closed)
            deliver(server, event.peer, &event.message);
        free(event.text);
        free(event.payload);
    }
    return any;
}

struct peer *server_accept(struct server *server, void *connection, bool lends)
{
    return peer_new(&server->node, connection, PEER_NEW, lends);
}

struct peer *server_dialled(struct server *server, void *connection)
{
    return follower_dialled(server->follower, connection);
}

void server_dial_failed(struct server *server, const struct error *why)
{
    follower_dial_failed(server->follower, why);
}

void *server_place(struct server *server, struct peer *peer, const struct message *header)
{
    struct error err;
    unsigned to = 0;
    void *into = NULL;
    enum status status = route(server, peer, header, &to, &err);
    if (status == STATUS_OK && header->type == MSG_PUSH)
        status = shard_place(&server->shard, peer, header, &into, &err);
    if (status != STATUS_OK)
        peer_refuse(peer, &err);
    drain(server);
    return peer->closed ? NULL : into;
}

void server_deliver(struct server *server, struct peer *peer, const struct message *message)
{
    peer_heard(peer, message);
    deliver(server, peer, message);
    drain(server);
}

void server_drained(struct server *server, struct peer *peer)
{
    bool was_congested = peer->congested;
    peer_drained(peer);
    if (was_congested)
        shard_feed(&server->shard, peer);
    if (was_congested && server->lead)
        lead_feed(server->lead, peer);
}

void server_lost(struct server *server, struct peer *peer, const struct error *why)
{
    if (why->status == STATUS_FAILED)
        peer_close(peer, "hung up");
    else
        peer_refuse(peer, why);
    drain(server);
}

bool server_shed(struct server *server)
{
    return peers_shed(&server->node) && drain(server);
}

static void lose_journal(struct server *server)
{
    if (server->lead)
        job_abandon(&server->lead->job, &server->journal.failure);
    else
        shard_fail(&server->shard, &server->journal.failure);
}

void server_disk_done(struct server *server, struct disk_job *job)
{
    if (job->work == DISK_OUTPUT || job->work == DISK_RESULT)
        job_disk_done(&server->lead->job, job);
    else if (job->work == DISK_OUTPUT_ROWS)
        output_rows_written(&server->lead->job.output, job);
    else if (job->work == DISK_DIGEST)
        gather_digested(&server->lead->job.gather, job);
    else if (job->work == DISK_HISTORY)
        live_history_written(&server->lead->history, job);
    else if (job->work == DISK_READ_FROZEN || job->work == DISK_WRITE_FROZEN)
        frozen_disk_done(&server->lead->job.frozen, job);
    else if (job->work != DISK_JOURNAL)
        shard_disk_done(&server->shard, job);
    else if (!journal_queue_committed(&server->journal, job))
        lose_journal(server);
    disk_job_free(job);
    drain(server);
}

void server_terminate(struct server *server)
{
    if (server->follower && !is_terminating(&server->node))
        follower_ask_for_checkpoint(server->follower);
    node_terminate(&server->node);
}

static void tick(struct server *server)
{
    server->next_tick_us = server->node.now_us + server->node.tick_us;
    peers_tick(&server->node);
    drain(server);
    if (server->lead)
        lead_tick(server->lead);
    else
        follower_tick(server->follower);
}

/* Returns whether anything happened that could let more happen. */
static bool advance_roles(struct server *server)
{
    if (server->lead && !server->shard.lead) { /* Shard 0 dials its lead, as followers do. */
        struct peer *seat = peer_new_pair(&server->node);
        shards_seat(&server->lead->job.shards, seat);
        shard_link(&server->shard, seat->twin);
        shard_report_for_duty(&server->shard);
    }
    do
        drain(server);
    while (shard_advance(&server->shard));
    if (server->follower)
        follower_advance(server->follower);
    return server->lead && lead_advance(server->lead);
}

int64_t server_advance(struct server *server)
{
    struct node *node = &server->node;
    if (!node->exiting && node->now_us >= server->next_tick_us)
        tick(server);
    drain(server);
    for (bool moved = true; moved;) {
        moved = !node->exiting && advance_roles(server);
        if (!journal_queue_advance(&server->journal)) {
            lose_journal(server);
            moved = true;
        }
        moved |= drain(server) || (server->lead && !server->shard.lead && !node->exiting);
    }
    if (node->exiting)
        shard_stop_updating(&server->shard);
    peers_sweep(&server->peers);
    node_time_has_come(node, server->next_tick_us);
    return node_take_idle_us(node);
}

bool server_has_ended(const struct server *server, enum status *status)
{
    *status = server->journal.broken ? STATUS_FAILED : server->node.exit_status;
    return server->node.exiting && journal_queue_is_idle(&server->journal);
}

bool server_is_training(const struct server *server)
{
    return server->shard.barrier &&
           server->node.now_us - server->node.progress_us < 100 * MILLISECOND;
}

json_t *server_status(const struct server *server)
{
    return server->lead ? status_of(&server->lead->admission) : follower_status(server->follower);
}

struct server_parts server_inspect(const struct server *server)
{
    return (struct server_parts){&server->shard, server->lead ? &server->lead->job : NULL,
                                 server->lead ? &server->lead->job.outcome
                                              : &server->follower->outcome};
}
