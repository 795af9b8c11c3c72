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
/* Drops whatever the peer has sent of a push that it will not finish. */
void pushes_forget(struct barrier *barrier, struct peer *peer);
enum status pushes_take(struct intake intake, struct peer *peer, const struct message *push,
                        struct error *err);
/* Row gradients wait for the push that ends their slot. First rows go straight into their
 * table. STATUS_FAILED is a lack of memory. */
enum status pushes_take_rows(struct intake intake, struct peer *peer, const struct message *rows,
                             struct error *err);
/* Measures or updates a turn of the ready chunks, and closes the step if it is then whole. */
enum status pushes_apply(struct intake intake, struct node *node, struct error *err);
/* Tells the lead how large the tables are, which also shows that this shard is getting on. */
void pushes_send_census(const struct tables *tables, struct peer *lead);
void pushes_list_lacking(struct barrier *barrier, struct peer *lead, int64_t step);

#endif
