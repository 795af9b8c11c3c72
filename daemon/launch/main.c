/* psd-launch: runs a whole cluster, on this host or over a Slurm allocation.
 *
 * setup.c prepares the job and supervisor.c runs it, as policy.c decides. The loop's thread never
 * touches a disk or a stream, as either may hang: that is for lanes (lane.h). What is still running
 * at the end, even after SIGKILL, is the guard's to end (guard.h). */
#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/base/log.h"
#include "common/base/system.h"
#include "common/base/text.h"
#include "common/cli/options.h"
#include "daemon/launch/child.h"
#include "daemon/launch/guard.h"
#include "daemon/launch/result.h"
#include "daemon/launch/supervisor.h"

#define READING_PATIENCE_US (300 * SECOND) /* Until the file says how patient to be. */

static const char usage[] =
    "usage: psd-launch -c FILE [OPTION...] [-- COMMAND...]\n"
    "\n"
    "Runs every shard and worker of a job, here or over a Slurm allocation, and exits with the\n"
    "job's status. With COMMAND, runs that as each worker, with PSD_CONFIG and PSD_TASK set.\n"
    "\n"
    "  -c, --config FILE     the cluster file (default: $PSD_CONFIG)\n"
    "      --set KEY=VALUE   override a key of the file, such as train.epochs=10\n"
    "      --ps ADDR[,ADDR]  the shards' addresses, in place of cluster.ps\n"
    "      --run-dir DIR     keep the logs and job.yaml here; the job's written paths start here\n"
    "      --fresh           move any stored state aside first\n"
    "      --allow-changes   resume although the optimizer's settings have changed\n"
    "      --json            end with the result as one line of JSON\n"
    "  -h, --help            print this help\n"
    "      --version         print the version\n";

static const int interruptions[] = {SIGHUP, SIGINT, SIGQUIT, SIGTERM};

/* A step of the setup, for the disk's lane. */
struct step {
    struct errand errand;
    enum status (*take)(struct setup *setup, struct error *err);
    struct setup *setup;
    enum status status;
    struct error err;
};

struct last_word {
    struct errand errand;
    char *line;
    int failure;
};

struct launch {
    uv_loop_t loop;
    uv_signal_t signals[COUNT_OF(interruptions)];
    int signal; /* The first that came, or 0. */
    struct options options;
    struct output output;
    struct lane *last_lane; /* For the JSON, which must not wait behind a blocked stream. */
    struct setup setup;
    struct step step;
    struct supervisor supervisor;
    bool supervises;
    struct last_word last_word;

    int status;
    char error[LAST_LINE_MAX + 1];
};

static enum status parse(struct launch *launch, int argc, char **argv, struct error *err)
{
    struct launch_request *request = &launch->setup.request;
    int own = 1; /* Even a mistake before --json ends with JSON. */
    for (; own < argc && strcmp(argv[own], "--") != 0; own++)
        request->json |= strcmp(argv[own], "--json") == 0;
    const struct flag flags[] = {{"json", .is_set = &request->json},
                                 {"fresh", .is_set = &request->fresh},
                                 {"allow-changes", .is_set = &request->allow_changes},
                                 {0}};
    struct options *options = &launch->options;
    enum status status = options_parse(options, "psd-launch", usage, flags, own, argv, err);
    if (status != STATUS_OK || options->answered)
        return status;
    if (options->task != TASK_UNSET)
        return error_set(err, STATUS_INVALID, "unknown option --task; see psd-launch --help");
    if (options->arguments.count > 0)
        return error_set(
            err, STATUS_INVALID,
            "unexpected argument \"%s\"; give the file with -c, and a command after --",
            options->arguments.items[0]);
    if (own == argc - 1)
        return error_set(err, STATUS_INVALID, "no command after --; see psd-launch --help");
    request->source = options->source;
    request->worker = own < argc ? (const char *const *)argv + own + 1 : NULL;
    return STATUS_OK;
}

static void on_signal(uv_signal_t *handle, int signal)
{
    struct launch *launch = handle->data;
    if (!launch->signal)
        launch->signal = signal;
    if (launch->supervises)
        supervisor_interrupt(&launch->supervisor, signal);
}

static enum status open_loop(struct launch *launch, struct error *err)
{
    int result = uv_loop_init(&launch->loop);
    if (result != 0)
        return error_set(err, STATUS_FAILED, "cannot start: %s", uv_strerror(result));
    if (!output_init(&launch->output, &launch->loop) ||
        !(launch->last_lane = lane_new(&launch->loop)))
        return error_set(err, STATUS_FAILED, "cannot start a thread");
    for (size_t i = 0; i < COUNT_OF(interruptions); i++) {
        struct sigaction inherited;
        if (sigaction(interruptions[i], NULL, &inherited) == 0 && inherited.sa_handler == SIG_IGN)
            continue; /* As under nohup. */
        uv_signal_init(&launch->loop, &launch->signals[i]);
        launch->signals[i].data = launch;
        uv_signal_start(&launch->signals[i], on_signal, interruptions[i]);
    }
    return STATUS_OK;
}

static void fail(struct launch *launch, const struct error *err)
{
    launch->status = (int)err->status;
    text_copy(launch->error, sizeof launch->error, err->text);
}

static void complain(struct launch *launch, const struct error *err)
{
    fail(launch, err);
    output_say(&launch->output, "%s", err->text);
}

/* Waits until the lane has done its work. A pipe's reader may take its time and a disk may not,
 * but after a signal, or once the disk has hung, neither is waited for long. */
static void flush(struct launch *launch, struct lane *lane, bool to_disk)
{
    int64_t disk_patience_us =
        launch->supervises ? setup_disk_patience_us(&launch->setup) : READING_PATIENCE_US;
    if (lane != launch->output.disk) /* That one has its patience already. */
        lane_set_patience(lane, to_disk ? disk_patience_us : NEVER, NULL, NULL);
    while (!lane_is_idle(lane) && !launch->signal && !lane_is_abandoned(launch->output.disk))
        uv_run(&launch->loop, UV_RUN_ONCE);
    lane_set_patience(lane, GRACE_US, NULL, NULL);
    while (!lane_is_idle(lane))
        uv_run(&launch->loop, UV_RUN_ONCE);
}

static void run_step(struct errand *errand)
{
    struct step *step = (struct step *)errand;
    step->status = step->take(step->setup, &step->err);
}

/* False if the launch has failed. `if_hung` is the error for a step that outlasts the patience. */
static bool take_step(struct launch *launch, enum status (*take)(struct setup *, struct error *),
                      int64_t patience_us, const struct error *if_hung)
{
    struct step *step = &launch->step;
    struct output *output = &launch->output;
    *step = (struct step){.errand.run = run_step, .take = take, .setup = &launch->setup};
    lane_set_patience(output->disk, patience_us, NULL, NULL);
    lane_submit(output->disk, &step->errand);
    flush(launch, output->disk, true); /* After a signal too: the guard must hear of a folder. */

    if (launch->signal) {
        launch->status = EXIT_BY_SIGNAL + launch->signal;
        text_append(launch->error, sizeof launch->error, "interrupted by %s",
                    signal_name(launch->signal).text);
    } else if (!step->errand.ran) {
        complain(launch, if_hung);
    } else {
        if (launch->setup.notice) {
            output_print(output, STDERR_FILENO, launch->setup.notice, strlen(launch->setup.notice));
            output_print(output, STDERR_FILENO, "\n", 1);
        }
        if (step->status != STATUS_OK)
            (launch->setup.notice_is_error ? fail : complain)(launch, &step->err);
    }
    return launch->status == 0;
}

static void run_job(struct launch *launch)
{
    struct setup *setup = &launch->setup;
    struct error err;
    error_record(&err, STATUS_TIMEOUT, "cannot read the job within %d s; a disk may hang",
                 (int)(READING_PATIENCE_US / SECOND));
    if (!take_step(launch, setup_read_job, READING_PATIENCE_US, &err))
        return;
    setup_disk_hangs(setup, &err);
    if (!take_step(launch, setup_prepare, setup_disk_patience_us(setup), &err))
        return;

    setup_export(setup);
    launch->supervises =
        supervisor_start(&launch->supervisor, &launch->loop, setup, &launch->output);
    if (!launch->supervises) {
        complain(launch, &(struct error){STATUS_FAILED, "cannot start a thread"});
        return;
    }
    supervisor_wait(&launch->supervisor);
    flush(launch, launch->output.disk, true);
    launch->status = supervisor_status(&launch->supervisor, launch->error, sizeof launch->error);
}

static bool is_file(int fd)
{
    struct stat info;
    return fstat(fd, &info) == 0 && S_ISREG(info.st_mode);
}

static void write_last_word(struct errand *errand)
{
    struct last_word *word = (struct last_word *)errand;
    word->failure = write_whole(STDOUT_FILENO, word->line, strlen(word->line));
    /* Over NFS, only closing tells of a full disk. */
    if (!word->failure && close(STDOUT_FILENO) != 0)
        word->failure = errno;
}

static void print_json(struct launch *launch, bool to_disk)
{
    struct last_word *word = &launch->last_word;
    word->errand.run = write_last_word;
    word->line = result_line(launch->supervisor.result, launch->status, launch->error);
    lane_submit(launch->last_lane, &word->errand);
    flush(launch, launch->last_lane, to_disk);
    int failure = word->errand.ran ? word->failure : ETIMEDOUT;
    if (failure)
        output_say(&launch->output, "cannot write the result to standard output: %s",
                   strerror(failure));
    if (failure && launch->status == 0)
        launch->status = STATUS_FAILED;
}

static int answer(void)
{
    if (fflush(stdout) == 0 && !ferror(stdout))
        return STATUS_OK;
    log_line(LEVEL_ERROR, "cannot write to standard output: %s", strerror(errno));
    return STATUS_FAILED;
}

/* For a failure before there is a loop. */
static int give_up(bool json, const struct error *err)
{
    log_line(LEVEL_ERROR, "%s", err->text);
    if (json) {
        char *line = result_line(NULL, (int)err->status, err->text);
        write_whole(STDOUT_FILENO, line, strlen(line));
        free(line);
    }
    return (int)err->status;
}

int main(int argc, char **argv)
{
    static struct launch launch; /* A lane may be using it when the process ends. */

    system_hold_standard_descriptors();
    log_set_name("psd-launch");
    signal(SIGPIPE, SIG_IGN);
    signal(SIGXFSZ, SIG_IGN);
    signal(SIGCHLD, SIG_DFL); /* If it were ignored, children would leave no status. */
    child_raise_limits();
    bool out_is_file = is_file(STDOUT_FILENO), err_is_file = is_file(STDERR_FILENO);

    struct error err;
    enum status status = parse(&launch, argc, argv, &err);
    if (status == STATUS_OK && launch.options.answered)
        return answer();
    if (status != STATUS_OK || guard_start(&err) != STATUS_OK ||
        open_loop(&launch, &err) != STATUS_OK)
        return give_up(launch.setup.request.json, &err);

    run_job(&launch);
    guard_finish(GRACE_US);
    bool console_is_file = err_is_file && (out_is_file || !setup_relays_stdout(&launch.setup));
    flush(&launch, launch.output.console, console_is_file);
    if (launch.setup.request.json)
        print_json(&launch, out_is_file);
    flush(&launch, launch.output.console, console_is_file);
    _exit(launch.status); /* exit() could wait for a lock that a stuck lane holds. */
}
