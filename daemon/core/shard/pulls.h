/* Values on their way out. A pull may name the next version, whose chunks then go out as they are
 * updated. Only a window of them is ever queued, so a slow reader costs little and delays nobody;
 * if it falls so far behind that its version is overwritten, it is told that this is gone. */
#ifndef PSD_CORE_PULLS_H
#define PSD_CORE_PULLS_H

#include "daemon/core/peers.h"
#include "daemon/core/shard/barrier.h"

enum status pulls_begin(const struct barrier *barrier, struct peer *peer,
                        const struct message *message, struct error *err);
void pulls_feed(const struct barrier *barrier, struct peer *peer);
void pulls_forget(struct peer *peer);

#endif
