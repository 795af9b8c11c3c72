/* What psd takes hold of before it serves. */
#ifndef PSD_HOST_STARTUP_H
#define PSD_HOST_STARTUP_H

#include "common/transport/key.h"
#include "common/transport/listen.h"
#include "daemon/core/server.h"

struct resources {
    const struct config *config;
    struct server_options options;
    const char *result_path; /* Or NULL. */
    struct key *key;
    struct listeners listeners;
    struct local_offer offer; /* Its fd is -1 without shared memory. */
    int state_lock_fd, address_lock_fd;
    bool published;
    struct journal *journal; /* NULL without a state directory. */
};

struct listen_request {
    const char *address; /* --listen, or NULL */
    int fd;              /* --listen-fd, or -1 */
    bool reuse_port;
};

/* Claims the state, the task index and the sockets, and finds what would fail only at the end of
 * the job. The caller has set the first three members, and releases them after a failure too. */
enum status resources_acquire(struct resources *resources, const struct listen_request *request,
                              struct error *err);

/* Tells clients where to dial. */
enum status resources_publish(struct resources *resources, struct error *err);
void resources_release(struct resources *resources);

#endif
