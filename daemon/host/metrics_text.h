/* A shard's status in Prometheus's text format. No I/O. */
#ifndef PSD_HOST_METRICS_TEXT_H
#define PSD_HOST_METRICS_TEXT_H

#include <jansson.h>
#include <stdbool.h>

/* A member that is absent or null yields no sample. The caller frees the text, which is NULL when
 * out of memory. */
char *metrics_text(const json_t *status);

bool metrics_healthy(const json_t *status);

#endif
