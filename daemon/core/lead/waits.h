/* Who holds the job up. It only reads. */
#ifndef PSD_CORE_WAITS_H
#define PSD_CORE_WAITS_H

#include "daemon/core/lead/admit.h"

/* As "worker 1", "psd 2". The caller owns it. */
json_t *waits_list(const struct admission *admission);

/* Completes "waiting for ...". Returns whether it names nothing but disks, as with `only_disks`. */
bool waits_describe(const struct admission *admission, bool only_disks, char *text,
                    size_t capacity);

#endif
