/* psd's listening sockets, and the address file through which clients find a port that the system
 * chose. The sockets are non-blocking and close on exec. */
#ifndef PSD_TRANSPORT_LISTEN_H
#define PSD_TRANSPORT_LISTEN_H

#include <stdbool.h>
#include <stddef.h>

#include "common/transport/endpoint.h"

#define LISTEN_SOCKETS_MAX 8

struct listeners {
    int fds[LISTEN_SOCKETS_MAX];
    size_t count;
    struct address bound; /* With the real port. */
    bool loopback_only;
};

/* Binds every address that the name resolves to, all on one port, and nothing wider, except that
 * either family's wildcard stands for both. An address in use is STATUS_INVALID. With
 * `loopback_only`, so is an address beyond loopback, before anything is bound. */
enum status listeners_bind(struct listeners *listeners, const struct address *address,
                           bool reuse_port, bool loopback_only, struct error *err);

/* The same, for a caller that has resolved the name. */
enum status listeners_bind_resolved(struct listeners *listeners, const struct address *address,
                                    struct endpoints endpoints, bool reuse_port, bool loopback_only,
                                    struct error *err);

/* Records why an address beyond loopback is refused, and the ways out. */
enum status address_needs_security(const struct address *address, struct error *err);

/* Adds an inherited socket, after checking that it is a TCP listener, under the same rule. */
enum status listeners_adopt(struct listeners *listeners, int fd, bool loopback_only,
                            struct error *err);

void listeners_close(struct listeners *listeners);

/* Atomically writes a dialable form of `bound` to DIR/ps-SHARD, creating DIR. A wildcard becomes
 * this host's name. */
enum status address_publish(const char *dir, int shard, const struct address *bound,
                            struct error *err);

/* Removes the file, unless another living process has published it since. */
void address_withdraw(const char *dir, int shard);

/* Where to dial a shard: what it has published, else what the cluster file says. STATUS_FAILED
 * until it has published the port that the system chose, STATUS_INVALID if it never will. */
enum status address_look_up(const struct config *config, int shard, struct address *out,
                            struct error *err);

/* The way in for peers on this host: a Unix listener with a random abstract name, and a secret
 * token that only a peer past the TCP link's key check is told. */
struct local_offer {
    int fd;
    char name[48], token[48];
};

enum status local_offer_open(struct local_offer *offer, struct error *err);

#endif
