/* psd's core: every decision that a shard makes, with no socket, file or clock. Its host reports
 * events, calls server_advance after each batch of them, and carries out what the core asks for.
 * psd hosts it on libuv; the simulator hosts it on a seeded scheduler. */
#ifndef PSD_CORE_SERVER_H
#define PSD_CORE_SERVER_H

#include "daemon/core/node.h"

struct server;
struct peer;

/* Borrows the configuration. */
struct server *server_new(const struct config *config, const struct server_options *options,
                          const struct server_host *host);

/* The host has stopped reporting, and frees the disk jobs that it holds first. */
void server_free(struct server *server);

/* Gives the core each entry of its journal, then starts it. Either can refuse the stored state. */
enum status server_recall(struct server *server, const char *key, const char *value,
                          struct error *err);
enum status server_start(struct server *server, int64_t now_us, struct error *err);

/* ---- Events ---- */

void server_set_time(struct server *server, int64_t now_us);

/* `lends`: tensors on this connection lie in shared memory. */
struct peer *server_accept(struct server *server, void *connection, bool lends);
struct peer *server_dialled(struct server *server, void *connection);
void server_dial_failed(struct server *server, const struct error *why);

/* As struct link_receiver's two calls. To refuse, the core closes the connection. */
void *server_place(struct server *server, struct peer *peer, const struct message *header);
void server_deliver(struct server *server, struct peer *peer, const struct message *message);

/* The connection has nothing unsent any more. */
void server_drained(struct server *server, struct peer *peer);

/* The connection is over. Borrowed payloads must stay readable until this returns. */
void server_lost(struct server *server, struct peer *peer, const struct error *why);

/* Closes the connection that the job would miss least, if there is one that it does not need. */
bool server_shed(struct server *server);

/* Frees the job. */
void server_disk_done(struct server *server, struct disk_job *job);

/* SIGTERM: try briefly for a checkpoint, then end. */
void server_terminate(struct server *server);

/* Does what the events allow, but only one turn of any long work. Returns the microseconds until it
 * must be called again, which may be none. */
int64_t server_advance(struct server *server);

/* ---- Queries ---- */

/* Once true, every connection is closed and the process should exit with *status. That is
 * STATUS_INTERRUPTED if it was terminated before the job had an outcome. */
bool server_has_ended(const struct server *server, enum status *status);

/* Whether messages are likely very soon, so that polling would pay. */
bool server_is_training(const struct server *server);

/* What `psctl status --json` prints. The caller owns it. */
json_t *server_status(const struct server *server);

/* For the simulator's checks. `job` is NULL on a follower. */
struct server_parts {
    const struct shard *shard;
    const struct job *job;
    const struct outcome *outcome;
};
struct server_parts server_inspect(const struct server *server);

#endif
