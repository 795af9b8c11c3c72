/* What `psctl status --json` prints. It only reads. */
#ifndef PSD_CORE_STATUS_H
#define PSD_CORE_STATUS_H

#include "daemon/core/lead/admit.h"

const char *status_state(const struct job *job);
/* The caller owns it. */
json_t *status_of(const struct admission *admission);

#endif
