/* Workers with split data each offer a summary of their part, and get everybody's, from which all
 * work out the same declaration. psd never looks inside. */
#ifndef PSD_CORE_OFFERS_H
#define PSD_CORE_OFFERS_H

#include "daemon/core/peers.h"

struct offer {
    void *bytes; /* NULL until the worker has made one. */
    size_t size;
    bool wants_all; /* Its present connection has made one... */
    int sent;       /* ...and has been sent this many. */
};

struct offers {
    struct offer *all;
    int count, workers;
    size_t size;
};

/* Of the `places`, only the first `workers` make offers. */
void offers_init(struct offers *offers, int workers, int places);
void offers_fini(struct offers *offers);
enum status offers_take(struct offers *offers, struct peer *peer, const struct message *message,
                        struct error *err);
void offers_feed(struct offers *offers, struct peer *peer);
void offers_forget(struct offers *offers, int task);

#endif
