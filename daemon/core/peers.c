/* Connections: sending, closing, and noticing silence. */
#include <stdio.h>
#include <string.h>

#include "daemon/core/parts.h"

#define HANDSHAKE_US (10 * SECOND)
#define REFUSALS_LOGGED_A_TICK 10

struct peer *peer_new(struct server *server, void *connection, enum standing standing)
{
    struct peer *peer = ALLOC(struct peer, 1);
    peer->next = server->peers;
    peer->connection = connection;
    peer->standing = standing;
    peer->lent_step = NEVER;
    peer->since_us = peer->heard_us = peer->sent_us = server->now_us;
    return server->peers = peer;
}

void peer_send(struct server *server, struct peer *peer, const struct message *message)
{
    if (!peer || peer->standing == PEER_CLOSED)
        return;
    peer->sent_us = server->now_us;
    server->bytes_sent += message->size;
    if (server->host.send(peer->connection, message) >= SEND_WINDOW_BYTES)
        peer->congested = true;
}

void peer_send_document(struct server *server, struct peer *peer, struct message message,
                        const json_t *document)
{
    char *text = document ? must(json_dumps(document, JSON_COMPACT)) : NULL;
    message.payload = text;
    message.size = text ? (int64_t)strlen(text) : 0;
    peer_send(server, peer, &message);
    free(text);
}

void peer_close(struct server *server, struct peer *peer, const char *why)
{
    if (!peer || peer->standing == PEER_CLOSED)
        return;
    enum standing was = peer->standing;
    peer->standing = PEER_CLOSED;
    peer->pull.active = false;
    server->has_closed_peers = true;
    if (peer->lent_step != NEVER)
        server->host.spill(peer->connection);
    request_drop(server, peer);
    if (was == PEER_WORKER)
        pushes_forget(server, peer);
    server->host.close(peer->connection);

    if (was == PEER_LEAD)
        follower_lost_lead(server, why);
    else if (was == PEER_FOLLOWER)
        shard_gone(server, peer->task, why);
    else if (was == PEER_WORKER && server->lead)
        member_gone(server, peer->task, why);
}

void peer_refuse(struct server *server, struct peer *peer, const struct error *why)
{
    if (peer->standing == PEER_CLOSED)
        return;
    if (peer->standing == PEER_WORKER || peer->standing == PEER_FOLLOWER ||
        peer->standing == PEER_LEAD)
        say(server, LEVEL_WARNING, "dropped %s %d: %s",
            peer->role == ROLE_WORKER ? "worker" : "psd", peer->task, why->text);
    else if (++server->refusals <= REFUSALS_LOGGED_A_TICK)
        say(server, LEVEL_WARNING, "refused a connection: %s", why->text);
    peer_send(server, peer,
              &(struct message){.type = MSG_ERROR, .status = why->status, .text = why->text});
    peer_close(server, peer, "was dropped");
}

void server_lost(struct server *server, struct peer *peer, const struct error *why)
{
    if (why->status == STATUS_FAILED)
        peer_close(server, peer, "hung up");
    else
        peer_refuse(server, peer, why);
}

bool server_shed(struct server *server)
{
    struct peer *stranger = NULL, *idler = NULL;
    for (struct peer *peer = server->peers; peer; peer = peer->next) { /* Newest first. */
        if (peer->standing & (PEER_NEW | PEER_CONTENDING))
            stranger = peer;
        else if (peer->standing == PEER_CONTROL && peer->request.stage == REQUEST_NONE)
            idler = peer;
    }
    struct peer *victim =
        !stranger || (idler && idler->since_us < stranger->since_us) ? idler : stranger;
    peer_close(server, victim, NULL);
    return victim != NULL;
}

void peers_spill(struct server *server, int64_t before_step)
{
    for (struct peer *peer = server->peers; peer; peer = peer->next) {
        if (peer->standing == PEER_CLOSED || peer->lent_step >= before_step)
            continue;
        server->host.spill(peer->connection);
        peer->lent_step = NEVER;
    }
}

enum status on_ping(struct server *server, struct peer *peer, const struct message *message,
                    struct error *err)
{
    (void)err;
    if (!peer->congested) /* Else what is queued will do as a sign of life. */
        peer_send(server, peer, &(struct message){.type = MSG_PONG, .id = message->id});
    return STATUS_OK;
}

void peers_tick(struct server *server)
{
    int64_t now = server->now_us, timeout_us = server->config->timeouts.worker_us;
    if (server->refusals > REFUSALS_LOGGED_A_TICK)
        say(server, LEVEL_WARNING, "refused %d more connections",
            server->refusals - REFUSALS_LOGGED_A_TICK);
    server->refusals = 0;
    for (struct peer *peer = server->peers; peer; peer = peer->next) {
        if (peer->standing == PEER_NEW) {
            if (now - peer->since_us >= HANDSHAKE_US)
                peer_close(server, peer, NULL);
        } else if (now - peer->heard_us >= timeout_us) {
            char why[64];
            snprintf(why, sizeof why, "was silent for %g s", in_seconds(timeout_us));
            peer_close(server, peer, why);
        } else if (now - MIN_OF(peer->heard_us, peer->sent_us) >= server->tick_us / 2) {
            peer_send(server, peer, &(struct message){.type = MSG_PING, .id = server->last_id});
        }
    }
}

void peers_sweep(struct server *server)
{
    for (struct peer **at = &server->peers; *at;) {
        struct peer *peer = *at;
        if (peer->standing == PEER_CLOSED) {
            *at = peer->next;
            free(peer);
        } else {
            at = &peer->next;
        }
    }
    server->has_closed_peers = false;
}
