/* The lead's dealings with the shards, of which it is the first: orders out, reports in. */
#include <inttypes.h>
#include <string.h>

#include "daemon/core/parts.h"

void order_one(struct server *server, int task, struct message order, const json_t *document)
{
    struct error err;
    order.type = MSG_ORDER;
    if (task == 0) /* The lead already knows whatever a document would tell it. */
        on_order(server, NULL, &order, &err);
    else if (document)
        peer_send_document(server, server->lead->shards[task].peer, order, document);
    else
        peer_send(server, server->lead->shards[task].peer, &order);
}

void order_all(struct server *server, struct message order, const json_t *document)
{
    struct lead *lead = server->lead;
    int shards = server->config->cluster.shards;
    order.id = ++server->last_id;
    lead->command = (struct command){
        .active = true, .order = (enum order)order.order, .id = order.id, .owed = shards};
    for (int task = shards - 1; task >= 0; task--) {
        lead->shards[task].owes_report = true;
        order_one(server, task, order, document);
    }
}

void shard_join(struct server *server, struct peer *peer)
{
    struct shard_seat *seat = &server->lead->shards[peer->task];
    seat->peer = peer;
    seat->listed = seat->dismissed = false;
    seat->held_count = 0;
    note_progress(server);
    outcome_tell_follower(server, peer);
    for (int task = 0; task < server->config->cluster.workers; task++)
        if (server->done[task])
            peer_send(server, peer, &(struct message){.type = MSG_DONE, .task = task});
}

void shard_gone(struct server *server, int task, const char *why)
{
    struct lead *lead = server->lead;
    struct shard_seat *seat = &lead->shards[task];
    seat->peer = NULL;
    seat->listed = seat->owes_record = false;
    if (why && !seat->dismissed && !server->exiting) {
        if (!is_over(server))
            note_progress(server);
        if (server->barrier && !is_durable(server)) {
            struct error err;
            error_record(&err, STATUS_FAILED,
                         "psd %d %s at step %" PRId64
                         ", and without state.dir the job cannot recover",
                         task, why, steps_closed(server));
            job_fail(server, &err);
            seat->dismissed = true; /* Nothing will restart it, so the lead does not wait. */
        } else {
            say(server, LEVEL_WARNING, "psd %d %s; waiting for it to come back", task, why);
            if (lead->phase != PHASE_GATHERING)
                recovery_restart(server);
        }
    }
    handshake_seat_freed(server, ROLE_SHARD, task);
}

static void hear_report(struct server *server, int task, const struct message *report)
{
    struct command *command = &server->lead->command;
    struct shard_seat *seat = &server->lead->shards[task];
    if (report->id == server->outcome.order)
        seat->owes_record = false;
    if (!command->active || report->id != command->id || !seat->owes_report)
        return;
    seat->owes_report = false;
    command->owed--;
    note_progress(server);
    if (report->status != STATUS_OK && command->failure.status == STATUS_OK)
        error_record(&command->failure,
                     report->status == STATUS_INTERRUPTED ? STATUS_INTERRUPTED : STATUS_FAILED,
                     "psd %d: %s", task, report->text);
}

static void hear_holds(struct server *server, int task, struct checkpoint_id id)
{
    struct shard_seat *seat = &server->lead->shards[task];
    if (seat->listed) {
        checkpoints_stored(server, task, id);
    } else if (seat->held_count < CHECKPOINTS_LISTED_MAX) {
        RESERVE(seat->held, seat->held_count, seat->held_capacity);
        seat->held[seat->held_count++] = id;
    }
}

void shard_hear(struct server *server, int task, const struct message *message)
{
    struct error err;
    bool running = server->lead->phase == PHASE_RUNNING && !is_over(server);
    switch (message->type) {
    case MSG_CLOSED:
        if (running && message->step < server->lead->scheduler.next_step)
            scheduler_note_version(server, task, message->step + 1);
        break;
    case MSG_LACKS:
        if (running)
            dealer_lacking(server, message->step, message->slot);
        break;
    case MSG_HOLDS:
        hear_holds(server, task, (struct checkpoint_id){message->generation, message->step});
        break;
    case MSG_READY:
        server->lead->shards[task].listed = true;
        break;
    case MSG_REPORT:
        hear_report(server, task, message);
        break;
    default:
        error_record(&err,
                     message->status == STATUS_INVALID || message->status == STATUS_REFUSED
                         ? (enum status)message->status
                         : STATUS_FAILED,
                     "psd %d: %s", task, message->text);
        job_fail(server, &err);
    }
}

enum status on_shard_message(struct server *server, struct peer *peer,
                             const struct message *message, struct error *err)
{
    (void)err;
    shard_hear(server, peer->task, message);
    return STATUS_OK;
}
