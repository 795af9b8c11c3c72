#include "common/transport/endpoint.h"

#include <netdb.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "common/base/text.h"

bool endpoint_of_socket(int fd, struct endpoint *out)
{
    *out = (struct endpoint){.size = sizeof out->local};
    return getsockname(fd, &out->any, &out->size) == 0;
}

struct endpoint endpoint_abstract(const char *name)
{
    struct endpoint endpoint = {.local.sun_family = AF_UNIX};
    char *path = endpoint.local.sun_path + 1;
    text_copy(path, sizeof endpoint.local.sun_path - 1, name);
    endpoint.size = offsetof(struct sockaddr_un, sun_path) + 1 + strlen(path);
    return endpoint;
}

int endpoint_port(const struct endpoint *endpoint)
{
    return ntohs(endpoint->any.sa_family == AF_INET ? endpoint->v4.sin_port
                                                    : endpoint->v6.sin6_port);
}

void endpoint_set_port(struct endpoint *endpoint, int port)
{
    if (endpoint->any.sa_family == AF_INET)
        endpoint->v4.sin_port = htons((uint16_t)port);
    else
        endpoint->v6.sin6_port = htons((uint16_t)port);
}

bool endpoint_equal(const struct endpoint *a, const struct endpoint *b)
{
    return a->size == b->size && memcmp(&a->any, &b->any, a->size) == 0;
}

bool endpoint_is_loopback(const struct endpoint *endpoint)
{
    if (endpoint->any.sa_family == AF_INET)
        return ntohl(endpoint->v4.sin_addr.s_addr) >> 24 == IN_LOOPBACKNET;
    const struct in6_addr *v6 = &endpoint->v6.sin6_addr;
    return IN6_IS_ADDR_LOOPBACK(v6) ||
           (IN6_IS_ADDR_V4MAPPED(v6) && v6->s6_addr[12] == IN_LOOPBACKNET);
}

bool endpoints_are_loopback(const struct endpoints *endpoints)
{
    for (size_t i = 0; i < endpoints->count; i++)
        if (!endpoint_is_loopback(&endpoints->items[i]))
            return false;
    return true;
}

void endpoint_to_address(const struct endpoint *endpoint, struct address *out)
{
    *out = (struct address){.port = endpoint_port(endpoint)};
    getnameinfo(&endpoint->any, endpoint->size, out->host, sizeof out->host, NULL, 0,
                NI_NUMERICHOST);
}

int endpoint_socket(const struct endpoint *endpoint)
{
    return socket(endpoint->any.sa_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
}

/* Adds the host's addresses, each once, and returns getaddrinfo's result. */
static int add_host(struct endpoints *endpoints, const char *host, int flags)
{
    struct addrinfo hints = {.ai_socktype = SOCK_STREAM, .ai_flags = flags}, *list;
    int result = getaddrinfo(host, NULL, &hints, &list);
    if (result != 0)
        return result;
    for (struct addrinfo *at = list; at && endpoints->count < ENDPOINTS_MAX; at = at->ai_next) {
        struct endpoint endpoint = {.size = at->ai_addrlen};
        memcpy(&endpoint.local, at->ai_addr, at->ai_addrlen);
        bool is_new = true;
        for (size_t i = 0; i < endpoints->count; i++)
            is_new = is_new && !endpoint_equal(&endpoint, &endpoints->items[i]);
        if (is_new)
            endpoints->items[endpoints->count++] = endpoint;
    }
    freeaddrinfo(list);
    return 0;
}

void endpoints_widen_wildcard(struct endpoints *endpoints)
{
    const struct endpoint *first = &endpoints->items[0];
    bool is_v4 = first->any.sa_family == AF_INET;
    if (is_v4 ? first->v4.sin_addr.s_addr == htonl(INADDR_ANY)
              : IN6_IS_ADDR_UNSPECIFIED(&first->v6.sin6_addr))
        add_host(endpoints, is_v4 ? "::" : "0.0.0.0", AI_NUMERICHOST);
}

/* getaddrinfo cannot be interrupted, so it runs on a thread that the caller can abandon. */
struct lookup {
    atomic_int owners;
    int done_fd;
    struct address address;
    struct endpoints found;
    int result;
};

static void lookup_release(struct lookup *lookup)
{
    if (--lookup->owners > 0)
        return;
    close(lookup->done_fd);
    free(lookup);
}

static void *lookup_run(void *context)
{
    struct lookup *lookup = context;
    lookup->result = add_host(&lookup->found, lookup->address.host, 0);
    eventfd_write(lookup->done_fd, 1);
    lookup_release(lookup);
    return NULL;
}

/* NULL if resources are short. */
static struct lookup *lookup_start(const struct address *address, pthread_t *thread)
{
    struct lookup *lookup = malloc(sizeof *lookup);
    if (!lookup)
        return NULL;
    *lookup = (struct lookup){.owners = 2, .done_fd = eventfd(0, EFD_CLOEXEC), .address = *address};
    /* The thread inherits this mask, so it never takes a signal that is meant for the program. */
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    bool started = lookup->done_fd >= 0 && pthread_create(thread, NULL, lookup_run, lookup) == 0;
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (started)
        return lookup;
    if (lookup->done_fd >= 0)
        close(lookup->done_fd);
    free(lookup);
    return NULL;
}

static enum status resolve_name(const struct address *address, const struct patience *patience,
                                struct endpoints *out, struct error *err)
{
    pthread_t thread;
    struct lookup *lookup = patience ? lookup_start(address, &thread) : NULL;
    int result = EAI_AGAIN;
    if (!lookup) {
        result = add_host(out, address->host, 0);
    } else {
        enum status status = wait_for_fd(lookup->done_fd, POLLIN, patience, err);
        if (status == STATUS_OK) {
            pthread_join(thread, NULL);
            result = lookup->result;
            *out = lookup->found;
        } else {
            pthread_detach(thread);
        }
        lookup_release(lookup);
        if (status == STATUS_INTERRUPTED)
            return status;
    }
    if (result != 0)
        return error_set(err, STATUS_TIMEOUT, "cannot resolve the name: %s", gai_strerror(result));
    return STATUS_OK;
}

enum status endpoints_resolve(const struct address *address, const struct patience *patience,
                              struct endpoints *out, struct error *err)
{
    enum status status = STATUS_OK;
    out->count = 0;
    if (strcmp(address->host, "localhost") == 0) {
        add_host(out, "127.0.0.1", AI_NUMERICHOST);
        add_host(out, "::1", AI_NUMERICHOST);
    } else {
        add_host(out, address->host, AI_NUMERICHOST);
    }
    if (out->count == 0)
        status = resolve_name(address, patience, out, err);
    for (size_t i = 0; i < out->count; i++)
        endpoint_set_port(&out->items[i], address->port);
    return status;
}
