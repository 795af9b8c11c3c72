#include "daemon/core/shard/pulls.h"

struct pull {
    int64_t id, step;
    enum view view;
    int64_t sent; /* Chunks. */
};

void pulls_forget(struct peer *peer)
{
    free(peer->pull);
    peer->pull = NULL;
}

enum status pulls_begin(const struct barrier *barrier, struct peer *peer,
                        const struct message *message, struct error *err)
{
    if (!barrier || (peer->standing == PEER_WORKER && !peer->welcomed) || message->step < 0)
        return error_set(err, STATUS_INVALID, "a pull of values that do not exist");
    peer->pull = peer->pull ? peer->pull : ALLOC(struct pull, 1);
    *peer->pull = (struct pull){message->id, message->step, (enum view)message->view, 0};
    pulls_feed(barrier, peer);
    return STATUS_OK;
}

static void send_values(const struct values *values, struct peer *peer, int64_t version,
                        int64_t start, int64_t count)
{
    int64_t width;
    const struct region *region = values_view(values, version, peer->pull->view, &width);
    peer_send(peer, &(struct message){.type = MSG_VALUES,
                                      .id = peer->pull->id,
                                      .step = version,
                                      .offset = values->range.first + start,
                                      .size = count * width,
                                      .payload = (const char *)region->base + start * width,
                                      .region = region});
}

void pulls_feed(const struct barrier *barrier, struct peer *peer)
{
    struct pull *pull = peer->pull;
    if (!pull)
        return;
    const struct values *values = &barrier->values;
    const struct range *range = &values->range;
    /* An async pull names the oldest version that will do, and gets the newest. Async versions
     * differ in their order of chunks, so it goes through them by number. */
    bool takes_newest = barrier->config->sync.async;
    int64_t version = takes_newest ? MAX_OF(pull->step, values->version) : pull->step;
    if (version < values->oldest) {
        peer_send(peer, &(struct message){.type = MSG_GONE, .id = pull->id});
        pulls_forget(peer);
        return;
    }

    int64_t width, available = version <= values->version ? range->chunks : 0;
    if (peer->lends && values_view(values, version, pull->view, &width)->fd >= 0) {
        if (available > 0)
            send_values(values, peer, version, 0, range->count);
        pull->sent = available;
    } else if (version == values->version + 1 && !takes_newest && pull->view != VIEW_BEST) {
        available = values->written;
    }
    /* The link in memory is never congested, and the lead copies each chunk as it comes. */
    if (peer->twin && available > pull->sent + range->turn) {
        available = pull->sent + range->turn;
        node_yield(peer->node);
    }
    for (; pull->sent < available && !peer->congested; pull->sent++) {
        int64_t chunk = takes_newest ? pull->sent : values->order[version & 1][pull->sent];
        send_values(values, peer, version, chunk * range->chunk, range_chunk_size(range, chunk));
    }
    if (pull->sent == range->chunks)
        pulls_forget(peer);
}
