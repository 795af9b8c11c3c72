/* What a worker asks before it reads refused data under the first rules; see struct data_options.
 */
#ifndef PSD_WORKER_OLDER_JOB_H
#define PSD_WORKER_OLDER_JOB_H

#include <stdbool.h>

#include "common/config/config.h"

/* Whether the first rules accept this task's files, as far as that shows without other workers. */
bool older_job_accepts_data(const struct config *config, int task);

/* Whether psd has a declaration, which any other must match. It waits until psd has looked at its
 * stored state, and is false if psd cannot be asked. */
bool older_job_has_begun(const struct config *config);

#endif
