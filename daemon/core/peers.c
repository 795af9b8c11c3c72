#include "daemon/core/peers.h"

#include <stdio.h>
#include <string.h>

#define HANDSHAKE_US (10 * SECOND)
#define REFUSALS_LOGGED_A_TICK 10

struct peer *peer_new(struct node *node, void *connection, enum standing standing, bool lends)
{
    struct peer *peer = ALLOC(struct peer, 1);
    *peer =
        (struct peer){node->peers->first, node,           connection,        .standing = standing,
                      .role = ROLE_SHARD, .lends = lends, .lent_step = NEVER};
    peer->since_us = peer->heard_us = peer->sent_us = node->now_us;
    return node->peers->first = peer;
}

struct peer *peer_new_pair(struct node *node)
{
    struct peer *shard = peer_new(node, NULL, PEER_SHARD, false);
    shard->twin = peer_new(node, NULL, PEER_LEAD, false);
    return shard->twin->twin = shard;
}

void peers_fini(struct peers *peers)
{
    for (struct peer_event event; peers_take_event(peers, &event); free(event.payload))
        free(event.text);
    for (struct peer *peer = peers->first; peer; peer = peer->next)
        peers->has_closed = peer->closed = true;
    peers_sweep(peers);
    free(peers->events);
}

void peer_identify(struct peer *peer, const struct message *hello)
{
    const struct server_host *host = &peer->node->host;
    peer->role = (enum role)hello->role;
    peer->task = peer->role == ROLE_CONTROL ? NOBODY : (int)hello->task;
    peer->instance = hello->instance ? hello->instance : host->random_id(host->context);
    peer->trained = hello->trained;
    peer->any_task = hello->any_task && peer->role == ROLE_WORKER;
    peer->has_own_slots = (hello->strict || peer->role == ROLE_SHARD) && !hello->any_slots;
}

void peer_set_task(struct peer *peer, int task)
{
    peer->task = task;
}

void peer_set_standing(struct peer *peer, enum standing standing)
{
    peer->standing = standing;
}

void peer_welcome(struct peer *peer, struct message welcome)
{
    peer->standing = PEER_WORKER;
    peer->welcomed = true;
    peer_send(peer, &welcome);
}

void peer_heard(struct peer *peer, const struct message *message)
{
    peer->heard_us = peer->node->now_us;
    peer->node->peers->bytes_received += message->size;
}

void peer_drained(struct peer *peer)
{
    peer->lent_step = NEVER;
    peer->congested = false;
}

bool peer_is_silent(const struct peer *peer)
{
    return !peer->twin &&
           peer->node->now_us - peer->heard_us > 2 * peer->node->tick_us + SECOND / 2;
}

/* A payload in a region is not copied: the queue is emptied before any values change. */
static void enqueue(struct peer *from, bool is_departure, const struct message *message)
{
    struct peers *peers = from->node->peers;
    RESERVE(peers->events, peers->event_count, peers->event_capacity);
    struct peer_event *event = &peers->events[peers->event_count++];
    *event = (struct peer_event){from, is_departure, *message, NULL, NULL};
    if (message->text)
        event->message.text = event->text = must(strdup(message->text));
    if (message->size > 0 && !message->region)
        event->message.payload = event->payload =
            memcpy(ALLOC(char, message->size), message->payload, (size_t)message->size);
}

bool peers_take_event(struct peers *peers, struct peer_event *out)
{
    if (peers->events_taken == peers->event_count) {
        peers->events_taken = peers->event_count = 0;
        return false;
    }
    *out = peers->events[peers->events_taken++];
    return true;
}

void peer_send(struct peer *peer, const struct message *message)
{
    if (!peer || peer->closed)
        return;
    if (peer->twin) {
        enqueue(peer->twin, false, message);
        return;
    }
    peer->sent_us = peer->node->now_us;
    peer->node->peers->bytes_sent += message->size;
    if (message->region)
        peer->lent_step = MIN_OF(peer->lent_step, message->step);
    if (peer->node->host.send(peer->connection, message) >= SEND_WINDOW_BYTES)
        peer->congested = true;
}

void peer_send_document(struct peer *peer, struct message message, const json_t *document)
{
    char *text = document ? must(json_dumps(document, JSON_COMPACT)) : NULL;
    message.payload = text;
    message.size = text ? (int64_t)strlen(text) : 0;
    peer_send(peer, &message);
    free(text);
}

static void spill(struct peer *peer, int64_t before_step)
{
    if (peer->lent_step >= before_step)
        return;
    peer->node->host.spill(peer->connection);
    peer->lent_step = NEVER;
}

void peers_spill(struct node *node, int64_t step)
{
    FOR_EACH_PEER(peer, node)
        spill(peer, step);
}

void peer_close(struct peer *peer, const char *why)
{
    if (!peer || peer->closed)
        return;
    peer->node->peers->has_closed = peer->closed = true;
    spill(peer, NEVER);
    enqueue(peer, true, &(struct message){.text = why});
    peer_close(peer->twin, why);
}

void peer_refuse(struct peer *peer, const struct error *why)
{
    if (peer->closed)
        return;
    if (peer->standing & (PEER_WORKER | PEER_SHARD | PEER_LEAD))
        say(peer->node, LEVEL_WARNING, "dropped %s %d: %s",
            peer->role == ROLE_WORKER ? "worker" : "psd", peer->task, why->text);
    else if (++peer->node->peers->refusals <= REFUSALS_LOGGED_A_TICK)
        say(peer->node, LEVEL_WARNING, "refused a connection: %s", why->text);
    peer_send(peer, &(struct message){.type = MSG_ERROR, .status = why->status, .text = why->text});
    peer_close(peer, "was dropped");
}

bool peers_shed(struct node *node)
{
    struct peer *oldest = NULL;
    FOR_EACH_PEER(peer, node)
        if (!peer->closed && !peer->request &&
            peer->standing & (PEER_NEW | PEER_CONTENDING | PEER_CONTROL))
            oldest = peer;
    peer_close(oldest, NULL);
    return oldest != NULL;
}

void peers_tick(struct node *node)
{
    int64_t now = node->now_us, timeout_us = node->config->timeouts.worker_us;
    if (node->peers->refusals > REFUSALS_LOGGED_A_TICK)
        say(node, LEVEL_WARNING, "refused %d more connections",
            node->peers->refusals - REFUSALS_LOGGED_A_TICK);
    node->peers->refusals = 0;
    FOR_EACH_PEER(peer, node) {
        if (peer->standing == PEER_NEW || peer->twin) {
            if (!peer->twin && now - peer->since_us >= HANDSHAKE_US)
                peer_close(peer, NULL);
        } else if (now - peer->heard_us >= timeout_us) {
            char why[64];
            snprintf(why, sizeof why, "was silent for %g s", in_seconds(timeout_us));
            peer_close(peer, why);
        } else if (now - MIN_OF(peer->heard_us, peer->sent_us) >= node->tick_us / 2) {
            peer_send(peer, &(struct message){.type = MSG_PING, .id = node->last_id});
        }
    }
}

void peers_sweep(struct peers *peers)
{
    for (struct peer **at = &peers->first; *at && peers->has_closed;) {
        struct peer *peer = *at;
        if (peer->closed) {
            *at = peer->next;
            free(peer);
        } else {
            at = &peer->next;
        }
    }
    peers->has_closed = false;
}
