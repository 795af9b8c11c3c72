/* For the project's own programs, which have read the cluster file already. Not installed. */
#ifndef PSD_CLIENT_EMBED_H
#define PSD_CLIENT_EMBED_H

#include "common/client/psd.h"
#include "common/config/config.h"

/* psd_open with a borrowed configuration; of `options` it uses the task and the callbacks. */
psd_status psd_open_loaded(const struct config *config, const psd_options *options, psd **out);

#endif
