/* The job as JSON: its status now, and its result at the end. */
#include <math.h>
#include <stdio.h>

#include "common/base/text.h"
#include "daemon/core/parts.h"

#define RATE_WINDOW_US (2 * SECOND)
#define RATE_WINDOW_STEPS 10

const char *status_state(struct server *server)
{
    const struct lead *lead = server->lead;
    if (is_over(server))
        return verdict_of_job_names[server->outcome.verdict];
    if (!server->config->train.enabled)
        return "serving";
    if (!lead)
        return server->barrier ? "training" : "waiting";
    if (lead->phase != PHASE_RUNNING)
        return lead->recoveries > 0 || lead->phase == PHASE_RESTORING ? "recovering" : "waiting";
    if (!members_suffice(server) || dealer_is_starved(server))
        return "waiting";
    if (lead->scheduler.evaluation.open)
        return "evaluating";
    return lead->ending != JOB_OPEN ? "ending" : "training";
}

static double steps_per_second(const struct server *server)
{
    const struct lead *lead = server->lead;
    if (!server->barrier || lead->phase != PHASE_RUNNING ||
        lead->first_step_us >= lead->last_step_us)
        return NAN;
    return (double)(steps_closed(server) - 1 - lead->first_step) /
           in_seconds(lead->last_step_us - lead->first_step_us);
}

void status_tick(struct server *server)
{
    struct lead *lead = server->lead;
    int64_t elapsed_us = server->now_us - lead->recent.since_us,
            steps = steps_closed(server) - lead->recent.from_step;
    if (elapsed_us < MAX_OF(RATE_WINDOW_US, RATE_WINDOW_STEPS * lead->scheduler.typical_step_us))
        return;
    bool fell_in_training =
        lead->first_step_us <= lead->recent.since_us && lead->phase == PHASE_RUNNING;
    lead->recent.steps_per_second = fell_in_training ? (double)steps / in_seconds(elapsed_us) : NAN;
    lead->recent.since_us = server->now_us;
    lead->recent.from_step = steps_closed(server);
}

/* Unlike the result's, this rate falls when the job stalls. */
static double recent_steps_per_second(const struct server *server)
{
    const struct lead *lead = server->lead;
    bool known =
        !is_over(server) && lead->recent.since_us > 0 && !isnan(lead->recent.steps_per_second);
    return known ? lead->recent.steps_per_second : steps_per_second(server);
}

static json_t *integer_if(bool known, int64_t value)
{
    return known ? json_integer(value) : json_null();
}

static json_t *push_counts(const int64_t verdicts[VERDICT_COUNT], json_t *into)
{
    for (enum verdict verdict = 0; verdict < VERDICT_COUNT; verdict++)
        json_object_set_new(into, verdict_names[verdict], json_integer(verdicts[verdict]));
    return into;
}

static json_t *all_pushes(const struct server *server)
{
    const int64_t *counts = server->verdicts;
    json_int_t total = counts[VERDICT_APPLIED] + counts[VERDICT_STALE] + counts[VERDICT_DUPLICATE];
    return push_counts(counts, json_pack("{sI}", "total", total));
}

static void add_score(const struct server *server, json_t *result, const char *set,
                      const struct score *score)
{
    char key[32];
    enum metric metric = server->declaration ? server->declaration->metric : METRIC_NONE;
    snprintf(key, sizeof key, "%s_loss", set);
    json_object_set_new(result, key, json_finite(score->known ? score->loss : NAN));
    if (metric == METRIC_NONE)
        return;
    snprintf(key, sizeof key, "%s_%s", set, metric_names[metric]);
    json_object_set_new(result, key, json_finite(score->known ? score->metric : NAN));
}

json_t *status_result(struct server *server)
{
    const struct lead *lead = server->lead;
    int64_t step = steps_closed(server);
    json_t *result = must(
        json_pack("{ss sI sI so so}", "state", status_state(server), "steps", (json_int_t)step,
                  "epochs", (json_int_t)(server->barrier ? step / server->plan.epoch_steps : 0),
                  "resumed_from", integer_if(lead->resumed_from >= 0, lead->resumed_from), "loss",
                  json_finite(progress_loss(&lead->progress))));
    add_score(server, result, "validation", &lead->validation);
    add_score(server, result, "test", &lead->test);
    json_object_set_new(result, "best_epoch",
                        integer_if(lead->progress.best.epoch > 0, lead->progress.best.epoch));
    json_object_set_new(result, "steps_per_second", json_finite(steps_per_second(server)));
    json_object_set_new(result, "weights_digest",
                        lead->weights_digest[0] ? json_string(lead->weights_digest) : json_null());

    json_t *slots = json_array();
    for (int task = 0; task < server->config->cluster.workers; task++)
        json_array_append_new(slots, json_integer(lead->members[task].slots_done));
    json_object_set_new(result, "cluster",
                        json_pack("{so so sI sI sI}", "pushes", all_pushes(server), "slots", slots,
                                  "takeovers", (json_int_t)lead->takeovers, "recoveries",
                                  (json_int_t)lead->recoveries, "max_staleness",
                                  (json_int_t)lead->max_staleness));
    if (server->outcome.verdict == JOB_FAILED) {
        char text[2 * ERROR_TEXT_MAX];
        text_printable(text, sizeof text, server->outcome.error.text);
        json_object_set_new(result, "error", json_string(text));
    }
    return result;
}

static const char *member_state(const struct server *server, int task)
{
    const struct member *member = &server->lead->members[task];
    if (server->done[task])
        return "done";
    if (!member->peer)
        return member->lost ? "lost" : "absent";
    if (member->stage < MEMBER_AGREED || member->stage == MEMBER_WELCOMED)
        return "joining";
    if (server->now_us - member->peer->heard_us > 2 * server->tick_us + SECOND / 2)
        return "silent";
    return member->eligible_us > server->now_us ? "delayed" : member->slow ? "slow" : "ready";
}

static json_t *list_workers(const struct server *server)
{
    json_t *workers = json_array();
    for (int task = 0; task < server->config->cluster.workers; task++) {
        const struct member *member = &server->lead->members[task];
        const char *transport = !member->peer ? NULL : member->peer->shared ? "shm" : "tcp";
        json_t *worker = json_pack(
            "{si ss so sI sf ss?}", "task", task, "state", member_state(server, task), "slot_ms",
            json_finite(member->pace_us ? (double)member->pace_us / MILLISECOND : NAN), "slots",
            (json_int_t)member->slots_done, "wait_seconds", in_seconds(member->waited_us),
            "transport", transport);
        json_array_append_new(workers, push_counts(member->verdicts, worker));
    }
    return workers;
}

static json_t *describe_shard(const struct server *server, int task, bool up, int64_t step)
{
    int64_t count =
        server->declaration
            ? layout_range(server->declaration->total, task, server->config->cluster.shards).count
            : 0;
    return json_pack("{si ss sI sI}", "task", task, "state", up ? "up" : "absent", "step",
                     (json_int_t)MAX_OF(step, 0), "bytes",
                     (json_int_t)count * (json_int_t)sizeof(float));
}

static void add_lead_status(struct server *server, json_t *status)
{
    const struct lead *lead = server->lead;
    json_t *shards = json_array();
    for (int task = 0; task < server->config->cluster.shards; task++) {
        const struct shard_seat *seat = &lead->shards[task];
        json_array_append_new(
            shards, describe_shard(server, task, task == 0 || seat->peer,
                                   seat->version == NEVER ? steps_closed(server) : seat->version));
    }
    int64_t saved = checkpoints_newest_step(server);
    json_t *checkpoint =
        saved < 0 ? json_null()
                  : json_pack("{sI sf}", "step", (json_int_t)saved, "age_seconds",
                              in_seconds(server->now_us - lead->checkpoints.committed_us));
    json_object_update_new(
        status,
        json_pack("{so so so so so sI sI sI}", "loss", json_finite(progress_loss(&lead->progress)),
                  "steps_per_second", json_finite(recent_steps_per_second(server)), "workers",
                  list_workers(server), "shards", shards, "checkpoint", checkpoint, "max_staleness",
                  (json_int_t)lead->max_staleness, "takeovers", (json_int_t)lead->takeovers,
                  "recoveries", (json_int_t)lead->recoveries));
}

json_t *server_status(struct server *server)
{
    const struct plan *plan = &server->plan;
    bool planned = server->declaration != NULL;
    int64_t step = steps_known(server);
    json_t *status = must(json_pack(
        "{ss si ss sI so sI so si so so sI sI}", "job", server->config->job, "task",
        server->options.task, "state", status_state(server), "step", (json_int_t)step, "steps",
        integer_if(planned, plan->steps), "epoch",
        (json_int_t)(planned ? step / plan->epoch_steps : 0), "epochs",
        integer_if(planned, planned ? plan_epochs(plan) : 0), "done", server->done_count,
        "waiting_for", waits_list(server), "pushes", all_pushes(server), "bytes_received",
        (json_int_t)server->bytes_received, "bytes_sent", (json_int_t)server->bytes_sent));
    if (server->lead)
        add_lead_status(server, status);
    else
        json_object_set_new(
            status, "shards",
            json_pack("[o]", describe_shard(server, server->options.task, true, step)));
    return status;
}
