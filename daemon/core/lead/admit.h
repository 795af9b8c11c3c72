/* Letting peers in: one holder for each task index, and a worker's way from its declaration to its
 * welcome or to the outcome. */
#ifndef PSD_CORE_ADMIT_H
#define PSD_CORE_ADMIT_H

#include "daemon/core/lead/job.h"
#include "daemon/core/lead/offers.h"

struct admission {
    struct job *job;
    struct offers offers;
    struct declaration **declared; /* By worker, until it is judged. */
    char *build;                   /* What the first worker computes with. */
    bool warned_of_build;
};

void admit_init(struct admission *admission, struct job *job);
void admit_fini(struct admission *admission);

/* `settled` is the serial of the shared variables that a client may be told. */
void admit_newcomer(struct admission *admission, struct peer *peer, int64_t settled);
void admit_hear_pong(struct admission *admission, struct peer *holder, int64_t id, int64_t settled);
/* Takes an offer, a declaration or a ready. */
enum status admit_hear_worker(struct admission *admission, struct peer *peer,
                              const struct message *message, struct error *err);
/* A worker or a follower has left, and its index goes to whoever waits for it. */
void admit_successor(struct admission *admission, const struct peer *gone, int64_t settled);
void admit_advance(struct admission *admission);

#endif
