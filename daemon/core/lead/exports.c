#include "daemon/core/lead/exports.h"

enum status exports_check(const struct job *job, struct error *err)
{
    if (job->outcome.ending == ENDING_FAILED)
        return error_set(err, STATUS_FAILED, "the job has failed: %s", job->outcome.error.text);
    if (!job->node->config->train.enabled)
        return error_set(err, STATUS_INVALID,
                         "this job has no model: its cluster file has no `train` section");
    if (job->gather.stage != GATHER_WHOLE &&
        (job->recovery.phase == RECOVERY_EMPTY || job->outcome.ending == ENDING_STOPPED))
        return error_set(err, STATUS_FAILED, "psd holds no model: %s",
                         outcome_is_final(&job->outcome) ? "the job's checkpoints are gone"
                                                         : "training has not begun");
    if (job_is_over(job) && job->frozen.stage == FROZEN_FETCHING)
        return error_set(err, STATUS_FAILED, "psd holds no model: its frozen variables are gone");
    return STATUS_OK;
}

enum status exports_check_shards(const struct job *job, struct error *err)
{
    if (exports_check(job, err) != STATUS_OK)
        return err->status;
    bool may_recover =
        is_durable(job->node) && (!job_is_over(job) || outcome_is_final(&job->outcome));
    bool is_whole = job_has_values(job) || !job_is_over(job);
    for (int task = 0; task < job->shards.count; task++)
        is_whole &= !job->shards.seats[task].dismissed;
    if (job->recovery.phase == RECOVERY_EMPTY || !(is_whole || may_recover))
        return error_set(err, STATUS_FAILED, "psd no longer holds the rows of the model's tables");
    return STATUS_OK;
}

enum view exports_view(const struct job *job, enum view wanted)
{
    return job->state >= JOB_WRITING || !course_keeps_best(&job->course) ? VIEW_BEST : wanted;
}

enum status exports_fetch(struct job *job, enum view view, int64_t step, bool *is_ready,
                          struct error *err)
{
    struct gather *gather = &job->gather;
    bool has_ended = job->state >= JOB_WRITING;
    view = exports_view(job, view);
    *is_ready = false;
    if (exports_check(job, err) != STATUS_OK)
        return err->status;
    if (job->state == JOB_GATHERING)
        return STATUS_OK;
    if (gather->stage != GATHER_WHOLE)
        return job_has_values(job) ? gather_want(gather, view, err) : STATUS_OK;
    const json_t *result = job_is_over(job) ? job->outcome.result
                           : job->is_repeat ? json_object_get(job->outcome.stored, "result")
                                            : NULL;
    if (result && !gather_digest(gather))
        return STATUS_OK;
    if (result &&
        outcome_check_weights(result, gather_digest(gather), gather->step, err) != STATUS_OK)
        return err->status;
    *is_ready =
        has_ended || (gather->view == view && gather->step >= MIN_OF(step, job->slots.step));
    return STATUS_OK;
}

/* The final model is kept for workers that fetch it before they are done. */
bool exports_drop_unread(struct job *job)
{
    bool is_unused =
        job->state < JOB_GATHERING && job->gather.stage == GATHER_WHOLE && job->gather.readers == 0;
    if (is_unused)
        gather_drop(&job->gather);
    return is_unused;
}
