/* Keeps train.history current until the output brings the final one, and completes it if the job
 * fails or is terminated first. Nothing waits for these writes, and none can fail the job. */
#ifndef PSD_CORE_LIVE_HISTORY_H
#define PSD_CORE_LIVE_HISTORY_H

#include "daemon/core/lead/job.h"

struct live_history {
    const struct job *job;
    bool has_trained; /* Until this process has, the file is an earlier run's, and is left alone. */
    bool is_closed, has_warned;
    int64_t written_epoch;
    int64_t due_us; /* NEVER during a write. */
};

void live_history_advance(struct live_history *live);
void live_history_written(struct live_history *live, const struct disk_job *done);

#endif
