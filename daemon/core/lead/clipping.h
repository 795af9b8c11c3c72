/* optimizer.clip_norm. Each shard sends the squares of its part of a step's gradient, and all get
 * back one scale. No shard can go on without it, so only one step is ever being measured. */
#ifndef PSD_CORE_CLIPPING_H
#define PSD_CORE_CLIPPING_H

#include "daemon/core/lead/shards.h"
#include "daemon/core/lead/slots.h"

enum status clipping_hear(struct slots *slots, struct shards *shards, int shard,
                          const struct message *message, struct error *err);

#endif
