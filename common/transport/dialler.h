/* Dials shards on a thread of its own, one at a time, so that a slow name look-up or a host that
 * does not answer holds up neither heartbeats nor Ctrl-C. */
#ifndef PSD_TRANSPORT_DIALLER_H
#define PSD_TRANSPORT_DIALLER_H

#include "common/transport/dial.h"

struct dialler;

struct dial_result {
    int shard;
    struct link *link; /* The caller's; NULL if the attempt failed. */
    struct error error;
};

/* Borrows its arguments. NULL if a thread, a descriptor or memory is not to be had. */
struct dialler *dialler_new(const struct config *config, const struct key *key,
                            bool want_shared_memory);
void dialler_free(struct dialler *dialler);

/* Starts an attempt after a pause that suits `failures`, in place of any earlier one. */
void dialler_start(struct dialler *dialler, int shard, int failures);
void dialler_cancel(struct dialler *dialler);

/* Readable when dialler_take has a result. */
int dialler_fd(const struct dialler *dialler);
bool dialler_take(struct dialler *dialler, struct dial_result *result);

#endif
