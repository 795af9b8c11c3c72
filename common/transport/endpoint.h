/* Socket addresses, and the way to them from a name. */
#ifndef PSD_TRANSPORT_ENDPOINT_H
#define PSD_TRANSPORT_ENDPOINT_H

#include <netinet/in.h>
#include <sys/socket.h>
#include <sys/un.h>

#include "common/config/config.h"
#include "common/transport/wait.h"

#define ENDPOINTS_MAX 8 /* A name's further addresses are ignored. */

struct endpoint {
    union {
        struct sockaddr any;
        struct sockaddr_in v4;
        struct sockaddr_in6 v6;
        struct sockaddr_un local;
    };
    socklen_t size;
};

struct endpoints {
    struct endpoint items[ENDPOINTS_MAX];
    size_t count;
};

/* Literals and `localhost`, which is both loopback addresses, need no resolver. A name that is not
 * found is STATUS_TIMEOUT, as it may appear later. With NULL patience the resolver sets the pace.
 */
enum status endpoints_resolve(const struct address *address, const struct patience *patience,
                              struct endpoints *out, struct error *err);

/* If these are one family's wildcard, adds the other's. */
void endpoints_widen_wildcard(struct endpoints *endpoints);

/* A socket's own address. */
bool endpoint_of_socket(int fd, struct endpoint *out);

/* A Unix address in the abstract namespace. */
struct endpoint endpoint_abstract(const char *name);

int endpoint_port(const struct endpoint *endpoint);
void endpoint_set_port(struct endpoint *endpoint, int port);
bool endpoint_equal(const struct endpoint *a, const struct endpoint *b);
bool endpoint_is_loopback(const struct endpoint *endpoint);
bool endpoints_are_loopback(const struct endpoints *endpoints);
void endpoint_to_address(const struct endpoint *endpoint, struct address *out);

/* A non-blocking stream socket of the endpoint's family, or -1 with errno set. */
int endpoint_socket(const struct endpoint *endpoint);

#endif
