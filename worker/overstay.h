/* Keeps a worker from outliving its job. A load or a product cannot be interrupted, so if the job
 * ends during one that goes on and on, the process reports and exits from libpsd's thread. */
#ifndef PSD_WORKER_OVERSTAY_H
#define PSD_WORKER_OVERSTAY_H

#include "common/client/psd.h"
#include "worker/report.h"

/* After psd_join. It holds until psd_done or psd_result, which must come before report_end. */
void overstay_forbid(psd *handle, struct report *report);

#endif
