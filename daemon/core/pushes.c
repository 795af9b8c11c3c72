/* Gradients on their way into the barrier, and what follows when a step closes. */
#include <inttypes.h>

#include "daemon/core/parts.h"

static enum status check_push(const struct server *server, const struct peer *peer,
                              const struct message *push, struct error *err)
{
    if (!peer->welcomed)
        return error_set(err, STATUS_INVALID, "a push before welcome");
    if (server->lead && push->step >= server->lead->scheduler.next_step)
        return error_set(err, STATUS_INVALID,
                         "a push for step %" PRId64 ", which has not been handed out", push->step);
    return barrier_check(server->barrier, push, err);
}

enum status pushes_place(struct server *server, struct peer *peer, const struct message *header,
                         void **into, struct error *err)
{
    enum status status = check_push(server, peer, header, err);
    if (status != STATUS_OK)
        return status;
    *into = peer->staging = barrier_stage(server->barrier);
    return *into ? STATUS_OK : error_set(err, STATUS_FAILED, "psd is out of memory");
}

static void acknowledge(struct server *server, int64_t step, const struct receipt *receipt)
{
    if (step != STEP_INIT) {
        server->verdicts[receipt->verdict]++;
        if (server->lead)
            server->lead->members[receipt->task].verdicts[receipt->verdict]++;
    }
    if (receipt->sender)
        receipt->sender->unanswered_pushes--;
    peer_send(
        server, receipt->sender,
        &(struct message){
            .type = MSG_ACK, .step = step, .slot = receipt->slot, .verdict = receipt->verdict});
}

enum status on_push(struct server *server, struct peer *peer, const struct message *message,
                    struct error *err)
{
    /* A staged push was checked when its header came. Whether it is stale is decided only now: its
     * sender may have slept through several steps in the middle of it. */
    enum status status = peer->staging ? STATUS_OK : check_push(server, peer, message, err);
    if (status != STATUS_OK)
        return status;
    struct barrier *barrier = server->barrier;
    bool ends = message->offset == barrier->values.range.first;
    if (ends &&
        ++peer->unanswered_pushes > 4 * (int64_t)barrier->depth * server->plan.train_slots + 64)
        return error_set(err, STATUS_INVALID, "too many pushes of the same slots");

    void *staged = peer->staging;
    peer->staging = NULL;
    if (message->step >= barrier->values.version && !is_over(server)) {
        status = barrier_add(barrier, message, peer, peer->task, err);
    } else {
        if (staged)
            barrier_unstage(barrier, staged);
        if (ends)
            acknowledge(server, message->step,
                        &(struct receipt){peer, peer->task, (int)message->slot, VERDICT_STALE});
    }
    if (status == STATUS_OK && ends && server->lead) {
        enum work_kind kind = message->step == STEP_INIT ? WORK_INIT : WORK_TRAIN;
        scheduler_answered(server, peer->task,
                           (struct assignment){kind, message->step, (int)message->slot}, true);
    }
    return status;
}

void pushes_forget(struct server *server, struct peer *peer)
{
    if (!peer->welcomed)
        return;
    if (peer->staging)
        barrier_unstage(server->barrier, peer->staging);
    peer->staging = NULL;
    if (!barrier_forget(server->barrier, peer)) {
        struct error err;
        error_record(&err, STATUS_FAILED, "out of memory");
        job_fail(server, &err);
    }
}

static void finish_step(struct server *server, const struct tally *tally)
{
    note_progress(server);
    for (size_t i = 0; i < tally->receipt_count; i++)
        acknowledge(server, tally->step, &tally->receipts[i]);
    if (server->lead && tally->step != STEP_INIT)
        course_step_closed(server, tally);
    tell_lead(server, &(struct message){.type = MSG_CLOSED, .step = tally->step});
}

void pushes_advance(struct server *server)
{
    struct barrier *barrier = server->barrier;
    bool updated = false;
    while (barrier && !is_over(server) && barrier_has_work(barrier)) {
        struct error err;
        if (barrier->values.written == 0)
            peers_spill(server, barrier->values.version);
        if (barrier_apply(barrier, &server->host.parallel, &err) != STATUS_OK) {
            job_fail(server, &err);
            return;
        }
        const struct tally *closed = barrier_close(barrier);
        if (closed)
            finish_step(server, closed);
        updated = true;
    }
    for (struct peer *peer = server->peers; updated && peer; peer = peer->next)
        pulls_feed(server, peer);
}
