/* The launcher's decisions: what the end of a process means, when to restart it, when to stop the
 * others, and the job's exit status. It touches no process, file or clock: the caller reports
 * events, with the time, and carries out what it is asked through `struct policy_host`.
 *
 *   RUNNING --failure, or no worker left--> GRACE --2 s--> STOPPING --10 s--> KILLING --5 s--> OVER
 *
 * Phases only advance. Bad input, a refusal or a signal skips GRACE, and the end of the last
 * process leads to OVER from any phase. */
#ifndef PSD_LAUNCH_POLICY_H
#define PSD_LAUNCH_POLICY_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "common/base/util.h"
#include "daemon/launch/exit_status.h"

#define RESTARTS_MAX 5          /* For each process, without progress in between. */
#define GRACE_US (2 * SECOND)   /* For a process to end by itself, once it has nothing to do. */
#define STOP_US (10 * SECOND)   /* For a process to end after a signal. */
#define KILL_US (5 * SECOND)    /* For a process to go after SIGKILL, which a disk can prevent. */
#define STEADY_US (60 * SECOND) /* Without training, to stay up this long is progress. */

#define LEAD 0 /* Processes are numbered with the shards first, then the workers. */
#define NOBODY (-1)

struct job_shape {
    int shards, workers, min_workers;
    bool trains, has_state, survives_loss, never_shut_down;
    bool has_command; /* The workers are the user's own program. */
    bool under_slurm;
};

/* The index of a process among the shards, or among the workers. */
int job_task(const struct job_shape *job, int process);

/* What the lead has recorded in its result file. */
enum outcome { OUTCOME_NONE, OUTCOME_SUCCEEDED, OUTCOME_FAILED };

/* None of these may call back into the policy. */
struct policy_host {
    void *context;
    void (*start)(void *context, int process); /* If that fails, report an end. */
    void (*signal)(void *context, int process, int signal);
    void (*ask_lead)(void *context); /* Report its status, or its silence, to policy_answered. */
    void (*say)(void *context, const char *line);
};

struct process_record {
    char name[24]; /* "psd 0", "worker 3" */
    bool running;
    bool failed; /* A worker that ended badly, unasked, and was not restarted. */
    int64_t started_us;
    int status;                /* Of its last end. */
    int restarts;              /* Since it last made progress. */
    int64_t progress;          /* As last reported. */
    int crashes, crash_status; /* Ends by its own fault, and the last of them. */
};

enum launch_phase { LAUNCH_RUNNING, LAUNCH_GRACE, LAUNCH_STOPPING, LAUNCH_KILLING, LAUNCH_OVER };

/* Callers only read it. */
struct policy {
    struct job_shape job;
    struct policy_host host;
    struct process_record *processes;
    int count, shards_left, workers_left;

    enum launch_phase phase;
    int64_t now_us, phase_ends_us;
    enum outcome outcome;
    int interruption;               /* The signal that the launcher got, or 0. */
    int verdict;                    /* The job's exit status once a failure has settled it, or 0. */
    int worker_failure;             /* The status of the last worker that failed, or 0. */
    int culprit;                    /* The process that the failure is put down to, or NOBODY. */
    char complaint[ERROR_TEXT_MAX]; /* Why the job failed, where no process can say. */

    bool asking;
    int64_t ask_at_us, ask_pause_us;
    int needed_worker; /* It has failed, and the first step may still wait for it; or NOBODY. */
};

void policy_init(struct policy *policy, const struct job_shape *job,
                 const struct policy_host *host);
void policy_fini(struct policy *policy);

void policy_start(struct policy *policy, int64_t now_us);

/* Report the result file afresh before each end and each tick. */
void policy_saw_outcome(struct policy *policy, enum outcome outcome);

/* `status` is as a shell gives it. */
void policy_ended(struct policy *policy, int process, int status, int64_t now_us);

void policy_interrupted(struct policy *policy, int signal, int64_t now_us);

/* The result file is out of reach for good. `why` fails the job, unless its outcome is known. */
void policy_lost_disk(struct policy *policy, const char *why, int64_t now_us);

/* The lead's answer is any number of policy_saw_progress, and then one policy_answered. A worker's
 * progress is the slots that it has computed. A shard's is the step of the newest checkpoint, as
 * its restart loses all that came after. */
void policy_saw_progress(struct policy *policy, int process, int64_t progress);
void policy_answered(struct policy *policy, bool waits_for_workers, int64_t now_us);

/* When policy_tick next has something to do, or NEVER. */
int64_t policy_next_us(const struct policy *policy);
void policy_tick(struct policy *policy, int64_t now_us);

/* The launcher's exit status, once the phase is LAUNCH_OVER. */
int policy_status(const struct policy *policy);

/* Why that status is not 0. `last_line` is the last that the culprit printed, or empty. */
void policy_explain(const struct policy *policy, const char *last_line, char *text,
                    size_t capacity);

/* Says which processes have crashed or failed, as restarts and the other workers would otherwise
 * hide a bug. */
void policy_mention_crashes(const struct policy *policy);

#endif
