/* The job's result: as the lead records it, and as `psd-launch --json` prints it. */
#ifndef PSD_LAUNCH_RESULT_H
#define PSD_LAUNCH_RESULT_H

#include <jansson.h>

#include "daemon/launch/policy.h"

/* Blocks. NULL if there is none yet. */
json_t *result_read(const char *path);

enum outcome result_outcome(const json_t *result);

/* The line that ends a launch with this exit status. The lead's word, which may be NULL, stands
 * unless it claims a success that the launch was not. `error` may hold any bytes. The caller owns
 * the line. */
char *result_line(json_t *result, int status, const char *error);

#endif
