#include "daemon/core/lead/offers.h"

#include <string.h>

#define OFFERS_MAX_BYTES ((size_t)256 << 20)

void offers_init(struct offers *offers, int workers, int places)
{
    *offers = (struct offers){ALLOC(struct offer, places), .workers = workers};
}

void offers_fini(struct offers *offers)
{
    for (int task = 0; task < offers->workers; task++)
        free(offers->all[task].bytes);
    free(offers->all);
}

/* Before any worker has built on the offers, one may still correct its own. */
static bool are_in_use(const struct offers *offers)
{
    for (int task = 0; task < offers->workers; task++)
        if (offers->all[task].sent > 0)
            return true;
    return false;
}

enum status offers_take(struct offers *offers, struct peer *peer, const struct message *message,
                        struct error *err)
{
    struct offer *offer = &offers->all[peer->task];
    size_t size = (size_t)message->size;
    if (peer->task >= offers->workers)
        return error_set(err, STATUS_REFUSED, "split data leaves no rows for an extra worker");
    if (offer->wants_all)
        return error_set(err, STATUS_INVALID, "a second offer");
    bool same = offer->bytes && offer->size == size &&
                (size == 0 || memcmp(offer->bytes, message->payload, size) == 0);
    if (!same && offer->bytes && are_in_use(offers))
        return error_set(err, STATUS_REFUSED,
                         "worker %d's part of the data is not the one that the job began with",
                         peer->task);
    if (offers->size - offer->size + size > OFFERS_MAX_BYTES)
        return error_set(err, STATUS_INVALID, "the workers' offers exceed %zu MiB",
                         OFFERS_MAX_BYTES >> 20);
    if (!same) {
        offers->count += !offer->bytes;
        offers->size += size - offer->size;
        free(offer->bytes);
        *offer = (struct offer){.bytes = ALLOC(char, size), .size = size};
        if (size > 0)
            memcpy(offer->bytes, message->payload, size);
        node_note_progress(peer->node);
    }
    offer->wants_all = true;
    return STATUS_OK;
}

void offers_feed(struct offers *offers, struct peer *peer)
{
    struct offer *own = &offers->all[peer->task];
    if (!own->wants_all || offers->count < offers->workers)
        return;
    for (; own->sent < offers->workers && !peer->congested; own->sent++)
        peer_send(peer, &(struct message){.type = MSG_OFFER,
                                          .task = own->sent,
                                          .payload = offers->all[own->sent].bytes,
                                          .size = (int64_t)offers->all[own->sent].size});
}

void offers_forget(struct offers *offers, int task)
{
    offers->all[task].wants_all = false;
    offers->all[task].sent = 0;
}
