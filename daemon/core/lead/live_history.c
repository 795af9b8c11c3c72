#include "daemon/core/lead/live_history.h"

/* From the end of one write to the next, so that neither tiny epochs nor a slow disk cost much. */
#define PAUSE_US SECOND

static void submit(struct live_history *live, bool with_unfinished)
{
    struct history history = course_history(&live->job->course, with_unfinished);
    if (history.count == 0) {
        free(history.rows);
        return;
    }
    live->due_us = NEVER;
    node_submit(live->job->node, (struct disk_job){.work = DISK_HISTORY, .history = history});
}

/* Disk jobs are done in order, so a write from before the output cannot land after it. */
void live_history_advance(struct live_history *live)
{
    const struct job *job = live->job;
    bool is_in_step = course_has_stepped(&job->course); /* Not so just after a rollback. */
    live->has_trained |= is_in_step;
    if (!job->node->config->train.history || !live->has_trained || live->is_closed)
        return;
    if (job->state >= JOB_WRITING || job->node->exiting) {
        live->is_closed = job_is_over(job) || job->node->exiting;
        bool has_output = job->state == JOB_WRITING || *outcome_digest(job->outcome.result);
        if (live->is_closed && !has_output)
            submit(live, is_in_step);
        return;
    }
    int64_t epoch = course_settled_epoch(&job->course);
    if (epoch != live->written_epoch && node_time_has_come(job->node, live->due_us)) {
        live->written_epoch = epoch;
        submit(live, false);
    }
}

void live_history_written(struct live_history *live, const struct disk_job *done)
{
    live->due_us = live->job->node->now_us + PAUSE_US;
    if (done->status != STATUS_OK && !live->has_warned)
        say(live->job->node, LEVEL_WARNING, "train.history is not current: %s", done->error.text);
    live->has_warned = done->status != STATUS_OK;
}
