#include "daemon/core/lead/status.h"

#include <math.h>

#include "daemon/core/lead/waits.h"

const char *status_state(const struct job *job)
{
    if (job_is_over(job))
        return ending_names[job->outcome.ending];
    if (!job->node->config->train.enabled)
        return "serving";
    if (job->state == JOB_RECOVERING)
        return job->recovery.rollbacks > 0 || job->recovery.phase == RECOVERY_RESTORING
                   ? "recovering"
                   : "waiting";
    if (job->state >= JOB_SAVING && !job->slots.is_evaluating)
        return "ending";
    if (!members_suffice(&job->members) || dealer_is_starved(&job->dealer))
        return "waiting";
    return job->slots.is_evaluating ? "evaluating" : "training";
}

static const char *worker_state(const struct job *job, int task)
{
    const struct member *member = &job->members.all[task];
    if (job->node->done[task])
        return "done";
    if (!member->peer)
        return member->lost ? "lost" : "absent";
    if (member->stage < MEMBER_AGREED || member->stage == MEMBER_WELCOMED)
        return "joining";
    if (peer_is_silent(member->peer))
        return "silent";
    if (member->eligible_us > job->node->now_us)
        return "delayed";
    return job->dealer.stragglers.paces[task].slow ? "slow" : "ready";
}

static json_t *describe_worker(const struct job *job, int task)
{
    const struct peer *peer = job->members.all[task].peer;
    const struct account *account = &job->dealer.accounts[task];
    int64_t slot_us = job->dealer.stragglers.paces[task].slot_us;
    return json_verdicts(account->verdicts,
                         json_pack("{si sb ss so sI sf ss?}", "task", task, "extra",
                                   task >= job->members.regular, "state", worker_state(job, task),
                                   "slot_ms",
                                   json_finite(slot_us ? (double)slot_us / MILLISECOND : NAN),
                                   "slots", (json_int_t)account->slots_done, "wait_seconds",
                                   in_seconds(account->waited_us), "transport",
                                   !peer         ? NULL
                                   : peer->lends ? "shm"
                                                 : "tcp"));
}

json_t *status_of(const struct admission *admission)
{
    const struct job *job = admission->job;
    const struct dealer *dealer = &job->dealer;
    json_t *workers = json_array(), *shards = json_array();
    for (int task = 0; task < job->members.count; task++)
        json_array_append_new(workers, describe_worker(job, task));
    for (int task = 0; task < job->shards.count; task++) {
        int64_t version = job->slots.versions[task];
        json_array_append_new(shards, json_shard(job->node, &job->model, task,
                                                 task == 0 || job->shards.seats[task].peer,
                                                 version == NEVER ? job->slots.step : version));
    }
    int64_t saved = checkpoints_newest_step(&job->checkpoints);
    json_t *checkpoint =
        saved < 0 ? json_null()
                  : json_pack("{sI sf}", "step", (json_int_t)saved, "age_seconds",
                              in_seconds(job->node->now_us - job->checkpoints.committed_us));
    double rate = job_is_over(job) ? course_steps_per_second(&job->course)
                                   : course_recent_steps_per_second(&job->course);
    json_t *status = json_status(job->node, &job->model, status_state(job), job_step(job),
                                 waits_list(admission), json_pushes(dealer->verdicts));
    json_object_update_new(status, json_pack("{so so so so so sI sI sI}", "loss",
                                             json_finite(progress_loss(&job->course.progress)),
                                             "steps_per_second", json_finite(rate), "workers",
                                             workers, "shards", shards, "checkpoint", checkpoint,
                                             "max_staleness", (json_int_t)dealer->max_staleness,
                                             "takeovers", (json_int_t)dealer_takeovers(dealer),
                                             "recoveries", (json_int_t)job->recovery.rollbacks));
    struct table_census census[TABLES_MAX] = {0};
    shards_add_census(&job->shards, census);
    json_add_tables(status, &job->model, census);
    course_add_to_status(&job->course, status);
    return status;
}
