#include "daemon/launch/setup.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "common/base/text.h"
#include "daemon/core/alloc.h"
#include "daemon/launch/child.h"
#include "daemon/launch/run_dir.h"

#define DISK_PATIENCE_LEAST_US (5 * SECOND)

static const char *variable(const char *name, const char *otherwise)
{
    const char *value = getenv(name);
    return value && *value ? value : otherwise;
}

static struct job_shape shape_of(const struct config *config, const struct launch_request *request)
{
    bool only_serves = !request->worker && config->model.layer_count == 0;
    return (struct job_shape){
        .shards = config->cluster.shards,
        .workers = only_serves ? 0 : config->cluster.workers,
        .min_workers = config->sync.min_workers,
        .trains = config->train.enabled,
        .has_state = config->state.dir,
        .survives_loss =
            config->sync.on_worker_loss == WORKER_LOSS_CONTINUE && !config->data.train.per_task,
        .never_shut_down = config->never_shut_down,
        .has_command = request->worker,
        .under_slurm = variable("SLURM_JOB_ID", NULL) && program_exists("srun"),
    };
}

static enum status find_worker(struct setup *setup, struct error *err)
{
    const char *const *own = setup->request.worker;
    if (own && !program_exists(own[0]))
        return error_set(err, STATUS_INVALID, "cannot run %s: no such program", own[0]);
    if (!own && setup->shape.workers > 0)
        return program_find("psd-worker", &setup->psd_worker, err);
    if (!own && setup->shape.trains)
        return error_set(
            err, STATUS_INVALID,
            "the file has no model for psd-worker; add one, or give your own worker after --");
    return STATUS_OK;
}

static enum status choose_run_parent(struct setup *setup, struct error *err)
{
    if (!(setup->current_dir = get_current_dir_name()))
        return error_set(err, STATUS_INVALID, "cannot find the current folder: %s",
                         strerror(errno));
    const char *dir = setup->request.source.run_dir;
    if (!dir) /* The other nodes must see it. */
        dir = setup->shape.under_slurm ? setup->current_dir : variable("TMPDIR", "/tmp");
    setup->run_parent =
        dir[0] == '/' ? must(strdup(dir)) : string_format("%s/%s", setup->current_dir, dir);
    return STATUS_OK;
}

enum status setup_read_job(struct setup *setup, struct error *err)
{
    enum status status = program_find("psd", &setup->psd, err);
    if (status == STATUS_OK)
        status = program_find("psctl", &setup->psctl, err);
    if (status != STATUS_OK)
        return status;
    if ((status = config_load(&setup->request.source, &setup->config, err)) != STATUS_OK) {
        error_prefix(err, "psd"); /* As every other refusal of the file comes from psd --check. */
        setup->notice = must(strdup(err->text));
        setup->notice_is_error = true;
        return status;
    }
    setup->shape = shape_of(setup->config, &setup->request);
    status = find_worker(setup, err);
    return status == STATUS_OK ? choose_run_parent(setup, err) : status;
}

/* Runs one of psd's programs, whose failure is ours. Unless `out` is NULL, the caller owns *out. */
static enum status run(struct setup *setup, const char *const *argv, char **out, struct error *err)
{
    struct printed printed;
    int status = child_run(argv, &printed, err);
    if (status == 0 && out)
        *out = must(strdup(printed.out));
    if (status != 0 && printed.err[0]) {
        const char *newline = strrchr(printed.err, '\n');
        setup->notice = must(strdup(printed.err));
        setup->notice_is_error = !exit_is_by_signal(status);
        if (setup->notice_is_error)
            text_copy(err->text, sizeof err->text, newline ? newline + 1 : printed.err);
    }
    printed_fini(&printed);
    return err->status = status <= STATUS_REFUSED ? (enum status)status : STATUS_FAILED;
}

static void add_source(struct command *check, const struct config_source *source)
{
    if (source->path)
        COMMAND_ADD(check, "--config", source->path);
    for (size_t i = 0; i < source->override_count; i++)
        COMMAND_ADD(check, "--set", source->overrides[i]);
    if (source->ps)
        COMMAND_ADD(check, "--ps", source->ps);
    if (source->run_dir)
        COMMAND_ADD(check, "--run-dir", source->run_dir);
}

/* In YAML's single quotes, only a quote means anything. */
static void add_path(struct command *check, const char *key, const char *path)
{
    char *quoted = ALLOC(char, 2 * strlen(path) + 1), *to = quoted;
    for (; *path; *to++ = *path++)
        if (*path == '\'')
            *to++ = '\'';
    command_add(check, "--set=%s='%s'", key, quoted);
    free(quoted);
}

static enum status list_hosts(struct setup *setup, struct error *err)
{
    const char *argv[] = {"scontrol", "show", "hostnames", variable("SLURM_JOB_NODELIST", ""),
                          NULL};
    struct printed printed;
    if (child_run(argv, &printed, err) != 0 && printed.err[0])
        setup->notice = must(strdup(printed.err));
    for (char *rest = printed.out, *host; (host = strtok_r(rest, "\n", &rest));)
        command_add(&setup->hosts, "%s", host);
    printed_fini(&printed);
    if (setup->hosts.count == 0)
        return error_set(err, STATUS_INVALID, "cannot list the nodes of Slurm job %s",
                         getenv("SLURM_JOB_ID"));
    return STATUS_OK;
}

/* Shards listen on every interface of whichever node they get, and so need a key. */
static enum status adapt_to_slurm(struct setup *setup, struct command *check, struct error *err)
{
    char addresses[CONFIG_SHARDS_MAX * sizeof ",0.0.0.0:0"] = "";
    for (int i = 0; i < setup->shape.shards; i++)
        text_append(addresses, sizeof addresses, "%s0.0.0.0:0", i ? "," : "");
    COMMAND_ADD(check, "--ps", addresses);
    enum status status = list_hosts(setup, err);
    if (status != STATUS_OK || setup->config->security.key_file)
        return status;

    char *key = string_format("%s/psd-launch.key", setup->run_dir);
    unlink(key);
    status = run(setup, (const char *[]){setup->psctl, "keygen", key, NULL}, NULL, err);
    add_path(check, "security.key_file", key);
    COMMAND_ADD(check, "--set", "security.insecure=null");
    free(key);
    return status;
}

static bool needs_address_dir(const struct setup *setup)
{
    const struct config *config = setup->config;
    bool any_port_zero = setup->shape.under_slurm;
    for (int i = 0; i < config->cluster.shards; i++)
        any_port_zero |= config->cluster.ps[i].port == 0;
    return any_port_zero && !config->cluster.address_dir;
}

/* Makes a comment of the resolved sync.slots: once set, it would overrule a stored job's own. */
static void unset_slots(char *yaml)
{
    char *section = strstr(yaml, "\nsync:\n");
    char *line = section ? strstr(section, "\n  slots: ") : NULL;
    if (line)
        line[strlen("\n")] = '#';
}

/* The psd that will serve the job resolves it, and so has checked it. */
static enum status write_job_file(struct setup *setup, struct error *err)
{
    struct command check = {0};
    char *yaml = NULL;
    COMMAND_ADD(&check, setup->psd, "--check");
    add_source(&check, &setup->request.source);
    if (needs_address_dir(setup))
        add_path(&check, "cluster.address_dir", setup->run_dir);
    enum status status = setup->shape.under_slurm ? adapt_to_slurm(setup, &check, err) : STATUS_OK;
    if (status == STATUS_OK)
        status = run(setup, check.argv, &yaml, err);
    if (status == STATUS_OK && setup->config->sync.slots_by_default)
        unset_slots(yaml);
    if (status == STATUS_OK)
        status = run_dir_write_job(setup->run_dir, yaml, &setup->job_file, err);
    free(yaml);
    command_fini(&check);
    return status;
}

enum status setup_prepare(struct setup *setup, struct error *err)
{
    const struct config *config = setup->config;
    setup->run_dir = setup->run_parent;
    enum status status = setup->request.source.run_dir
                             ? run_dir_claim(setup->run_dir, err)
                             : run_dir_make_temporary(setup->run_parent, &setup->run_dir, err);
    setup->result_file = string_format("%s/" RESULT_FILE_NAME, setup->run_dir);
    if (status == STATUS_OK)
        status = run_dir_clear(setup->run_dir, config->cluster.address_dir, err);
    if (status == STATUS_OK)
        status = write_job_file(setup, err);
    if (status == STATUS_OK && setup->request.fresh && config->state.dir &&
        access(config->state.dir, F_OK) == 0)
        status = run(setup, (const char *[]){setup->psctl, "-c", setup->job_file, "reset", NULL},
                     &setup->notice, err);
    return status;
}

void setup_export(const struct setup *setup)
{
    /* The file now holds all that these said, and each process gets its index from us. */
    unsetenv("TF_CONFIG");
    unsetenv("PSD_TASK");
    setenv("PSD_CONFIG", setup->job_file, true);
    setenv("PWD", setup->current_dir, true); /* As a shell would, since it may be stale. */
    if (setup->request.worker) {
        char threads[16];
        snprintf(threads, sizeof threads, "%d", setup->config->train.threads);
        setenv("OMP_NUM_THREADS", threads, false);
        setenv("PYTHONUNBUFFERED", "1", false);
    } else { /* What psd-worker would otherwise set, at the cost of starting twice. */
        setenv("OPENBLAS_NUM_THREADS", "1", true);
        setenv("OPENBLAS_THREAD_TIMEOUT", "20", false);
    }
}

struct command setup_command(const struct setup *setup, int process, int terminal)
{
    bool is_shard = process < setup->shape.shards;
    int task = job_task(&setup->shape, process);
    struct command command = {0};
    if (setup->shape.under_slurm) {
        COMMAND_ADD(&command, "srun", "--overlap", "--nodes=1", "--ntasks=1", "--cpu-bind=none",
                    "--export=ALL", "--unbuffered", "--quiet", "--disable-status");
        command_add(&command, "--nodelist=%s", setup->hosts.argv[task % setup->hosts.count]);
        command_add(&command, "--job-name=%s-%d", is_shard ? "psd" : "worker", task);
    }
    if (!is_shard && setup->request.worker) {
        command_add_all(&command, setup->request.worker);
        return command;
    }

    if (is_shard)
        COMMAND_ADD(&command, setup->psd);
    else
        COMMAND_ADD(&command, setup->psd_worker, "train");
    COMMAND_ADD(&command, "-c", setup->job_file, "--task");
    command_add(&command, "%d", task);
    if (is_shard && setup->request.allow_changes)
        COMMAND_ADD(&command, "--allow-changes");
    if (process == LEAD)
        COMMAND_ADD(&command, "--result", setup->result_file);
    if (terminal >= 0) {
        COMMAND_ADD(&command, "--progress-fd");
        command_add(&command, "%d", terminal);
    }
    return command;
}

bool setup_relays_stdout(const struct setup *setup)
{
    return setup->request.worker && !setup->request.json;
}

int64_t setup_disk_patience_us(const struct setup *setup)
{
    return MAX_OF(setup->config->timeouts.connect_us, DISK_PATIENCE_LEAST_US);
}

void setup_disk_hangs(const struct setup *setup, struct error *err)
{
    error_record(err, STATUS_TIMEOUT, "the disk under %s has not answered for %g s",
                 setup->run_parent, (double)setup_disk_patience_us(setup) / SECOND);
}
