#include "daemon/launch/policy.h"

#include <assert.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include "common/base/text.h"
#include "daemon/core/alloc.h"

/* The lead is asked about progress only while some process has restarts to win back. */
#define ASK_PAUSE_FIRST_US (50 * MILLISECOND)
#define ASK_PAUSE_LONGEST_US (30 * SECOND)

static PRINTF_LIKE(2) void say(const struct policy *policy, const char *format, ...)
{
    char line[ERROR_TEXT_MAX];
    va_list args;
    va_start(args, format);
    vsnprintf(line, sizeof line, format, args);
    va_end(args);
    policy->host.say(policy->host.context, line);
}

struct end_text {
    char text[80];
};

static struct end_text end_of(const struct policy *policy, int process)
{
    struct end_text end;
    const struct process_record *record = &policy->processes[process];
    exit_describe(end.text, sizeof end.text, record->name, record->status);
    return end;
}

static bool is_shard(const struct policy *policy, int process)
{
    return process < policy->job.shards;
}

int job_task(const struct job_shape *job, int process)
{
    return process < job->shards ? process : process - job->shards;
}

void policy_init(struct policy *policy, const struct job_shape *job, const struct policy_host *host)
{
    *policy = (struct policy){.job = *job,
                              .host = *host,
                              .count = job->shards + job->workers,
                              .phase_ends_us = NEVER,
                              .culprit = NOBODY,
                              .ask_at_us = NEVER,
                              .needed_worker = NOBODY};
    policy->processes = ALLOC(struct process_record, policy->count);
    for (int i = 0; i < policy->count; i++)
        snprintf(policy->processes[i].name, sizeof policy->processes[i].name, "%s %d",
                 is_shard(policy, i) ? "psd" : "worker", job_task(job, i));
}

void policy_fini(struct policy *policy)
{
    free(policy->processes);
}

static void set_running(struct policy *policy, int process, bool running)
{
    assert(policy->processes[process].running != running);
    policy->processes[process].running = running;
    *(is_shard(policy, process) ? &policy->shards_left : &policy->workers_left) += running ? 1 : -1;
}

static void start(struct policy *policy, int process)
{
    set_running(policy, process, true);
    policy->processes[process].started_us = policy->now_us;
    policy->host.start(policy->host.context, process);
}

void policy_start(struct policy *policy, int64_t now_us)
{
    policy->now_us = now_us;
    for (int i = 0; i < policy->count; i++)
        start(policy, i);
}

/* False if the launch is there already, or past it. */
static bool advance(struct policy *policy, enum launch_phase phase)
{
    static const int64_t lengths_us[] = {
        [LAUNCH_GRACE] = GRACE_US, [LAUNCH_STOPPING] = STOP_US, [LAUNCH_KILLING] = KILL_US};

    if (policy->phase >= phase)
        return false;
    policy->phase = phase;
    policy->phase_ends_us = phase == LAUNCH_OVER ? NEVER : policy->now_us + lengths_us[phase];
    policy->ask_at_us = NEVER;
    return true;
}

static int stop_signal(const struct policy *policy)
{
    return policy->phase == LAUNCH_KILLING  ? SIGKILL
           : policy->interruption == SIGINT ? SIGINT
                                            : SIGTERM;
}

static void signal_all(struct policy *policy)
{
    for (int i = 0; i < policy->count; i++)
        if (policy->processes[i].running)
            policy->host.signal(policy->host.context, i, stop_signal(policy));
}

/* The lead needs the others for a last checkpoint. */
static bool lead_stops_first(const struct policy *policy)
{
    return policy->interruption && policy->job.has_state;
}

static void stop(struct policy *policy)
{
    if (!advance(policy, LAUNCH_STOPPING))
        return;
    if (lead_stops_first(policy) && policy->processes[LEAD].running)
        policy->host.signal(policy->host.context, LEAD, stop_signal(policy));
    else
        signal_all(policy);
}

static void kill_all(struct policy *policy)
{
    if (advance(policy, LAUNCH_KILLING))
        signal_all(policy);
}

/* The first failure settles the status, unless its cause comes to light later. */
static void fail(struct policy *policy, int status, int process)
{
    bool may_be_effect = policy->verdict == STATUS_FAILED || policy->verdict == STATUS_TIMEOUT;
    if (!policy->verdict || (may_be_effect && exit_is_cause(status))) {
        policy->verdict = status;
        policy->culprit = process;
        policy->complaint[0] = '\0';
    }
    if (exit_is_cause(status))
        stop(policy);
    else
        advance(policy, LAUNCH_GRACE);
}

static void complain(struct policy *policy, int status, const char *why)
{
    policy->verdict = status;
    text_copy(policy->complaint, sizeof policy->complaint, why);
}

static void ask_lead(struct policy *policy)
{
    policy->ask_at_us = NEVER;
    if (!policy->asking)
        policy->host.ask_lead(policy->host.context);
    policy->asking = true;
}

static bool try_restart(struct policy *policy, int process)
{
    struct process_record *record = &policy->processes[process];
    if (policy->phase != LAUNCH_RUNNING)
        return false;
    if (!policy->job.trains && policy->now_us - record->started_us >= STEADY_US)
        record->restarts = 0;
    if (record->restarts == RESTARTS_MAX) {
        say(policy, "%s; giving it up after %d restarts", end_of(policy, process).text,
            RESTARTS_MAX);
        return false;
    }
    say(policy, "%s; restarting it (%d of %d)", end_of(policy, process).text, ++record->restarts,
        RESTARTS_MAX);
    start(policy, process);
    if (policy->job.trains) {
        policy->ask_pause_us = ASK_PAUSE_FIRST_US;
        ask_lead(policy);
    }
    return true;
}

static void shard_ended(struct policy *policy, int process, int status)
{
    const struct job_shape *job = &policy->job;
    /* From another node, the result file may not be visible yet. */
    bool may_be_done = !job->trains || job->under_slurm || policy->outcome != OUTCOME_NONE;
    bool has_succeeded = policy->outcome == OUTCOME_SUCCEEDED;

    if (status == 0 && may_be_done)
        return;
    if (status != 0 && !exit_is_by_signal(status)) {
        fail(policy, status, process);
    } else if (job->has_state) {
        if (!try_restart(policy, process) && !has_succeeded)
            fail(policy, STATUS_FAILED, process);
    } else if (status == 0) {
        advance(policy, LAUNCH_GRACE); /* Every worker is done, or somebody stopped this shard. */
    } else if (!has_succeeded) {
        say(policy, "%s; without state.dir the job cannot resume", end_of(policy, process).text);
        fail(policy, STATUS_FAILED, process);
    }
}

static void worker_ended(struct policy *policy, int process, int status)
{
    const struct job_shape *job = &policy->job;
    bool by_signal = exit_is_by_signal(status), has_outcome = policy->outcome != OUTCOME_NONE;
    if (status == 0 || (by_signal && !has_outcome && try_restart(policy, process)))
        return;

    policy->processes[process].failed = true;
    policy->worker_failure = by_signal ? STATUS_FAILED : status;
    if (!policy->verdict)
        policy->culprit = process;
    if (by_signal && has_outcome)
        return;
    if (!by_signal && job->has_command) /* psd-worker says so itself. */
        say(policy, "%s", end_of(policy, process).text);

    if (job->trains && policy->outcome == OUTCOME_SUCCEEDED && !exit_is_cause(status)) {
        if (job->has_command && !policy->verdict) /* The command's own work has failed. */
            policy->verdict = status;
    } else if (!job->trains || !job->survives_loss || exit_is_cause(status)) {
        fail(policy, policy->worker_failure, process);
    } else if (policy->phase == LAUNCH_RUNNING && policy->workers_left < job->min_workers) {
        if (policy->needed_worker == NOBODY)
            policy->needed_worker = process;
        ask_lead(policy);
    }
}

static void end_if_idle(struct policy *policy)
{
    const struct job_shape *job = &policy->job;
    if (job->workers > 0 && policy->workers_left == 0) {
        /* No shard will hear from a worker again, and one that failed never said it was done. */
        bool shards_would_wait =
            policy->worker_failure && !policy->verdict && policy->outcome == OUTCOME_SUCCEEDED;
        if (shards_would_wait || job->never_shut_down)
            stop(policy);
        advance(policy, LAUNCH_GRACE);
    } else if (policy->shards_left == 0 && !job->has_command) {
        advance(policy, LAUNCH_GRACE);
    }
}

void policy_saw_outcome(struct policy *policy, enum outcome outcome)
{
    policy->outcome = outcome;
}

void policy_ended(struct policy *policy, int process, int status, int64_t now_us)
{
    struct process_record *record = &policy->processes[process];
    policy->now_us = now_us;
    set_running(policy, process, false);
    record->status = status;
    if (exit_is_crash(status)) {
        record->crashes++;
        record->crash_status = status;
    }

    if (policy->phase < LAUNCH_STOPPING) {
        (is_shard(policy, process) ? shard_ended : worker_ended)(policy, process, status);
        end_if_idle(policy);
    } else {
        if (policy->verdict && exit_is_cause(status))
            fail(policy, status, process);
        if (process == LEAD && lead_stops_first(policy))
            signal_all(policy);
    }
    if (policy->shards_left + policy->workers_left == 0)
        advance(policy, LAUNCH_OVER);
}

void policy_interrupted(struct policy *policy, int signal, int64_t now_us)
{
    policy->now_us = now_us;
    if (policy->phase == LAUNCH_OVER)
        return;
    if (!policy->interruption) {
        policy->interruption = signal;
        say(policy, "got %s; stopping the job", signal_name(signal).text);
        stop(policy);
    } else if (signal == SIGINT) { /* timeout(1) and a closing terminal send theirs twice. */
        kill_all(policy);
    }
}

void policy_lost_disk(struct policy *policy, const char *why, int64_t now_us)
{
    policy->now_us = now_us;
    say(policy, "%s", why);
    if (policy->outcome != OUTCOME_NONE)
        return;
    if (!policy->verdict)
        complain(policy, STATUS_TIMEOUT, why);
    stop(policy);
}

void policy_saw_progress(struct policy *policy, int process, int64_t progress)
{
    struct process_record *record = &policy->processes[process];
    if (progress > record->progress)
        record->restarts = 0;
    record->progress = progress; /* A restarted lead counts slots from 0. */
}

void policy_answered(struct policy *policy, bool waits_for_workers, int64_t now_us)
{
    int needed = policy->needed_worker;
    policy->now_us = now_us;
    policy->asking = false;
    policy->needed_worker = NOBODY;
    if (needed != NOBODY && waits_for_workers && policy->phase < LAUNCH_STOPPING) {
        int status = policy->processes[needed].status;
        fail(policy, exit_is_by_signal(status) ? STATUS_FAILED : status, needed);
    }

    bool any_restarted = false;
    for (int i = 0; i < policy->count; i++)
        any_restarted |= policy->processes[i].running && policy->processes[i].restarts > 0;
    if (any_restarted && policy->phase == LAUNCH_RUNNING) {
        policy->ask_at_us = now_us + policy->ask_pause_us;
        policy->ask_pause_us = MIN_OF(2 * policy->ask_pause_us, ASK_PAUSE_LONGEST_US);
    }
}

int64_t policy_next_us(const struct policy *policy)
{
    return MIN_OF(policy->phase_ends_us, policy->ask_at_us);
}

static void end_grace(struct policy *policy)
{
    if (policy->job.trains && !policy->verdict && !policy->worker_failure &&
        policy->outcome == OUTCOME_NONE) {
        complain(policy, STATUS_FAILED,
                 "training has not finished, and nobody is left to go on with it");
        say(policy, "%s", policy->complaint);
    }
    stop(policy);
}

void policy_tick(struct policy *policy, int64_t now_us)
{
    policy->now_us = now_us;
    if (now_us >= policy->ask_at_us)
        ask_lead(policy);
    if (now_us < policy->phase_ends_us)
        return;
    if (policy->phase == LAUNCH_GRACE) {
        end_grace(policy);
    } else if (policy->phase == LAUNCH_STOPPING) {
        say(policy, "killing what has not ended within %d s", (int)(STOP_US / SECOND));
        kill_all(policy);
    } else {
        say(policy, "no longer waiting for what has been killed; a disk may hang");
        advance(policy, LAUNCH_OVER);
    }
}

int policy_status(const struct policy *policy)
{
    if (policy->interruption)
        return EXIT_BY_SIGNAL + policy->interruption;
    if (policy->verdict)
        return policy->verdict;
    if (policy->outcome == OUTCOME_SUCCEEDED)
        return STATUS_OK;
    if (policy->worker_failure)
        return policy->worker_failure;
    return policy->outcome == OUTCOME_FAILED ? STATUS_FAILED : STATUS_OK;
}

void policy_explain(const struct policy *policy, const char *last_line, char *text, size_t capacity)
{
    int culprit = policy->culprit;
    if (policy->interruption)
        snprintf(text, capacity, "interrupted by %s", signal_name(policy->interruption).text);
    else if (policy->complaint[0] || culprit == NOBODY)
        text_copy(text, capacity, policy->complaint);
    else if (last_line[0] && !exit_is_by_signal(policy->processes[culprit].status))
        text_copy(text, capacity, last_line);
    else
        text_copy(text, capacity, end_of(policy, culprit).text);
}

void policy_mention_crashes(const struct policy *policy)
{
    for (int i = 0; i < policy->count; i++) {
        const struct process_record *record = &policy->processes[i];
        struct signal_name signal = signal_name(record->crash_status - EXIT_BY_SIGNAL);
        if (record->crashes == 1)
            say(policy, "warning: %s crashed once, with %s", record->name, signal.text);
        else if (record->crashes > 1)
            say(policy, "warning: %s crashed %d times, last with %s", record->name, record->crashes,
                signal.text);
        if (record->failed && !exit_is_crash(record->status) && policy_status(policy) == STATUS_OK)
            say(policy, "warning: the job succeeded, but %s", end_of(policy, i).text);
    }
}
