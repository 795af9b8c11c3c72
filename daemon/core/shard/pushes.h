/* Gradients on their way into the barrier, and what follows when a step closes. */
#ifndef PSD_CORE_PUSHES_H
#define PSD_CORE_PUSHES_H

#include "daemon/core/peers.h"
#include "daemon/core/shard/barrier.h"

/* Where gradients go, who hears of them, and their counts by verdict. */
struct intake {
    struct barrier *barrier;
    struct peer *lead;
    int64_t *verdicts;
};

enum status pushes_place(struct barrier *barrier, struct peer *peer, const struct message *header,
                         void **into, struct error *err);
void pushes_unstage(struct barrier *barrier, struct peer *peer);
enum status pushes_take(struct intake intake, struct peer *peer, const struct message *push,
                        struct error *err);
/* Measures or updates all that can be, and closes the steps that are then whole. */
enum status pushes_apply(struct intake intake, struct node *node, struct error *err);
void pushes_list_lacking(struct barrier *barrier, struct peer *lead, int64_t step);

#endif
