/* What every psd does: it holds one range of the model, for as long as one link to the lead lasts.
 * The link is the fence. When it goes, so do the model and every worker's connection, and nothing
 * of this generation can reach the next. */
#ifndef PSD_CORE_SHARD_H
#define PSD_CORE_SHARD_H

#include "daemon/core/documents.h"
#include "daemon/core/peers.h"
#include "daemon/core/shard/barrier.h"
#include "daemon/core/shard/rows/scans.h"
#include "daemon/core/shard/saving.h"

struct shard {
    struct node *node;
    struct peer *lead; /* Or NULL. */
    int64_t link;      /* Names this link among all that the shard has had. */

    int64_t generation;
    struct model model;
    struct barrier *barrier; /* NULL until the generation begins. */
    struct scan scan;

    int64_t order_id; /* Of the restore or the copy that is under way. */
    struct snapshot *restored;
    struct restoration restoration;
    struct saving saving;

    struct error failure; /* It is for good. */
    int64_t verdicts[VERDICT_COUNT];
};

void shard_fini(struct shard *shard);
void shard_link(struct shard *shard, struct peer *lead);
/* Tells the lead which checkpoints this shard holds. */
void shard_report_for_duty(struct shard *shard);
/* No update will come that a checkpoint's copy could wait for. */
void shard_stop_updating(struct shard *shard);
void shard_fail(struct shard *shard, const struct error *why);

enum status shard_place(struct shard *shard, struct peer *peer, const struct message *header,
                        void **into, struct error *err);
enum status shard_deliver(struct shard *shard, struct peer *peer, const struct message *message,
                          struct error *err);
void shard_feed(struct shard *shard, struct peer *peer);
void shard_forget(struct shard *shard, struct peer *peer);
void shard_disk_done(struct shard *shard, struct disk_job *job);
/* Returns whether there was anything to do. */
bool shard_advance(struct shard *shard);

#endif
