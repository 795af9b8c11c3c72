/* The shard's sockets: accepting, moving bytes between links and the core, and hanging up. */
#ifndef PSD_HOST_CONNECTIONS_H
#define PSD_HOST_CONNECTIONS_H

#include "daemon/host/loop.h"

#define QUEUED_OUTPUT_MAX ((size_t)16 << 20)

struct connections *connections_new(struct host *host);

/* Takes over a link that this follower dialled. */
void connections_add_upstream(struct connections *all, struct link *link);

/* Writes what the core has queued. Returns whether the core was told of a loss, and so must be
 * advanced again. */
bool connections_flush(struct connections *all);

/* Stops accepting. The loop runs on until the last connection has sent its last words. */
void connections_stop(struct connections *all);

/* After the loop has ended. */
void connections_free(struct connections *all);

/* As struct server_host's members. */
size_t connection_send(void *connection, const struct message *message);
void connection_spill(void *connection);
void connection_close(void *connection);

#endif
