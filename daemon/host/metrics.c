#include "daemon/host/metrics.h"

#ifdef HAVE_MICROHTTPD

#include <errno.h>
#include <microhttpd.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>

#include "common/transport/listen.h"
#include "daemon/host/metrics_text.h"

#define ACCEPT_PAUSE_MS 500 /* When out of descriptors, a waiting client would spin the loop. */
#define PLAIN_TEXT "text/plain; version=0.0.4; charset=utf-8"

/* We accept connections ourselves, because libmicrohttpd takes one listener and, when full, lets
 * idle clients lock a scraper out. */
struct metrics {
    json_t *(*status)(void *context);
    void *context;
    struct MHD_Daemon *http;
    struct listeners listeners;
    uv_poll_t polls[1 + LISTEN_SOCKETS_MAX]; /* libmicrohttpd's epoll set, then the listeners. */
    size_t poll_count;
    uv_timer_t deadline, pause;
    size_t open_handles;
    int clients[METRICS_CONNECTIONS_MAX]; /* Descriptors, oldest first. */
    size_t client_count;
};

/* Takes `body`, which is NULL when memory ran out. */
static enum MHD_Result reply(struct MHD_Connection *connection, unsigned code, char *body)
{
    struct MHD_Response *response =
        body ? MHD_create_response_from_buffer(strlen(body), body, MHD_RESPMEM_MUST_FREE) : NULL;
    if (!response) {
        free(body);
        return MHD_NO;
    }
    enum MHD_Result result =
        MHD_add_response_header(response, MHD_HTTP_HEADER_CONTENT_TYPE, PLAIN_TEXT);
    if (result == MHD_YES && code == MHD_HTTP_METHOD_NOT_ALLOWED)
        result = MHD_add_response_header(response, MHD_HTTP_HEADER_ALLOW, "GET, HEAD");
    if (result == MHD_YES)
        result = MHD_queue_response(connection, code, response);
    MHD_destroy_response(response);
    return result;
}

/* Answering on the first call, before any body is read, also ends the connection afterwards. */
static enum MHD_Result on_request(void *context, struct MHD_Connection *connection, const char *url,
                                  const char *method, const char *version, const char *upload,
                                  size_t *upload_size, void **request)
{
    (void)version;
    (void)upload;
    (void)upload_size;
    (void)request;
    struct metrics *metrics = context;
    bool health = strcmp(url, "/healthz") == 0;
    if (!health && strcmp(url, "/metrics") != 0)
        return reply(connection, MHD_HTTP_NOT_FOUND, strdup("psd serves /metrics and /healthz\n"));
    if (strcmp(method, MHD_HTTP_METHOD_GET) != 0 && strcmp(method, MHD_HTTP_METHOD_HEAD) != 0)
        return reply(connection, MHD_HTTP_METHOD_NOT_ALLOWED, strdup("use GET\n"));

    json_t *status = metrics->status(metrics->context);
    if (!status)
        return MHD_NO;
    bool failing = health && !metrics_healthy(status);
    char *body = health ? strdup(failing ? "failed\n" : "ok\n") : metrics_text(status);
    json_decref(status);
    return reply(connection, failing ? MHD_HTTP_SERVICE_UNAVAILABLE : MHD_HTTP_OK, body);
}

static void on_connection(void *context, struct MHD_Connection *connection, void **socket_context,
                          enum MHD_ConnectionNotificationCode event)
{
    (void)socket_context;
    struct metrics *metrics = context;
    int fd = MHD_get_connection_info(connection, MHD_CONNECTION_INFO_CONNECTION_FD)->connect_fd;
    size_t kept = 0;
    for (size_t i = 0; i < metrics->client_count; i++)
        if (metrics->clients[i] != fd)
            metrics->clients[kept++] = metrics->clients[i];
    if (event == MHD_CONNECTION_NOTIFY_STARTED && kept < METRICS_CONNECTIONS_MAX)
        metrics->clients[kept++] = fd;
    metrics->client_count = kept;
}

static void on_deadline(uv_timer_t *timer);

static void serve(struct metrics *metrics)
{
    MHD_run(metrics->http);
    MHD_UNSIGNED_LONG_LONG wait_ms;
    /* libuv would repeat a timer of 0 without polling in between. */
    if (MHD_get_timeout(metrics->http, &wait_ms) == MHD_YES)
        uv_timer_start(&metrics->deadline, on_deadline, wait_ms ? wait_ms : 1, 0);
    else
        uv_timer_stop(&metrics->deadline);
}

static void on_deadline(uv_timer_t *timer)
{
    serve(timer->data);
}

static void on_traffic(uv_poll_t *poll, int result, int events)
{
    (void)result;
    (void)events;
    serve(poll->data);
}

static void on_caller(uv_poll_t *poll, int result, int events);

static void start_accepting(uv_timer_t *pause)
{
    struct metrics *metrics = pause->data;
    for (size_t i = 1; i < metrics->poll_count; i++)
        uv_poll_start(&metrics->polls[i], UV_READABLE, on_caller);
}

static void on_caller(uv_poll_t *poll, int result, int events)
{
    (void)events;
    struct metrics *metrics = poll->data;
    struct sockaddr_storage peer;
    socklen_t size = sizeof peer;
    int listener = metrics->listeners.fds[poll - &metrics->polls[1]];
    int fd = accept4(listener, (struct sockaddr *)&peer, &size, SOCK_NONBLOCK | SOCK_CLOEXEC);
    if (result < 0 || (fd < 0 && errno != EAGAIN && errno != ECONNABORTED)) {
        uv_poll_stop(poll);
        uv_timer_start(&metrics->pause, start_accepting, ACCEPT_PAUSE_MS, 0);
    }
    if (fd < 0)
        return;
    if (metrics->client_count == METRICS_CONNECTIONS_MAX) {
        shutdown(metrics->clients[0], SHUT_RDWR);
        MHD_run(metrics->http);
    }
    MHD_add_connection(metrics->http, fd, (struct sockaddr *)&peer, size); /* Or closes it. */
    serve(metrics);
}

static bool add_poll(struct metrics *metrics, uv_loop_t *loop, int fd)
{
    uv_poll_t *poll = &metrics->polls[metrics->poll_count];
    if (uv_poll_init(loop, poll, fd) != 0)
        return false;
    poll->data = metrics;
    metrics->poll_count++;
    return true;
}

static bool start_serving(struct metrics *metrics, uv_loop_t *loop)
{
    metrics->http =
        MHD_start_daemon(MHD_USE_EPOLL | MHD_USE_NO_LISTEN_SOCKET, 0, NULL, NULL, on_request,
                         metrics, MHD_OPTION_CONNECTION_LIMIT, (unsigned)METRICS_CONNECTIONS_MAX,
                         MHD_OPTION_CONNECTION_MEMORY_LIMIT, (size_t)METRICS_REQUEST_BYTES_MAX,
                         MHD_OPTION_CONNECTION_TIMEOUT, (unsigned)METRICS_IDLE_SECONDS,
                         MHD_OPTION_NOTIFY_CONNECTION, on_connection, metrics, MHD_OPTION_END);
    if (!metrics->http)
        return false;
    const union MHD_DaemonInfo *info = MHD_get_daemon_info(metrics->http, MHD_DAEMON_INFO_EPOLL_FD);
    if (!info || !add_poll(metrics, loop, info->epoll_fd))
        return false;
    for (size_t i = 0; i < metrics->listeners.count; i++)
        if (!add_poll(metrics, loop, metrics->listeners.fds[i]))
            return false;
    start_accepting(&metrics->pause);
    return uv_poll_start(&metrics->polls[0], UV_READABLE, on_traffic) == 0;
}

enum status metrics_start(uv_loop_t *loop, const struct address *address,
                          json_t *(*status)(void *context), void *context, struct metrics **out,
                          struct error *err)
{
    struct metrics *metrics = calloc(1, sizeof *metrics);
    if (!metrics)
        return error_no_memory(err);
    enum status bound = listeners_bind(&metrics->listeners, address, false, false, err);
    if (bound != STATUS_OK) {
        free(metrics);
        error_prefix(err, "metrics.listen");
        return bound;
    }
    metrics->status = status;
    metrics->context = context;
    uv_timer_init(loop, &metrics->deadline);
    uv_timer_init(loop, &metrics->pause);
    metrics->deadline.data = metrics->pause.data = metrics;
    if (!start_serving(metrics, loop)) {
        error_record(err, STATUS_FAILED, "cannot serve metrics: %s", strerror(errno));
        metrics_stop(metrics);
        return STATUS_FAILED;
    }
    *out = metrics;
    return STATUS_OK;
}

const struct address *metrics_address(const struct metrics *metrics)
{
    return &metrics->listeners.bound;
}

static void on_closed(uv_handle_t *handle)
{
    struct metrics *metrics = handle->data;
    if (--metrics->open_handles == 0)
        free(metrics);
}

void metrics_stop(struct metrics *metrics)
{
    if (!metrics)
        return;
    metrics->open_handles = metrics->poll_count + 2;
    for (size_t i = 0; i < metrics->poll_count; i++)
        uv_close((uv_handle_t *)&metrics->polls[i], on_closed);
    uv_close((uv_handle_t *)&metrics->deadline, on_closed);
    uv_close((uv_handle_t *)&metrics->pause, on_closed);
    if (metrics->http)
        MHD_stop_daemon(metrics->http);
    listeners_close(&metrics->listeners);
}

#else

enum status metrics_start(uv_loop_t *loop, const struct address *address,
                          json_t *(*status)(void *context), void *context, struct metrics **out,
                          struct error *err)
{
    (void)loop;
    (void)address;
    (void)status;
    (void)context;
    (void)out;
    return error_set(err, STATUS_INVALID,
                     "metrics.listen is set, but this psd was built without libmicrohttpd; remove "
                     "the setting, or install the library and build again");
}

const struct address *metrics_address(const struct metrics *metrics)
{
    (void)metrics;
    return NULL;
}

void metrics_stop(struct metrics *metrics)
{
    (void)metrics;
}

#endif
