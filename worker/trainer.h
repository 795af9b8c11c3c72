/* Answers slots: gathers their rows and runs the net on them. Nothing allocates after trainer_init.
 */
#ifndef PSD_WORKER_TRAINER_H
#define PSD_WORKER_TRAINER_H

#include "common/client/psd.h"
#include "common/job/ranking.h"
#include "worker/data/data.h"
#include "worker/embeddings.h"
#include "worker/nn/net.h"

struct trainer {
    const struct data *data;
    struct net *net;
    struct embeddings embeddings;
    float *features, *targets;
    int64_t *keys;      /* [embeddings.count][rows] */
    float *weights;     /* NULL if all rows weigh alike. */
    int64_t *held_rows; /* The training rows that those four hold. */
    size_t held_count;
    int64_t foreseen_step;   /* For which their embeddings have been asked; else -1. */
    struct ranking *ranking; /* For two classes; else NULL. */
};

/* `data` is finished, and must outlive the trainer. Call trainer_fini whatever the result. */
enum status trainer_init(struct trainer *trainer, const struct config *config,
                         const struct data *data, struct error *err);
void trainer_fini(struct trainer *trainer);

/* Computes the slot, pushes it, and gathers the rows likely to come next while psd updates. */
psd_status trainer_answer(struct trainer *trainer, psd *handle, const psd_slot *slot);

#endif
