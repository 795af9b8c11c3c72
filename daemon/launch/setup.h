/* What comes before the first process starts: reading the job, finding the programs, and preparing
 * the run directory. Both steps block, so they run on a lane; what they allocate lasts as long as
 * the process. */
#ifndef PSD_LAUNCH_SETUP_H
#define PSD_LAUNCH_SETUP_H

#include "common/config/config.h"
#include "daemon/launch/command.h"
#include "daemon/launch/policy.h"

/* The command line. */
struct launch_request {
    struct config_source source;
    const char *const *worker; /* The words after "--", or NULL. */
    bool json, fresh, allow_changes;
};

struct setup {
    struct launch_request request;

    /* From setup_read_job. */
    struct config *config;
    struct job_shape shape;
    char *psd, *psd_worker, *psctl;
    char *current_dir;
    char *run_parent; /* The run directory if one is given, else where to make one. */

    /* From setup_prepare. */
    char *run_dir, *job_file, *result_file;
    struct command hosts; /* The nodes of the Slurm allocation. */
    char *notice;         /* Lines that a program has printed for the user, or NULL. */
    bool notice_is_error; /* They say why the step failed. */
};

enum status setup_read_job(struct setup *setup, struct error *err);
enum status setup_prepare(struct setup *setup, struct error *err);

/* Sets the variables that every process inherits. No other thread may be at work. */
void setup_export(const struct setup *setup);

/* The process's command line. It is to draw its progress on `terminal`, unless that is -1. */
struct command setup_command(const struct setup *setup, int process, int terminal);

/* Whether the workers' standard output goes to ours, rather than with their standard error. */
bool setup_relays_stdout(const struct setup *setup);

/* How long the disk under the run directory may take over one request, and the error after that. */
int64_t setup_disk_patience_us(const struct setup *setup);
void setup_disk_hangs(const struct setup *setup, struct error *err);

#endif
