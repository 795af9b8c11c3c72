/* What a training run tells its user: progress, the closing line and the line of --json. A run
 * ends once, by report_end or by a signal, whichever comes first. */
#ifndef PSD_WORKER_REPORT_H
#define PSD_WORKER_REPORT_H

#include <pthread.h>
#include <stdbool.h>

#include "common/base/error.h"
#include "common/client/psd.h"
#include "worker/progress.h"

struct report {
    pthread_mutex_t lock; /* Guards all the rest. */
    bool json, ended;
    int task; /* Negative while unknown. */
    bool job_known;
    psd_progress job;
    struct progress progress;
};

void report_init(struct report *report, bool json, int progress_fd);
void report_task(struct report *report, int task);
void report_progress(struct report *report, const psd_progress *job);

/* `result` is psd_result's, or NULL. `err` is NULL if all went well. Returns the exit status. */
enum status report_end(struct report *report, const char *result, const struct error *err);

/* Ends the run as an evaluator's, which has nothing to do. */
enum status report_evaluator(struct report *report);

/* For another thread. Returns false if the run has ended already. Otherwise the caller must exit:
 * the lock stays held, so that the training thread can say nothing more. */
bool report_interruption(struct report *report, int signal_number);

#endif
