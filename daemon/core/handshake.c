/* Who may come in: the job, the version, the settings, and one holder for each task index. */
#include <inttypes.h>
#include <string.h>

#include "daemon/core/parts.h"

static const char *role_name(enum role role)
{
    return role == ROLE_WORKER ? "worker" : "psd";
}

static enum status check_identity(const struct server *server, const struct message *hello,
                                  struct error *err)
{
    const struct config *config = server->config;
    if (strcmp(hello->magic, WIRE_MAGIC) != 0)
        return error_set(err, STATUS_REFUSED, "hello lacks psd's magic string");
    if (hello->version != WIRE_VERSION)
        return error_set(err, STATUS_REFUSED,
                         "protocol version %" PRId64
                         " is not spoken here; this psd speaks version %d",
                         hello->version, WIRE_VERSION);
    if (strcmp(hello->job, config->job) != 0)
        return error_set(err, STATUS_REFUSED, "job differs: this psd serves \"%s\", not \"%s\"",
                         config->job, hello->job);
    if (hello->shard != server->options.task || (hello->role != ROLE_WORKER && !server->lead))
        return error_set(err, STATUS_REFUSED,
                         "this is psd %d, not psd %" PRId64 "; check the order of cluster.ps",
                         server->options.task,
                         hello->role == ROLE_WORKER || server->lead ? hello->shard : 0);
    return STATUS_OK;
}

static enum status check_task(const struct server *server, const struct message *hello,
                              struct error *err)
{
    bool is_worker = hello->role == ROLE_WORKER;
    int count = is_worker ? server->config->cluster.workers : server->config->cluster.shards;
    if (hello->role != ROLE_CONTROL && (hello->task < !is_worker || hello->task >= count))
        return error_set(err, STATUS_REFUSED,
                         "there is no place for %s %" PRId64 ": the job has %d, numbered from 0",
                         role_name((enum role)hello->role), hello->task, count);
    return STATUS_OK;
}

static enum status check_settings(const struct server *server, const struct message *hello,
                                  struct error *err)
{
    if (hello->size == 0 && hello->role != ROLE_SHARD)
        return STATUS_OK;
    json_t *settings;
    enum status status = parse_payload(hello, &settings, err);
    if (status == STATUS_OK)
        status = settings_match_peer(server->settings, settings,
                                     hello->strict || hello->role == ROLE_SHARD, err);
    if (status != STATUS_OK && hello->role != ROLE_CONTROL)
        error_prefix(err, "%s %" PRId64 " does not match the job",
                     role_name((enum role)hello->role), hello->task);
    json_decref(settings);
    return status;
}

static struct peer *holder_of(const struct server *server, const struct peer *newcomer)
{
    const struct lead *lead = server->lead;
    return newcomer->role == ROLE_WORKER ? lead->members[newcomer->task].peer
                                         : lead->shards[newcomer->task].peer;
}

static void admit(struct server *server, struct peer *peer)
{
    static const enum standing standings[] = {
        [ROLE_WORKER] = PEER_WORKER, [ROLE_SHARD] = PEER_FOLLOWER, [ROLE_CONTROL] = PEER_CONTROL};
    peer->standing = standings[peer->role];
    peer_send(server, peer,
              &(struct message){.type = MSG_ACCEPT,
                                .version = WIRE_VERSION,
                                .generation = server->generation,
                                .since = server->lead->shared.settled,
                                .durable = is_durable(server)});
    if (peer->role == ROLE_WORKER)
        member_join(server, peer);
    else if (peer->role == ROLE_SHARD)
        shard_join(server, peer);
}

/* The holder keeps its index if it answers this ping; silence loses it in the usual way. */
static void contend(struct server *server, struct peer *peer, struct peer *holder)
{
    peer->standing = PEER_CONTENDING;
    peer->challenge = ++server->last_id;
    peer_send(server, holder, &(struct message){.type = MSG_PING, .id = peer->challenge});
}

/* A follower admits any worker that the lead has welcomed to the current generation. */
static void admit_to_follower(struct server *server, struct peer *peer, int64_t generation)
{
    if (!server->barrier || generation != server->generation) {
        peer_send(
            server, peer,
            &(struct message){.type = MSG_ERROR, .text = "the job has gone back to a checkpoint"});
        peer_close(server, peer, NULL);
        return;
    }
    peer->standing = PEER_WORKER;
    send_welcome(server, peer);
}

enum status on_hello(struct server *server, struct peer *peer, const struct message *message,
                     struct error *err)
{
    enum status status = check_identity(server, message, err);
    if (status == STATUS_OK)
        status = check_settings(server, message, err);
    if (status == STATUS_OK)
        status = check_task(server, message, err);
    if (status != STATUS_OK)
        return status;

    peer->role = (enum role)message->role;
    peer->task = peer->role == ROLE_CONTROL ? NOBODY : (int)message->task;
    peer->instance =
        message->instance ? message->instance : server->host.random_id(server->host.context);
    peer->trained = message->trained;
    if (!server->lead) {
        admit_to_follower(server, peer, message->generation);
        return STATUS_OK;
    }
    struct peer *holder = peer->role == ROLE_CONTROL ? NULL : holder_of(server, peer);
    if (holder && holder->instance == peer->instance) { /* Its old connection is dead to it. */
        peer_close(server, holder, peer->role == ROLE_SHARD ? "dialled again" : NULL);
        holder = holder_of(server, peer);
    }
    if (holder)
        contend(server, peer, holder);
    else
        admit(server, peer);
    return STATUS_OK;
}

static bool contends_for(const struct peer *peer, enum role role, int task)
{
    return peer->standing == PEER_CONTENDING && peer->role == role && peer->task == task;
}

enum status on_pong(struct server *server, struct peer *peer, const struct message *message,
                    struct error *err)
{
    if (!server->lead || !(peer->standing & (PEER_WORKER | PEER_FOLLOWER)) ||
        message->id <= peer->challenge)
        return STATUS_OK;
    peer->challenge = message->id;
    for (struct peer *other = server->peers; other; other = other->next) {
        if (!contends_for(other, peer->role, peer->task) || other->challenge > message->id)
            continue;
        error_record(err, STATUS_REFUSED, "task index %d is taken: another %s %d is running",
                     peer->task, role_name(peer->role), peer->task);
        peer_refuse(server, other, err);
    }
    return STATUS_OK;
}

void handshake_seat_freed(struct server *server, enum role role, int task)
{
    for (struct peer *peer = server->peers; peer && !server->exiting; peer = peer->next) {
        if (!contends_for(peer, role, task))
            continue;
        struct peer *holder = holder_of(server, peer);
        if (holder)
            contend(server, peer, holder);
        else
            admit(server, peer);
    }
}
