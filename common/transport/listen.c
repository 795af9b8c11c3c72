#include "common/transport/listen.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "common/base/system.h"

/* The port that the system chose for a name's first address can be taken on its second. */
#define PORT_ATTEMPTS 16

_Static_assert(ENDPOINTS_MAX <= LISTEN_SOCKETS_MAX, "every address of a name gets a socket");

static bool enable(int fd, int level, int option)
{
    return setsockopt(fd, level, option, &(int){1}, sizeof(int)) == 0;
}

/* Returns the socket, or -1 with errno set. */
static int listen_on(const struct endpoint *endpoint, bool reuse_port)
{
    int fd = endpoint_socket(endpoint);
    if (fd < 0)
        return -1;
    if (enable(fd, SOL_SOCKET, SO_REUSEADDR) &&
        (!reuse_port || enable(fd, SOL_SOCKET, SO_REUSEPORT)) &&
        (endpoint->any.sa_family != AF_INET6 || enable(fd, IPPROTO_IPV6, IPV6_V6ONLY)) &&
        bind(fd, &endpoint->any, endpoint->size) == 0 && listen(fd, SOMAXCONN) == 0)
        return fd;
    int cause = errno;
    close(fd);
    errno = cause;
    return -1;
}

/* Returns 0 or an errno. Addresses that this host lacks are passed over if it has another. */
static int bind_all(struct listeners *listeners, const struct endpoints *endpoints, int port,
                    bool reuse_port)
{
    int cause = EADDRNOTAVAIL;
    for (size_t i = 0; i < endpoints->count; i++) {
        struct endpoint endpoint = endpoints->items[i];
        endpoint_set_port(&endpoint, port);
        int fd = listen_on(&endpoint, reuse_port);
        if (fd >= 0)
            listeners->fds[listeners->count++] = fd;
        if (fd >= 0 && endpoint_of_socket(fd, &endpoint)) {
            port = endpoint_port(&endpoint);
            continue;
        }
        cause = errno;
        if (cause != EADDRNOTAVAIL && cause != EAFNOSUPPORT) {
            listeners_close(listeners);
            break;
        }
    }
    listeners->bound.port = port;
    return listeners->count > 0 ? 0 : cause;
}

enum status address_needs_security(const struct address *address, struct error *err)
{
    char text[ADDRESS_TEXT_MAX];
    address_format(address, text);
    return error_set(err, STATUS_INVALID,
                     "%s can be reached from other hosts; set security.key_file (`psctl keygen "
                     "FILE` makes one), or security.insecure: true on a network that you trust",
                     text);
}

static enum status cannot_listen(const struct address *address, const char *reason,
                                 struct error *err)
{
    char text[ADDRESS_TEXT_MAX];
    address_format(address, text);
    return error_set(err, STATUS_INVALID, "cannot listen on %s: %s", text, reason);
}

enum status listeners_bind(struct listeners *listeners, const struct address *address,
                           bool reuse_port, bool loopback_only, struct error *err)
{
    *listeners = (struct listeners){0};
    struct endpoints endpoints;
    if (endpoints_resolve(address, NULL, &endpoints, err) != STATUS_OK)
        return cannot_listen(address, err->text, err);
    return listeners_bind_resolved(listeners, address, endpoints, reuse_port, loopback_only, err);
}

enum status listeners_bind_resolved(struct listeners *listeners, const struct address *address,
                                    struct endpoints endpoints, bool reuse_port, bool loopback_only,
                                    struct error *err)
{
    *listeners =
        (struct listeners){.bound = *address, .loopback_only = endpoints_are_loopback(&endpoints)};
    if (loopback_only && !listeners->loopback_only)
        return address_needs_security(address, err);
    endpoints_widen_wildcard(&endpoints);

    int cause, attempts = address->port == 0 ? PORT_ATTEMPTS : 1, port = address->port;
    do
        cause = bind_all(listeners, &endpoints, port, reuse_port);
    while (cause == EADDRINUSE && --attempts > 0);
    if (cause == EADDRNOTAVAIL)
        return cannot_listen(address, "it is not an address of this host", err);
    return cause == 0 ? STATUS_OK : cannot_listen(address, strerror(cause), err);
}

static int option_of(int fd, int option)
{
    int value;
    socklen_t size = sizeof value;
    return getsockopt(fd, SOL_SOCKET, option, &value, &size) == 0 ? value : -1;
}

enum status listeners_adopt(struct listeners *listeners, int fd, bool loopback_only,
                            struct error *err)
{
    struct endpoint endpoint;
    if (option_of(fd, SO_PROTOCOL) != IPPROTO_TCP || option_of(fd, SO_ACCEPTCONN) != 1 ||
        !endpoint_of_socket(fd, &endpoint))
        return error_set(err, STATUS_INVALID, "descriptor %d is not a listening TCP socket", fd);
    if (listeners->count == LISTEN_SOCKETS_MAX)
        return error_set(err, STATUS_INVALID, "more than %d listening sockets were passed",
                         LISTEN_SOCKETS_MAX);
    struct address address;
    endpoint_to_address(&endpoint, &address);
    bool is_loopback = endpoint_is_loopback(&endpoint);
    if (loopback_only && !is_loopback)
        return address_needs_security(&address, err);
    if (fcntl(fd, F_SETFL, fcntl(fd, F_GETFL) | O_NONBLOCK) != 0 ||
        fcntl(fd, F_SETFD, FD_CLOEXEC) != 0)
        return cannot_listen(&address, strerror(errno), err);

    if (listeners->count == 0)
        *listeners = (struct listeners){.bound = address, .loopback_only = true};
    listeners->loopback_only &= is_loopback;
    listeners->fds[listeners->count++] = fd;
    return STATUS_OK;
}

void listeners_close(struct listeners *listeners)
{
    while (listeners->count > 0)
        close(listeners->fds[--listeners->count]);
}

enum status local_offer_open(struct local_offer *offer, struct error *err)
{
    snprintf(offer->name, sizeof offer->name, "psd-%016" PRIx64, system_random_id());
    snprintf(offer->token, sizeof offer->token, "%016" PRIx64 "%016" PRIx64, system_random_id(),
             system_random_id());
    struct endpoint endpoint = endpoint_abstract(offer->name);
    offer->fd = listen_on(&endpoint, false);
    if (offer->fd < 0)
        return error_set(err, STATUS_FAILED, "cannot listen on a Unix socket: %s", strerror(errno));
    return STATUS_OK;
}
