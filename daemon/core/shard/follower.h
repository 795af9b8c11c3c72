/* What a psd other than the lead does beside holding its shard: it dials the lead, admits the
 * workers that the lead has welcomed, stores the outcome, and exits when told or left alone. */
#ifndef PSD_CORE_FOLLOWER_H
#define PSD_CORE_FOLLOWER_H

#include "daemon/core/outcome.h"
#include "daemon/core/shard/shard.h"

struct follower {
    struct node *node;
    struct shard *shard;
    int64_t instance;
    bool dialling, accepted;
    int dial_failures;
    struct error dial_error;
    struct outcome outcome;
    int64_t record_order; /* To be reported once the outcome is stored. */
    bool awaits_checkpoint;
};

struct follower *follower_new(struct shard *shard);
void follower_free(struct follower *follower);
enum status follower_start(struct follower *follower, struct error *err);

struct peer *follower_dialled(struct follower *follower, void *connection);
void follower_dial_failed(struct follower *follower, const struct error *why);
enum status follower_deliver(struct follower *follower, struct peer *peer,
                             const struct message *message, struct error *err);
/* Before the shard drops its model. */
void follower_lose_lead(struct follower *follower, const char *why);
void follower_ask_for_checkpoint(struct follower *follower);
void follower_tick(struct follower *follower);
void follower_advance(struct follower *follower);
json_t *follower_status(const struct follower *follower);

#endif
