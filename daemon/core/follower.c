/* A follower's link to the lead. The link is the fence: when it goes, so does the model, and the
 * lead takes every shard back to a checkpoint. */
#include <inttypes.h>

#include "daemon/core/parts.h"

/* Even a follower that remembers the job as finished must not exit 0 after a refusal. */
static void be_refused(struct server *server, const struct error *why)
{
    say(server, LEVEL_ERROR, "%s", why->text);
    ending_exit(server, why->status);
}

struct peer *server_dialled(struct server *server, void *connection)
{
    struct peer *peer = server->upstream = peer_new(server, connection, PEER_LEAD);
    peer->role = ROLE_SHARD;
    server->dialling = false;
    peer_send_document(server, peer,
                       (struct message){.type = MSG_HELLO,
                                        .magic = WIRE_MAGIC,
                                        .version = WIRE_VERSION,
                                        .job = server->config->job,
                                        .role = ROLE_SHARD,
                                        .task = server->options.task,
                                        .instance = server->instance},
                       server->settings);
    return peer;
}

void server_dial_failed(struct server *server, const struct error *why)
{
    server->dialling = false;
    server->dial_failures++;
    server->dial_error = *why;
    if (why->status == STATUS_REFUSED || why->status == STATUS_INVALID)
        be_refused(server, why);
}

enum status on_accept(struct server *server, struct peer *peer, const struct message *message,
                      struct error *err)
{
    (void)peer;
    if (message->durable != is_durable(server) && server->config->train.enabled) {
        error_record(err, STATUS_REFUSED,
                     "state.dir differs: it is set for psd %d but not for psd %d",
                     message->durable ? 0 : server->options.task,
                     message->durable ? server->options.task : 0);
        be_refused(server, err);
        return STATUS_OK;
    }
    server->upstream_accepted = true;
    server->dial_failures = 0;
    note_progress(server);
    say(server, LEVEL_INFO, "joined the lead");
    orders_list_checkpoints(server);
    return STATUS_OK;
}

enum status on_done(struct server *server, struct peer *peer, const struct message *message,
                    struct error *err)
{
    (void)peer;
    if (message->task < 0 || message->task >= server->config->cluster.workers)
        return error_set(err, STATUS_INVALID, "there is no worker %" PRId64, message->task);
    done_count(server, (int)message->task);
    return STATUS_OK;
}

enum status on_lead_error(struct server *server, struct peer *peer, const struct message *message,
                          struct error *err)
{
    if (message->status != STATUS_OK) {
        error_record(err, STATUS_REFUSED, "the lead refused this shard: %s", message->text);
        be_refused(server, err);
    }
    peer_close(server, peer, NULL);
    return STATUS_OK;
}

/* A follower's only request is SIGTERM's checkpoint. */
enum status on_lead_reply(struct server *server, struct peer *peer, const struct message *message,
                          struct error *err)
{
    (void)peer, (void)message, (void)err;
    server->save_answered = true;
    return STATUS_OK;
}

void follower_lost_lead(struct server *server, const char *why)
{
    bool was_accepted = server->upstream_accepted, had_model = server->barrier != NULL;
    server->upstream = NULL;
    server->upstream_accepted = false;
    server->record_order = 0;
    server->dial_failures += !was_accepted;
    error_record(&server->dial_error, STATUS_FAILED, "it %s", why ? why : "hung up");
    model_drop(server);
    if (!was_accepted || server->exiting || is_terminating(server))
        return;
    note_progress(server);
    server->outcome.since_us = server->now_us;
    if (had_model && !is_durable(server)) {
        struct error err;
        error_record(&err, STATUS_FAILED, "psd 0 %s, and without state.dir the job cannot recover",
                     why ? why : "hung up");
        job_fail(server, &err);
    } else if (!is_over(server)) {
        say(server, LEVEL_WARNING, "psd 0 %s; dialling it again", why ? why : "hung up");
    }
}

void follower_advance(struct server *server)
{
    if (server->record_order && server->ledger.committed >= server->outcome.after) {
        tell_lead(server, &(struct message){.type = MSG_REPORT, .id = server->record_order});
        server->record_order = 0;
    }
    if (server->ledger.broken)
        ending_exit(server, STATUS_FAILED);
    if (!server->upstream && !server->dialling && !server->exiting &&
        server->outcome.verdict != JOB_FAILED) {
        server->dialling = true;
        server->host.dial_lead(server->host.context, server->dial_failures);
    }
}
