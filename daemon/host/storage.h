/* Runs the core's disk jobs off the event loop. */
#ifndef PSD_HOST_STORAGE_H
#define PSD_HOST_STORAGE_H

#include "daemon/host/loop.h"

struct storage *storage_new(struct host *host);
void storage_submit(struct storage *storage, struct disk_job *job);

/* After the loop has ended, which it does only when no job is left. */
void storage_free(struct storage *storage);

#endif
