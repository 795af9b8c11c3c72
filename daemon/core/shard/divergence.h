/* Words for the user, when an update has met something that is not finite. */
#ifndef PSD_CORE_DIVERGENCE_H
#define PSD_CORE_DIVERGENCE_H

#include "daemon/core/shard/barrier.h"

/* The update only notices; this looks through what it has just read and written. */
enum status divergence_explain(const struct barrier *barrier, const struct tally *tally,
                               struct error *err);

#endif
