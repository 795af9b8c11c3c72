/* For the project's own programs, which have read the cluster file already. Not installed. */
#ifndef PSD_CLIENT_EMBED_H
#define PSD_CLIENT_EMBED_H

#include "common/client/psd.h"
#include "common/config/config.h"
#include "common/job/work.h"

/* psd_open with a borrowed configuration; of `options` it uses the task and the callbacks. */
psd_status psd_open_loaded(const struct config *config, const psd_options *options, psd **out);

/* psd_push, for the evaluation of a model of classes. It copies the findings. */
psd_status psd_push_findings(psd *handle, double loss, double metric,
                             const struct findings *findings);

/* psd_lookup and psd_push_rows, for rows that begin `stride` elements apart. */
psd_status psd_lookup_strided(psd *handle, size_t table, const int64_t *keys, size_t count,
                              float *rows, size_t stride);
psd_status psd_push_rows_strided(psd *handle, size_t table, const int64_t *keys, size_t count,
                                 const float *gradients, size_t stride);

/* For a program that follows each psd_push at once with psd_prefetch and psd_next. A push to a psd
 * on this host then leaves with the keys, so that psd answers all workers before any takes its
 * core. */
void psd_promise_prefetch(psd *handle);

/* Must end the process. `result` is as from psd_result, and `err` is NULL if the job ended well. */
typedef void psd_quit(void *context, const psd_progress *progress, const char *result,
                      const struct error *err);

/* After psd_join, for a program that only trains. If the job is over and the program has not come
 * to psd_done or psd_result two seconds later, the library's thread counts it as done, if psd gave
 * a result, and calls `quit`. The program's own calls then never return. */
void psd_on_overstay(psd *handle, psd_quit *quit, void *context);

#endif
