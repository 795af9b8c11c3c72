/* Control requests. No answer leaves before the journal has committed everything that it could
 * reflect, so a client never sees what a crash would take back. */
#ifndef PSD_CORE_REQUESTS_H
#define PSD_CORE_REQUESTS_H

#include "daemon/core/lead/admit.h"
#include "daemon/core/lead/exit.h"
#include "daemon/core/lead/variables.h"

struct requests {
    struct job *job;
    const struct admission *admission;
    struct exit *exit;
    struct variables *variables;
    int count; /* That have not been answered in full. */
};

enum status requests_take(struct requests *requests, struct peer *peer,
                          const struct message *message, struct error *err);
void requests_feed(struct requests *requests, struct peer *peer);
/* Returns whether a shard's rows, or its `gone`, were for a request. */
bool requests_hear_rows(struct requests *requests, const struct message *message);
void requests_forget(struct requests *requests, struct peer *peer);
/* Returns whether it has left the job something to do. */
bool requests_advance(struct requests *requests);
/* As the lead exits: gives the last status to those who watch it. */
void requests_say_farewell(const struct requests *requests);

/* Whether the peer waits for the job to get somewhere. */
bool request_is_waiting(const struct peer *peer);

#endif
