/* Hosts the client core on real links.
 *
 * While the application is inside a call, its own thread does the I/O, so a step costs no hand-over
 * between threads. While it computes, or runs one of its callbacks, a background thread answers
 * heartbeats and finishes sending whatever the sockets would not take at once. */
#ifndef PSD_CLIENT_SESSION_H
#define PSD_CLIENT_SESSION_H

#include "common/client/core.h"
#include "common/transport/key.h"

struct session;

/* Starts dialling. Borrows the configuration and the key, and copies the callbacks. NULL if a
 * thread, a descriptor or memory is not to be had. */
struct session *session_new(const struct config *config, const struct key *key, int task,
                            const psd_options *callbacks);
void session_free(struct session *session);

/* The core may be used only between these two. Leaving passes on the lines logged meanwhile. */
struct client *session_enter(struct session *session);
void session_leave(struct session *session);

/* Sends what the core has queued, as far as the sockets take it. */
void session_flush(struct session *session);
/* Whether the lead is reached through shared memory. */
bool session_is_local(const struct session *session);

/* Has the background thread call `overstayed`, from inside the session, once the job has been over
 * for two seconds. NULL takes that back. */
void session_on_overstay(struct session *session,
                         void (*overstayed)(void *context, const struct client_facts *facts),
                         void *context);

/* Does I/O until `is_met`, and steps outside for each callback. Fails only with
 * STATUS_INTERRUPTED. */
enum status session_wait(struct session *session,
                         bool (*is_met)(struct client *client, void *argument), void *argument,
                         struct error *err);

#endif
