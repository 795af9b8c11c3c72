/* Values on their way out. A pull may name the next version, whose chunks then go out as they are
 * updated. Only a window of them is ever queued, so a slow reader costs little and delays nobody;
 * if it falls so far behind that its version is overwritten, it is told that this is gone. */
#include "daemon/core/parts.h"

void send_welcome(struct server *server, struct peer *peer)
{
    const struct range *range = &server->barrier->values.range;
    peer->welcomed = true;
    peer_send(server, peer,
              &(struct message){.type = MSG_WELCOME,
                                .generation = server->generation,
                                .first = range->first,
                                .count = range->count,
                                .chunk = range->chunk,
                                .steps = server->plan.steps,
                                .epoch_steps = server->plan.epoch_steps});
}

enum status on_pull(struct server *server, struct peer *peer, const struct message *message,
                    struct error *err)
{
    if (!server->barrier || (peer->standing == PEER_WORKER && !peer->welcomed) || message->step < 0)
        return error_set(err, STATUS_INVALID, "a pull of values that do not exist");
    peer->pull = (struct pull){
        .active = true, .id = message->id, .step = message->step, .view = (enum view)message->view};
    pulls_feed(server, peer);
    return STATUS_OK;
}

static void send_values(struct server *server, struct peer *peer, int64_t version, int64_t start,
                        int64_t count)
{
    const struct values *values = &server->barrier->values;
    int64_t width;
    const struct region *region = values_view(values, version, peer->pull.view, &width);
    peer->lent_step = MIN_OF(peer->lent_step, version);
    peer_send(server, peer,
              &(struct message){.type = MSG_VALUES,
                                .id = peer->pull.id,
                                .step = version,
                                .offset = values->range.first + start,
                                .size = count * width,
                                .payload = (const char *)region->base + start * width,
                                .region = region});
}

void pulls_feed(struct server *server, struct peer *peer)
{
    struct pull *pull = &peer->pull;
    if (!pull->active)
        return;
    const struct values *values = &server->barrier->values;
    const struct range *range = &values->range;
    /* An async pull names the oldest version that will do, and gets the newest. Async versions
     * differ in their order of chunks, so it goes through them by number. */
    bool takes_newest = server->config->sync.async;
    int64_t version = takes_newest ? MAX_OF(pull->step, values->version) : pull->step;
    if (version < values->oldest) {
        pull->active = false;
        peer_send(server, peer, &(struct message){.type = MSG_GONE, .id = pull->id});
        return;
    }

    int64_t width, available = version <= values->version ? range->chunks : 0;
    if (peer->shared && values_view(values, version, pull->view, &width)->fd >= 0) {
        if (available > 0)
            send_values(server, peer, version, 0, range->count);
        pull->sent = available;
    } else if (version == values->version + 1 && !takes_newest && pull->view != VIEW_BEST) {
        available = values->written;
    }
    for (; pull->sent < available && !peer->congested; pull->sent++) {
        int64_t chunk = takes_newest ? pull->sent : values->order[version & 1][pull->sent];
        send_values(server, peer, version, chunk * range->chunk, range_chunk_size(range, chunk));
    }
    pull->active = pull->sent < range->chunks;
}
