/* `psd --check`: the resolved job, the most memory that a shard will need for it, and warnings of
 * what would keep psd from starting. */
#ifndef PSD_CHECK_H
#define PSD_CHECK_H

#include "common/config/config.h"

enum check_format { CHECK_YAML, CHECK_JSON, CHECK_SHELL };

/* `listen` is the value of --listen, or NULL. */
enum status check_print(const struct config *config, const char *listen, enum check_format format,
                        struct error *err);

#endif
