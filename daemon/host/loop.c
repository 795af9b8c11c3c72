/* The event loop. Callbacks only hand events to the core; once a batch is in, the core advances and
 * its output is written, so one pass updates all ready chunks and costs each peer one write. */
#include "daemon/host/loop.h"

#include <inttypes.h>
#include <sched.h>
#include <signal.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/base/system.h"
#include "common/base/text.h"
#include "common/base/thread.h"
#include "common/base/util.h"
#include "common/store/model_probe.h"
#include "common/transport/regions.h"
#include "daemon/host/connections.h"
#include "daemon/host/journal.h"
#include "daemon/host/metrics.h"
#include "daemon/host/notify.h"
#include "daemon/host/storage.h"
#include "daemon/host/update_pool.h"

/* While a job trains, the next push is often nearer than a sleeping core's wake-up. */
#define POLL_BEFORE_SLEEP_US 50
#define STATUS_INTERVAL_US SECOND
#define LAST_WRITES_SECONDS 10

struct server *host_event(struct host *host)
{
    host->has_events = true;
    server_set_time(host->server, system_now_us());
    return host->server;
}

static void host_dial_lead(void *context, int failures)
{
    dialler_start(((struct host *)context)->dialler, 0, failures);
}

static void host_disk(void *context, struct disk_job *job)
{
    storage_submit(((struct host *)context)->storage, job);
}

static void host_log(void *context, enum log_level level, const char *line)
{
    (void)context;
    log_line(level, "%s", line);
}

static bool host_output_is_intact(void *context, const struct declaration *model,
                                  const char *digest)
{
    const struct config *config = ((struct host *)context)->resources->config;
    const char *output = config->train.output, *history = config->train.history;
    if (output && !model_file_matches(output, model, digest)) {
        log_line(LEVEL_WARNING,
                 "%s is not the model that the job finished with, and is written again from the "
                 "checkpoint, after any evaluation by the workers",
                 output);
        return false;
    }
    struct stat info;
    return !history || (stat(history, &info) == 0 && info.st_size > 0);
}

static int64_t host_random_id(void *context)
{
    (void)context;
    return system_random_id();
}

static json_t *status_of(void *context)
{
    return server_status(host_event(context));
}

static void tell_systemd(uv_timer_t *timer)
{
    json_t *status = status_of(timer->data);
    const json_t *steps = json_object_get(status, "steps"), *loss = json_object_get(status, "loss");
    const char *state = json_string_value(json_object_get(status, "state"));
    const char *awaited =
        json_string_value(json_array_get(json_object_get(status, "waiting_for"), 0));
    char text[256] = "";
    text_append(text, sizeof text, "%s", state);
    if (awaited && strcmp(state, "waiting") == 0)
        text_append(text, sizeof text, " for %s", awaited);
    if (json_is_integer(steps))
        text_append(text, sizeof text, ", step %" PRId64 " of %" PRId64,
                    (int64_t)json_integer_value(json_object_get(status, "step")),
                    (int64_t)json_integer_value(steps));
    if (json_is_number(loss))
        text_append(text, sizeof text, ", loss %s", text_figure(json_number_value(loss)).text);
    json_decref(status);
    notify_status(text);
    notify_watchdog();
}

/* A thread that is stuck in the disk cannot be cancelled, and the loop, the closing of the journal
 * and exit() would each wait for ever. Whatever is being written is atomic, and nobody counts on it
 * any more. */
static void *abandon_disk(void *exit_status)
{
    for (unsigned left = LAST_WRITES_SECONDS; left > 0;)
        left = sleep(left);
    log_line(LEVEL_WARNING, "exiting with a write to the disk unfinished");
    _exit(*(const int *)exit_status);
}

static void stop_serving(struct host *host, enum status status)
{
    static int exit_status; /* The thread outlives the host. */
    pthread_t thread;
    exit_status = host->exit_status =
        status == STATUS_INTERRUPTED ? host->exit_status : (int)status;
    if (thread_start(&thread, abandon_disk, &exit_status))
        pthread_detach(thread);
    notify_stopping();
    connections_stop(host->connections);
    metrics_stop(host->metrics);
    if (host->dialler)
        uv_close((uv_handle_t *)&host->dial_poll, NULL);
    uv_close((uv_handle_t *)&host->after_events, NULL);
    uv_close((uv_handle_t *)&host->deadline, NULL);
    uv_close((uv_handle_t *)&host->heartbeat, NULL);
    uv_close((uv_handle_t *)&host->polling, NULL);
    /* They stay armed, so that a late SIGTERM cannot turn the exit status into a signal. */
    for (size_t i = 0; i < COUNT_OF(host->signals); i++)
        uv_unref((uv_handle_t *)&host->signals[i]);
}

/* An active idle handle keeps libuv from sleeping. */
static void keep_polling(uv_idle_t *idle)
{
    struct host *host = idle->data;
    if (host->has_events) /* A timer's: the loop must get past its poll to after_events. */
        return;
    if (system_now_us() - host->active_us >= POLL_BEFORE_SLEEP_US)
        uv_idle_stop(idle);
    else
        sched_yield();
}

static void on_deadline(uv_timer_t *timer);

static void settle(struct host *host)
{
    int64_t idle_us;
    do
        idle_us = server_advance(host->server);
    while (connections_flush(host->connections));
    host->has_events = false;

    enum status status;
    if (server_has_ended(host->server, &status)) {
        stop_serving(host, status);
        return;
    }
    uv_update_time(&host->loop);
    uv_timer_start(&host->deadline, on_deadline,
                   (uint64_t)((idle_us + MILLISECOND - 1) / MILLISECOND), 0);
    if (server_is_training(host->server)) {
        host->active_us = system_now_us();
        uv_idle_start(&host->polling, keep_polling);
    }
}

static void after_events(uv_check_t *check)
{
    struct host *host = check->data;
    if (host->has_events)
        settle(host);
}

/* Timers run before the sockets are read. Reading them first spares a peer whose message has been
 * waiting there while this process was not running. */
static void on_deadline(uv_timer_t *timer)
{
    struct host *host = timer->data;
    host_event(host);
    uv_idle_start(&host->polling, keep_polling);
}

static void on_signal(uv_signal_t *handle, int number)
{
    (void)number;
    server_terminate(host_event(handle->data));
}

static void on_dialled(uv_poll_t *poll, int status, int events)
{
    (void)status, (void)events;
    struct host *host = poll->data;
    struct dial_result result;
    if (!dialler_take(host->dialler, &result))
        return;
    struct server *server = host_event(host);
    if (result.link)
        connections_add_upstream(host->connections, result.link);
    else
        server_dial_failed(server, &result.error);
}

struct recall {
    struct server *server;
    struct error error;
};

static void recall_entry(void *context, const char *key, const char *value)
{
    struct recall *recall = context;
    if (recall->error.status == STATUS_OK)
        server_recall(recall->server, key, value, &recall->error);
}

static enum status start_core(struct host *host, struct error *err)
{
    struct recall recall = {.server = host->server};
    struct journal *journal = host->resources->journal;
    enum status status = journal ? journal_read(journal, recall_entry, &recall, err) : STATUS_OK;
    if (status == STATUS_OK && (status = recall.error.status) != STATUS_OK)
        *err = recall.error;
    return status == STATUS_OK ? server_start(host->server, system_now_us(), err) : status;
}

static enum status start_metrics(struct host *host, struct error *err)
{
    const struct resources *resources = host->resources;
    if (!resources->config->metrics)
        return STATUS_OK;
    enum status status =
        metrics_start(&host->loop, &resources->config->metrics[resources->options.task], status_of,
                      host, &host->metrics, err);
    if (status != STATUS_OK)
        return status;
    char text[ADDRESS_TEXT_MAX];
    address_format(metrics_address(host->metrics), text);
    log_line(LEVEL_INFO, "metrics at http://%s/metrics", text);
    return STATUS_OK;
}

static enum status start_dialler(struct host *host, struct error *err)
{
    if (host->resources->options.task == 0)
        return STATUS_OK;
    if (!(host->dialler = dialler_new(host->resources->config, host->resources->key, false)))
        return error_set(err, STATUS_FAILED, "out of memory, threads or descriptors");
    uv_poll_init(&host->loop, &host->dial_poll, dialler_fd(host->dialler));
    host->dial_poll.data = host;
    uv_poll_start(&host->dial_poll, UV_READABLE, on_dialled);
    return STATUS_OK;
}

static void start_handles(struct host *host)
{
    static const int ending_signals[] = {SIGTERM, SIGINT};
    uv_check_init(&host->loop, &host->after_events);
    uv_timer_init(&host->loop, &host->deadline);
    uv_timer_init(&host->loop, &host->heartbeat);
    uv_idle_init(&host->loop, &host->polling);
    host->after_events.data = host->deadline.data = host->heartbeat.data = host->polling.data =
        host;
    uv_check_start(&host->after_events, after_events);
    uv_timer_start(&host->deadline, on_deadline, 0, 0);
    for (size_t i = 0; i < COUNT_OF(host->signals); i++) {
        uv_signal_init(&host->loop, &host->signals[i]);
        host->signals[i].data = host;
        uv_signal_start(&host->signals[i], on_signal, ending_signals[i]);
    }
    if (getenv("NOTIFY_SOCKET")) {
        int64_t watchdog_us = notify_watchdog_interval_us();
        int64_t interval_us =
            watchdog_us ? MIN_OF(watchdog_us, STATUS_INTERVAL_US) : STATUS_INTERVAL_US;
        uv_timer_start(&host->heartbeat, tell_systemd, 0,
                       (uint64_t)MAX_OF(interval_us / MILLISECOND, 1));
    }
}

static void close_loop(struct host *host)
{
    /* Closing a signal handle restores the default action. */
    sigset_t ending;
    sigfillset(&ending);
    pthread_sigmask(SIG_BLOCK, &ending, NULL);
    for (size_t i = 0; i < COUNT_OF(host->signals); i++)
        uv_close((uv_handle_t *)&host->signals[i], NULL);
    signal(SIGTERM, SIG_IGN);
    signal(SIGINT, SIG_IGN);
    connections_free(host->connections);
    uv_loop_close(&host->loop);
}

int host_run(struct resources *resources, int terminated_status, struct error *err)
{
    struct host host = {.resources = resources, .exit_status = terminated_status};
    int problem = uv_loop_init(&host.loop);
    if (problem != 0)
        return error_set(err, STATUS_FAILED, "cannot start the event loop: %s",
                         uv_strerror(problem));
    host.pool = update_pool_new();
    host.storage = storage_new(&host);
    struct server_host actions = {
        .context = &host,
        .send = connection_send,
        .spill = connection_spill,
        .close = connection_close,
        .dial_lead = host_dial_lead,
        .disk = host_disk,
        .log = host_log,
        .output_is_intact = host_output_is_intact,
        .random_id = host_random_id,
        .shareable = resources->offer.fd >= 0 ? &shareable_regions : &private_regions,
        .unshared = &private_regions,
        .parallel = {update_pool_run, host.pool},
    };
    host.server = server_new(resources->config, &resources->options, &actions);
    host.connections = connections_new(&host);
    start_handles(&host);

    enum status status = start_dialler(&host, err);
    if (status == STATUS_OK)
        status = start_metrics(&host, err);
    if (status == STATUS_OK)
        status = start_core(&host, err);
    if (status == STATUS_OK)
        status = resources_publish(resources, err);
    if (status == STATUS_OK)
        notify_ready();
    else
        stop_serving(&host, status);
    uv_run(&host.loop, UV_RUN_DEFAULT);
    err->status = status;

    close_loop(&host);
    server_free(host.server);
    dialler_free(host.dialler);
    storage_free(host.storage);
    update_pool_free(host.pool);
    return host.exit_status;
}
