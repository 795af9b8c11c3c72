/* A resolved job, written out. Each function returns what the caller then owns, or NULL when out of
 * memory. */
#ifndef PSD_CONFIG_DESCRIBE_H
#define PSD_CONFIG_DESCRIBE_H

#include "common/config/config.h"

/* In the cluster file's own structure, with every key that applies. */
json_t *config_describe(const struct config *config);

/* As a cluster file that loads to the same job from any folder. Ends with a newline. */
char *config_to_yaml(const struct config *config);

/* What a script needs to start the job, as KEY=VALUE lines to be read, never evaluated. No value
 * holds a control character. */
char *config_to_shell(const struct config *config);

#endif
