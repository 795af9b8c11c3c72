#include "daemon/core/disk.h"

#include <stdlib.h>

enum disk_lane disk_lane_of(enum disk_work work)
{
    if (work == DISK_OUTPUT_ROWS || work == DISK_OUTPUT || work == DISK_HISTORY ||
        work == DISK_DIGEST)
        return LANE_OUTPUTS;
    return work == DISK_JOURNAL  ? LANE_JOURNAL
           : work == DISK_RESULT ? LANE_RESULT
                                 : LANE_CHECKPOINTS;
}

void disk_job_free(struct disk_job *job)
{
    if (!job)
        return;
    for (size_t i = 0; i < job->change_count; i++) {
        free(job->changes[i].key);
        free(job->changes[i].value);
    }
    free(job->changes);
    free(job->ids);
    snapshot_free(job->snapshot);
    free(job->run.records);
    record_part_free(job->part);
    free(job->summaries);
    free(job->rows.keys);
    free(job->rows.values);
    declaration_free(job->declaration);
    free(job->history.rows);
    free(job->result);
    free(job);
}
