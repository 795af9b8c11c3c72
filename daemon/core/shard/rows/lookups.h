/* Rows on their way to workers. A look-up may name the next version, and is answered when that
 * exists. Look-ups do not wait for one another, so a takeover never queues behind a forecast.
 *
 * The table itself is never lent. Training's answers are copied to memory that is, under the same
 * rule as the dense values: step n's lie there until version n+2 exists, and they are stale. */
#ifndef PSD_CORE_LOOKUPS_H
#define PSD_CORE_LOOKUPS_H

#include "daemon/core/peers.h"
#include "daemon/core/shard/rows/tables.h"

#define LOOKUPS_WAITING_MAX 8192 /* On one connection. */

/* Only queues it, so that all which came together can be answered together. */
enum status lookups_take(const struct tables *tables, struct peer *peer,
                         const struct message *lookup, struct error *err);
/* Answers all that can be, as far as the connections take them. Fails only when out of memory. */
enum status lookups_answer(struct tables *tables, struct node *node, struct error *err);
void lookups_forget(struct peer *peer);

#endif
