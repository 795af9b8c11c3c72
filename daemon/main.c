#include <malloc.h>
#include <signal.h>

#include "common/base/system.h"
#include "common/cli/options.h"
#include "daemon/check.h"
#include "daemon/host/loop.h"

static const char usage[] =
    "Usage: psd -c FILE [--task I] [OPTION]...\n"
    "       psd -c FILE --check [--json]\n"
    "Serves one shard of a cluster's variables until its job is over.\n"
    "\n"
    "      --task I          the shard to serve (default: from the environment, or 0)\n"
    "      --listen ADDR     bind this address, not the shard's own in cluster.ps\n"
    "      --listen-fd N     serve on an inherited listening socket\n"
    "      --reuse-port      bind a port that another socket has reserved\n"
    "      --allow-changes   resume although optimizer settings have changed\n"
    "      --fail-on-term    exit 143, not 0, if terminated before the job is over\n"
    "      --result FILE     write the job's result there as one line of JSON\n"
    "      --check           only validate the job and print it, resolved\n"
    "      --json, --shell   with --check: as JSON, or as KEY=VALUE lines\n" OPTIONS_HELP "\n"
    "Exit status: 0 finished or terminated, 1 failed, 2 bad input, 3 timed out, 4 refused.\n"
    "See psd(8) and psd-cluster(5).\n";

struct arguments {
    struct options options;
    struct listen_request listen;
    const char *result_path;
    bool allow_changes, fail_on_term, check, json, shell;
};

static enum status parse(struct arguments *to, int argc, char **argv, struct error *err)
{
    const struct flag flags[] = {
        {"listen", .text = &to->listen.address},
        {"listen-fd", .number = &to->listen.fd},
        {"reuse-port", .is_set = &to->listen.reuse_port},
        {"allow-changes", .is_set = &to->allow_changes},
        {"fail-on-term", .is_set = &to->fail_on_term},
        {"result", .text = &to->result_path},
        {"check", .is_set = &to->check},
        {"json", .is_set = &to->json},
        {"shell", .is_set = &to->shell},
        {0},
    };
    enum status status = options_parse(&to->options, "psd", usage, flags, argc, argv, err);
    if (status != STATUS_OK || to->options.answered)
        return status;
    if (((to->json || to->shell) && !to->check) || (to->json && to->shell))
        return error_set(err, STATUS_INVALID, "--json or --shell, one of them, goes with --check");
    if (to->listen.address && to->listen.fd >= 0)
        return error_set(err, STATUS_INVALID, "--listen and --listen-fd exclude each other");
    return options_expect(&to->options, 0, 0, "psd -c FILE [--task I]", err);
}

/* Returns the exit status. */
static int serve(const struct config *config, const struct arguments *arguments, struct error *err)
{
    struct resources resources = {.config = config,
                                  .options.allow_changes = arguments->allow_changes,
                                  .result_path = arguments->result_path};
    const char *origin;
    enum status status = config_task(config, ROLE_SHARD, arguments->options.task,
                                     &resources.options.task, &origin, err);
    if (status != STATUS_OK)
        return status;
    if (resources.options.task == TASK_EVALUATOR) {
        log_line(LEVEL_INFO, "the cluster evaluates by itself, so an evaluator has nothing to do");
        return STATUS_OK;
    }
    log_set_name("psd %d", resources.options.task);
    if (origin)
        log_line(LEVEL_INFO, "the task index comes from %s", origin);
    status = resources_acquire(&resources, &arguments->listen, err);
    int exit_status = status == STATUS_OK
                          ? host_run(&resources, arguments->fail_on_term ? 128 + SIGTERM : 0, err)
                          : (int)status;
    resources_release(&resources);
    return exit_status;
}

int main(int argc, char **argv)
{
    system_hold_standard_descriptors();
    signal(SIGPIPE, SIG_IGN);
    signal(SIGXFSZ, SIG_IGN); /* A limit on file size then fails a write as a full disk does. */
#ifdef __GLIBC__ /* Left to itself it keeps tens of megabytes once a checkpoint has used them. */
    mallopt(M_MMAP_THRESHOLD, 1 << 20);
    mallopt(M_TRIM_THRESHOLD, 2 << 20);
#endif

    struct arguments arguments = {.listen.fd = -1};
    struct config *config = NULL;
    struct error err = {0};
    int status = parse(&arguments, argc, argv, &err);
    if (status == STATUS_OK && !arguments.options.answered)
        status = config_load(&arguments.options.source, &config, &err);
    if (config && arguments.check)
        status = check_print(config, arguments.listen.address,
                             arguments.json    ? CHECK_JSON
                             : arguments.shell ? CHECK_SHELL
                                               : CHECK_YAML,
                             &err);
    else if (config)
        status = serve(config, &arguments, &err);
    if (status != STATUS_OK && err.status != STATUS_OK)
        log_line(LEVEL_ERROR, "%s", err.text);
    config_free(config);
    options_fini(&arguments.options);
    return status;
}
