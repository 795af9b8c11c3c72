/* Workers with split data each offer a summary of their part, and get everybody's, from which all
 * work out the same declaration. psd never looks inside. */
#include <string.h>

#include "daemon/core/parts.h"

#define OFFERS_MAX_BYTES ((size_t)256 << 20)

static bool is_complete(const struct server *server)
{
    return server->lead->offer_count == server->config->cluster.workers;
}

/* Before any worker has built on the offers, one may still correct its own. */
static bool are_in_use(const struct server *server)
{
    for (int task = 0; task < server->config->cluster.workers; task++) {
        const struct member *member = &server->lead->members[task];
        if (member->peer && member->wants_offers && member->offers_sent > 0)
            return true;
    }
    return false;
}

enum status on_offer(struct server *server, struct peer *peer, const struct message *message,
                     struct error *err)
{
    struct lead *lead = server->lead;
    struct member *member = &lead->members[peer->task];
    size_t size = (size_t)message->size;
    if (member->wants_offers)
        return error_set(err, STATUS_INVALID, "a second offer");
    bool same = member->offer && member->offer_size == size &&
                (size == 0 || memcmp(member->offer, message->payload, size) == 0);
    if (!same && member->offer && are_in_use(server))
        return error_set(err, STATUS_REFUSED,
                         "worker %d's part of the data is not the one that the job began with",
                         peer->task);
    if (lead->offer_bytes - member->offer_size + size > OFFERS_MAX_BYTES)
        return error_set(err, STATUS_INVALID, "the workers' offers exceed %zu MiB",
                         OFFERS_MAX_BYTES >> 20);
    if (!same) {
        lead->offer_count += !member->offer;
        lead->offer_bytes += size - member->offer_size;
        free(member->offer);
        member->offer = ALLOC(char, size);
        member->offer_size = size;
        if (size > 0)
            memcpy(member->offer, message->payload, size);
        note_progress(server);
    }
    member->wants_offers = lead->members_dirty = true;
    member->offers_sent = 0;
    return STATUS_OK;
}

void offers_feed(struct server *server, struct member *member)
{
    if (!member->wants_offers || member->stage != MEMBER_JOINED || !is_complete(server))
        return;
    for (; member->offers_sent < server->config->cluster.workers && !member->peer->congested;
         member->offers_sent++) {
        const struct member *source = &server->lead->members[member->offers_sent];
        peer_send(server, member->peer,
                  &(struct message){.type = MSG_OFFER,
                                    .task = member->offers_sent,
                                    .payload = source->offer,
                                    .size = (int64_t)source->offer_size});
    }
}
