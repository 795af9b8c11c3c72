/* How many connections the limit on descriptors allows a shard. */
#ifndef PSD_HOST_DESCRIPTORS_H
#define PSD_HOST_DESCRIPTORS_H

#include "common/config/config.h"

#define CONNECTIONS_MAX 16384 /* Fewer if the limit on descriptors demands it. */

/* Raises the limit as far as is allowed and useful, and returns the connections that fit. */
size_t descriptors_claim(void);

/* STATUS_INVALID if the job's processes could not all be connected at once. */
enum status descriptors_check(const struct config *config, struct error *err);

#endif
