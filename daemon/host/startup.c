/* Things are taken in an order that disturbs no running psd if one of them fails. */
#include "daemon/host/startup.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <unistd.h>

#include "common/base/system.h"
#include "common/base/util.h"
#include "common/store/atomic_file.h"
#include "common/store/state_dir.h"
#include "daemon/host/descriptors.h"
#include "daemon/host/journal.h"
#include "daemon/host/notify.h"

#define NAME_PAUSE_US (200 * MILLISECOND)

static enum status check_output(const char *key, const char *path, struct error *err)
{
    if (!path || atomic_file_check(path, err) == STATUS_OK)
        return STATUS_OK;
    error_prefix(err, "%s cannot be written", key);
    return err->status = STATUS_INVALID;
}

static enum status check_outputs(struct resources *resources, struct error *err)
{
    const struct config *config = resources->config;
    if (resources->options.task != 0)
        return STATUS_OK;
    const char *output = config->train.output, *history = config->train.history;
    enum status status = check_output("train.output", output, err);
    if (status == STATUS_OK)
        status = check_output("train.history", history, err);
    return status == STATUS_OK ? check_output("--result", resources->result_path, err) : status;
}

/* With port 0 nothing else would stop a second psd from publishing itself under this index. A file
 * system without locks is no reason to fail. */
static enum status lock_address(struct resources *resources, struct error *err)
{
    const char *dir = resources->config->cluster.address_dir;
    char name[32], path[PATH_MAX];
    snprintf(name, sizeof name, ".ps-%d.lock", resources->options.task);
    if (folder_create(dir, err) != STATUS_OK || path_join(path, dir, name, err) != STATUS_OK) {
        error_prefix(err, "cluster.address_dir");
        return err->status = STATUS_INVALID;
    }
    resources->address_lock_fd = open(path, O_RDWR | O_CREAT | O_CLOEXEC | O_NOFOLLOW, 0666);
    if (resources->address_lock_fd >= 0 &&
        flock(resources->address_lock_fd, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK)
        return error_set(err, STATUS_REFUSED,
                         "task index %d is taken: another psd %d publishes its address in %s",
                         resources->options.task, resources->options.task, dir);
    return STATUS_OK;
}

/* A scheduler may start a process before its name is in the DNS. */
static enum status await_name(const struct address *address, int64_t timeout_us,
                              struct endpoints *out, struct error *err)
{
    int64_t deadline_us = system_now_us() + timeout_us;
    for (bool is_first = true; endpoints_resolve(address, NULL, out, err) != STATUS_OK;
         is_first = false) {
        if (is_first)
            log_line(LEVEL_INFO, "waiting for its own name, %s: %s", address->host, err->text);
        if (system_now_us() >= deadline_us) {
            error_prefix(err, "gave up listening on %s after %g s (timeouts.connect)",
                         address->host, (double)timeout_us / SECOND);
            return STATUS_TIMEOUT;
        }
        usleep(NAME_PAUSE_US);
    }
    return STATUS_OK;
}

static enum status listen_as_asked(struct resources *resources,
                                   const struct listen_request *request, struct error *err)
{
    const struct config *config = resources->config;
    bool loopback_only = !resources->key && !config->security.insecure;
    int inherited = notify_listen_fds();
    if (request->fd >= 0)
        return listeners_adopt(&resources->listeners, request->fd, loopback_only, err);

    enum status status = STATUS_OK;
    for (int i = 0; i < inherited && status == STATUS_OK; i++)
        status =
            listeners_adopt(&resources->listeners, NOTIFY_FIRST_LISTEN_FD + i, loopback_only, err);
    if (inherited > 0)
        return status;

    struct address address = config->cluster.ps[resources->options.task];
    if (request->address &&
        (status = address_parse(request->address, &address, err)) != STATUS_OK) {
        error_prefix(err, "--listen");
        return status;
    }
    struct endpoints endpoints;
    if ((status = await_name(&address, config->timeouts.connect_us, &endpoints, err)) != STATUS_OK)
        return status;
    return listeners_bind_resolved(&resources->listeners, &address, endpoints, request->reuse_port,
                                   loopback_only, err);
}

enum status resources_acquire(struct resources *resources, const struct listen_request *request,
                              struct error *err)
{
    const struct config *config = resources->config;
    int task = resources->options.task;
    resources->state_lock_fd = resources->address_lock_fd = resources->offer.fd = -1;
    enum status status = key_load(config->security.key_file, &resources->key, err);
    struct error warning;
    if (status == STATUS_OK && key_is_exposed(config->security.key_file, &warning))
        log_line(LEVEL_WARNING, "%s", warning.text);
    if (status == STATUS_OK)
        status = descriptors_check(config, err);
    if (status == STATUS_OK)
        status = check_outputs(resources, err);
    if (status == STATUS_OK)
        status = listen_as_asked(resources, request, err);
    if (status == STATUS_OK && config->state.dir)
        status = state_dir_lock(config->state.dir, task, &resources->state_lock_fd, err);
    if (status == STATUS_OK && config->cluster.address_dir)
        status = lock_address(resources, err);
    if (status == STATUS_OK && config->state.dir)
        status = journal_open(config->state.dir, task, &resources->journal, err);
    if (status == STATUS_OK && config->cluster.shared_memory && config->train.enabled &&
        local_offer_open(&resources->offer, err) != STATUS_OK) {
        log_line(LEVEL_WARNING, "no shared memory, so all peers use TCP: %s", err->text);
        resources->offer.fd = -1;
    }
    return status;
}

enum status resources_publish(struct resources *resources, struct error *err)
{
    const char *dir = resources->config->cluster.address_dir;
    enum status status =
        dir ? address_publish(dir, resources->options.task, &resources->listeners.bound, err)
            : STATUS_OK;
    if (status != STATUS_OK)
        return status;
    resources->published = dir != NULL;
    char text[ADDRESS_TEXT_MAX];
    address_format(&resources->listeners.bound, text);
    printf("listening %s\n", text);
    fflush(stdout);
    return STATUS_OK;
}

void resources_release(struct resources *resources)
{
    if (resources->published)
        address_withdraw(resources->config->cluster.address_dir, resources->options.task);
    journal_close(resources->journal);
    listeners_close(&resources->listeners);
    int fds[] = {resources->offer.fd, resources->state_lock_fd, resources->address_lock_fd};
    for (int i = 0; i < 3; i++)
        if (fds[i] >= 0)
            close(fds[i]);
    key_free(resources->key);
}
