#include "daemon/host/connections.h"

#include <errno.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "common/base/util.h"
#include "daemon/core/alloc.h"
#include "daemon/host/descriptors.h"

#define ACCEPTS_AT_ONCE 64
#define ACCEPT_PAUSE_MS 100
#define LINGER_MS 1000
#define LINGER_SWEEP_MS 100

struct connection {
    uv_poll_t poll;
    struct connections *all;
    struct link *link;
    struct peer *peer; /* NULL once the core is through with it; it then lingers. */
    int events;
    bool has_sent, is_queued, has_shut_down;
    struct error broken; /* Found while the core could not be told. */
    uint64_t linger_until_ms;
    struct connection *next_queued, *next_lingering;
};

struct listener {
    uv_poll_t poll;
    struct connections *all;
    int fd;
    bool is_local;
};

struct connections {
    struct host *host;
    struct listener listeners[LISTEN_SOCKETS_MAX + 1];
    size_t listener_count;
    size_t count, limit;
    struct connection *queued; /* Have something for connections_flush to do. */
    struct connection *lingering;
    uv_timer_t sweeper, pause;
    bool has_complained;
};

static void queue(struct connection *connection)
{
    if (connection->is_queued)
        return;
    connection->is_queued = true;
    connection->next_queued = connection->all->queued;
    connection->all->queued = connection;
}

size_t connection_send(void *opaque, const struct message *message)
{
    struct connection *connection = opaque;
    if (link_unsent(connection->link) > QUEUED_OUTPUT_MAX)
        error_record(&connection->broken, STATUS_FAILED, "it does not read");
    if (connection->broken.status == STATUS_OK)
        link_send(connection->link, message, &connection->broken);
    connection->has_sent = true;
    queue(connection);
    return connection->broken.status == STATUS_OK ? link_unsent(connection->link) : SIZE_MAX;
}

void connection_spill(void *opaque)
{
    struct connection *connection = opaque;
    if (connection->broken.status == STATUS_OK &&
        link_spill(connection->link, &connection->broken) != STATUS_OK)
        queue(connection);
}

void connection_close(void *opaque)
{
    struct connection *connection = opaque;
    connection->peer = NULL;
    queue(connection);
}

static void free_connection(uv_handle_t *handle)
{
    free(handle->data);
}

static void destroy(struct connection *connection)
{
    struct connections *all = connection->all;
    for (struct connection **at = &all->lingering; connection->linger_until_ms && *at;
         at = &(*at)->next_lingering) {
        if (*at == connection) {
            *at = connection->next_lingering;
            break;
        }
    }
    uv_close((uv_handle_t *)&connection->poll, free_connection);
    link_free(connection->link);
    all->count--;
    if (!all->lingering)
        uv_timer_stop(&all->sweeper);
}

static void on_poll(uv_poll_t *poll, int status, int events);

static void watch(struct connection *connection)
{
    int events = UV_READABLE | (link_unsent(connection->link) > 0 ? UV_WRITABLE : 0);
    if (events != connection->events)
        uv_poll_start(&connection->poll, connection->events = events, on_poll);
}

static void sweep(uv_timer_t *timer)
{
    struct connections *all = timer->data;
    for (struct connection *connection = all->lingering, *next; connection; connection = next) {
        next = connection->next_lingering;
        if (uv_now(timer->loop) >= connection->linger_until_ms)
            destroy(connection);
    }
}

/* Closing a socket with unread input resets it, which can destroy our last words on their way. So
 * after sending them, we discard input until the peer hangs up too. */
static void linger(struct connection *connection)
{
    struct connections *all = connection->all;
    struct error ignored;
    char discarded[16384];
    if (!connection->has_sent || connection->broken.status != STATUS_OK ||
        link_flush(connection->link, &ignored) != STATUS_OK) {
        destroy(connection);
        return;
    }
    int fd = link_fd(connection->link);
    if (link_unsent(connection->link) == 0 && !connection->has_shut_down)
        connection->has_shut_down = shutdown(fd, SHUT_WR) == 0;
    ssize_t got = recv(fd, discarded, sizeof discarded, MSG_DONTWAIT);
    if (got == 0 || (got < 0 && errno != EAGAIN && errno != EINTR)) {
        destroy(connection);
        return;
    }
    if (!connection->linger_until_ms) {
        connection->linger_until_ms = uv_now(&all->host->loop) + LINGER_MS;
        connection->next_lingering = all->lingering;
        if (!all->lingering)
            uv_timer_start(&all->sweeper, sweep, LINGER_SWEEP_MS, LINGER_SWEEP_MS);
        all->lingering = connection;
    }
    watch(connection);
}

bool connections_flush(struct connections *all)
{
    struct server *server = all->host->server;
    bool lost_any = false;
    while (all->queued) {
        struct connection *connection = all->queued;
        all->queued = connection->next_queued;
        connection->is_queued = false;
        if (!connection->peer) {
            linger(connection);
        } else if (connection->broken.status != STATUS_OK ||
                   link_flush(connection->link, &connection->broken) != STATUS_OK) {
            connection->broken.status = STATUS_FAILED;
            server_lost(server, connection->peer, &connection->broken);
            lost_any = true;
        } else {
            if (link_unsent(connection->link) == 0)
                server_drained(server, connection->peer);
            if (!connection->is_queued)
                watch(connection);
        }
    }
    return lost_any;
}

static bool place(void *context, const struct message *header, void **into)
{
    struct connection *connection = context;
    *into = server_place(connection->all->host->server, connection->peer, header);
    return connection->peer != NULL;
}

static bool deliver(void *context, const struct message *message)
{
    struct connection *connection = context;
    server_deliver(connection->all->host->server, connection->peer, message);
    return connection->peer != NULL;
}

static void on_poll(uv_poll_t *poll, int status, int events)
{
    struct connection *connection = poll->data;
    if (status < 0) /* libuv has stopped watching it. */
        connection->events = 0;
    if (!connection->peer) {
        if (!connection->is_queued)
            linger(connection);
        return;
    }
    struct server *server = host_event(connection->all->host);
    struct link_receiver receiver = {connection, place, deliver};
    struct error err;
    if ((status < 0 || events & UV_READABLE) &&
        link_receive(connection->link, &receiver, &err) != STATUS_OK && connection->peer)
        server_lost(server, connection->peer, &err);
    if (link_unsent(connection->link) > 0 || status < 0)
        queue(connection);
}

static struct connection *add(struct connections *all, struct link *link)
{
    struct connection *connection = ALLOC(struct connection, 1);
    if (uv_poll_init(&all->host->loop, &connection->poll, link_fd(link)) != 0) {
        link_free(link);
        free(connection);
        return NULL;
    }
    connection->poll.data = connection;
    connection->all = all;
    connection->link = link;
    all->count++;
    watch(connection);
    return connection;
}

void connections_add_upstream(struct connections *all, struct link *link)
{
    struct connection *connection = add(all, link);
    if (connection)
        connection->peer = server_dialled(all->host->server, connection);
    else
        server_dial_failed(all->host->server,
                           &(struct error){STATUS_FAILED, "cannot watch the socket"});
}

/* Idle strangers make way for newcomers, so that no number of them can lock a worker out. */
static bool make_room(struct connections *all)
{
    size_t before = all->count;
    if (!all->lingering && server_shed(all->host->server))
        connections_flush(all);
    if (all->count == before && all->lingering)
        destroy(all->lingering);
    return all->count < before;
}

static void on_listener(uv_poll_t *poll, int status, int events);

static void resume_accepting(uv_timer_t *timer)
{
    struct connections *all = timer->data;
    for (size_t i = 0; i < all->listener_count; i++)
        uv_poll_start(&all->listeners[i].poll, UV_READABLE, on_listener);
}

/* A listener with somebody waiting stays readable, so without a pause the loop would spin. */
static void pause_accepting(struct connections *all, const char *why)
{
    if (!all->has_complained)
        log_line(LEVEL_WARNING, "cannot take more than %zu connections: %s", all->count, why);
    all->has_complained = true;
    for (size_t i = 0; i < all->listener_count; i++)
        uv_poll_stop(&all->listeners[i].poll);
    uv_timer_start(&all->pause, resume_accepting, ACCEPT_PAUSE_MS, 0);
}

static void on_listener(uv_poll_t *poll, int status, int events)
{
    (void)status, (void)events;
    struct listener *listener = poll->data;
    struct connections *all = listener->all;
    const struct resources *resources = all->host->resources;
    struct server *server = host_event(all->host);
    for (int i = 0; i < ACCEPTS_AT_ONCE; i++) {
        int fd = accept4(listener->fd, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);
        if (fd < 0) {
            int problem = errno;
            bool is_exhausted =
                problem == EMFILE || problem == ENFILE || problem == ENOBUFS || problem == ENOMEM;
            if (is_exhausted && !make_room(all))
                pause_accepting(all, strerror(problem));
            return;
        }
        bool is_full = all->count >= all->limit;
        if (is_full && !make_room(all)) {
            close(fd);
            pause_accepting(all, "all are in use; raise the limit on descriptors");
            return;
        }
        struct link *link =
            link_accept(fd, resources->key, resources->offer.fd >= 0 ? &resources->offer : NULL,
                        listener->is_local);
        struct connection *connection = link ? add(all, link) : NULL;
        if (connection)
            connection->peer = server_accept(server, connection, listener->is_local);
        if (is_full) /* Let those just accepted speak before any is shed in turn. */
            return;
    }
}

static void add_listener(struct connections *all, int fd, bool is_local)
{
    struct listener *listener = &all->listeners[all->listener_count];
    *listener = (struct listener){.all = all, .fd = fd, .is_local = is_local};
    if (uv_poll_init(&all->host->loop, &listener->poll, fd) != 0)
        return;
    listener->poll.data = listener;
    uv_poll_start(&listener->poll, UV_READABLE, on_listener);
    all->listener_count++;
}

struct connections *connections_new(struct host *host)
{
    const struct resources *resources = host->resources;
    struct connections *all = ALLOC(struct connections, 1);
    all->host = host;
    all->limit = descriptors_claim();
    uv_timer_init(&host->loop, &all->sweeper);
    uv_timer_init(&host->loop, &all->pause);
    all->sweeper.data = all->pause.data = all;
    for (size_t i = 0; i < resources->listeners.count; i++)
        add_listener(all, resources->listeners.fds[i], false);
    if (resources->offer.fd >= 0)
        add_listener(all, resources->offer.fd, true);
    return all;
}

void connections_stop(struct connections *all)
{
    uv_close((uv_handle_t *)&all->pause, NULL);
    for (size_t i = 0; i < all->listener_count; i++)
        uv_close((uv_handle_t *)&all->listeners[i].poll, NULL);
}

void connections_free(struct connections *all)
{
    uv_close((uv_handle_t *)&all->sweeper, NULL);
    uv_run(&all->host->loop, UV_RUN_DEFAULT);
    free(all);
}
