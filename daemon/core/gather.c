/* Collecting the whole model on the lead, for train.output and for clients. The lead pulls from the
 * followers as a worker would. */
#include <string.h>

#include "daemon/core/parts.h"

bool gather_is_in_use(const struct server *server)
{
    return server->lead->gathered.in_output || requests_find(server, OP_MODEL, REQUEST_STREAMING);
}

void gather_drop(struct server *server)
{
    struct gathered *gathered = &server->lead->gathered;
    gathered->owed = 0;
    gathered->id = 0;
    if (gather_is_in_use(server))
        return;
    server->host.unshared->destroy(gathered->region);
    *gathered = (struct gathered){0};
}

static void shard_is_in(struct server *server)
{
    struct gathered *gathered = &server->lead->gathered;
    gathered->complete = --gathered->owed == 0;
}

void gather_begin(struct server *server, int64_t step, enum view view)
{
    struct lead *lead = server->lead;
    struct gathered *gathered = &lead->gathered;
    const struct values *values = &server->barrier->values;
    int shards = server->config->cluster.shards;
    int64_t total = server->declaration->total, width;
    if (step < values->oldest && !server->config->sync.async)
        return; /* The other shards have closed it too, and will say so. */
    gather_drop(server);
    *gathered =
        (struct gathered){.region = server->host.unshared->create((size_t)total * sizeof(float)),
                          .id = ++server->last_id,
                          .step = step,
                          .view = view,
                          .owed = 1};
    if (!gathered->region) {
        struct error err;
        error_record(&err, STATUS_FAILED, "not enough memory on the lead for the whole model");
        *gathered = (struct gathered){0};
        job_abandon(server, &err);
        lead->phase = PHASE_EMPTY;
        return;
    }
    for (int task = 1; task < shards; task++) {
        lead->shards[task].owes_elements = layout_range(total, task, shards).count;
        if (lead->shards[task].owes_elements == 0)
            continue;
        gathered->owed++;
        peer_send(
            server, lead->shards[task].peer,
            &(struct message){.type = MSG_PULL, .id = gathered->id, .step = step, .view = view});
    }
    int64_t version = server->config->sync.async ? values->version : step;
    memcpy(gathered->region->base, values_view(values, version, view, &width)->base,
           (size_t)values->range.count * sizeof(float));
    shard_is_in(server);
}

static bool is_awaited(const struct server *server, const struct peer *peer, int64_t id)
{
    const struct lead *lead = server->lead;
    return lead->gathered.owed > 0 && id == lead->gathered.id &&
           lead->shards[peer->task].owes_elements > 0;
}

enum status on_gathered_values(struct server *server, struct peer *peer,
                               const struct message *message, struct error *err)
{
    if (!is_awaited(server, peer, message->id))
        return STATUS_OK;
    struct shard_seat *seat = &server->lead->shards[peer->task];
    struct range range =
        layout_range(server->declaration->total, peer->task, server->config->cluster.shards);
    int64_t count = message->size / (int64_t)sizeof(float);
    if (count == 0 || count > seat->owes_elements || message->offset < range.first ||
        message->offset > range.first + range.count - count)
        return error_set(err, STATUS_INVALID, "values outside the shard's range");
    memcpy((float *)server->lead->gathered.region->base + message->offset, message->payload,
           (size_t)count * sizeof(float));
    note_progress(server);
    if ((seat->owes_elements -= count) == 0)
        shard_is_in(server);
    return STATUS_OK;
}

/* A push that was still in flight has moved that shard on. The gathering is tried again. */
enum status on_gathered_gone(struct server *server, struct peer *peer,
                             const struct message *message, struct error *err)
{
    (void)err;
    if (is_awaited(server, peer, message->id))
        gather_drop(server);
    return STATUS_OK;
}
