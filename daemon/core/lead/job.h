/* The job's one state machine; psd-architecture(7) has its diagram. It owns the lead's lower parts,
 * and tells them when to act. */
#ifndef PSD_CORE_JOB_H
#define PSD_CORE_JOB_H

#include "daemon/core/lead/dealer.h"
#include "daemon/core/lead/output.h"
#include "daemon/core/lead/recovery.h"

enum job_state {
    JOB_RECOVERING, /* The first start too. */
    JOB_TRAINING,
    JOB_VALIDATING, /* An epoch; the shards then keep their values if those are the best. */
    JOB_DRAINING,   /* For a stop: the open steps end, if they can. */
    JOB_SAVING, /* Ends only with the final state committed. Nothing later changes that state. */
    JOB_TESTING,
    JOB_GATHERING,  /* The tables' rows go to the disk meanwhile. */
    JOB_WRITING,    /* The output. From here on the job needs no shard but the lead's disk. */
    JOB_RECORDING,  /* It has an outcome, which goes to the lead's journal, */
    JOB_ANNOUNCING, /* to the followers', */
    JOB_REPORTING,  /* to --result, */
    JOB_RELEASED,   /* and only then to the workers, as no crash can now take it back. */
};

struct job {
    struct node *node;
    enum job_state state;
    enum ending ending; /* What it is on its way to. */
    struct outcome outcome;
    bool is_repeat; /* It has finished before, and goes through its ending again for its output. */
    bool stop_wanted;
    int64_t abandoned_steps; /* By a stop that had to go back to a checkpoint. */
    bool hurried;            /* Nobody who is absent will be waited for. */
    int results_owed;
    int64_t report_by_us;

    struct model model;
    struct shards shards;
    struct members members;
    struct slots slots;
    struct course course;
    struct dealer dealer;
    struct checkpoints checkpoints;
    struct frozen frozen;
    struct gather gather;
    struct output output;
    struct recovery recovery;
};

void job_init(struct job *job, struct node *node);
void job_fini(struct job *job);
/* Takes up a stored outcome if it still holds. */
enum status job_start(struct job *job, struct error *err);
/* Returns whether its state has changed, and it should be called again. */
bool job_advance(struct job *job);

void job_lose_shard(struct job *job, int task, const char *why);
/* Tells a follower the outcome, or that there is none yet. */
void job_brief_follower(struct job *job, int task);
void job_disk_done(struct job *job, struct disk_job *done);

/* Before anything is stored, the workers' declaration is the job's. Takes it over. */
void job_declare(struct job *job, struct declaration *declaration);
void job_stop(struct job *job);
/* Once the output is being written, nothing that a shard reports can fail the job. */
void job_fail(struct job *job, const struct error *why);
/* A failure after which waiting for absent workers would help nobody. It overrides any other
 * outcome that the workers have yet to hear. */
void job_abandon(struct job *job, const struct error *why);

int64_t job_step(const struct job *job);
/* The caller frees it. */
char *job_result_text(const struct job *job);

static inline bool job_is_over(const struct job *job)
{
    return job->state >= JOB_RECORDING;
}

static inline bool job_has_values(const struct job *job)
{
    return job->recovery.phase == RECOVERY_DONE && job->slots.step != STEP_INIT;
}

#endif
