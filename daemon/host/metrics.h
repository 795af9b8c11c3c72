/* /metrics and /healthz over HTTP, served from the caller's loop: no threads, and no wake-ups while
 * nobody is connected. */
#ifndef PSD_HOST_METRICS_H
#define PSD_HOST_METRICS_H

#include <jansson.h>
#include <uv.h>

#include "common/base/error.h"
#include "common/config/config.h"

#define METRICS_CONNECTIONS_MAX 32 /* One more displaces the oldest. */
#define METRICS_REQUEST_BYTES_MAX 16384
#define METRICS_IDLE_SECONDS 10

struct metrics;

/* `status` is called on the loop for each request, and returns a new reference to the shard's
 * status, or NULL when out of memory. An address in use, or a build without libmicrohttpd, is
 * STATUS_INVALID. The caller must stop *out. */
enum status metrics_start(uv_loop_t *loop, const struct address *address,
                          json_t *(*status)(void *context), void *context, struct metrics **out,
                          struct error *err);

/* With the real port. */
const struct address *metrics_address(const struct metrics *metrics);

/* Closes every socket at once; the memory goes when the loop next runs. Accepts NULL. */
void metrics_stop(struct metrics *metrics);

#endif
