#include "daemon/core/shard/pushes.h"

static enum status check(const struct barrier *barrier, const struct peer *peer,
                         const struct message *push, struct error *err)
{
    if (!peer->welcomed)
        return error_set(err, STATUS_INVALID, "a push before welcome");
    return barrier_check(barrier, push, err);
}

enum status pushes_place(struct barrier *barrier, struct peer *peer, const struct message *header,
                         void **into, struct error *err)
{
    if (check(barrier, peer, header, err) != STATUS_OK)
        return err->status;
    *into = peer->staging = barrier_stage(barrier);
    return *into ? STATUS_OK : error_set(err, STATUS_FAILED, "psd is out of memory");
}

void pushes_unstage(struct barrier *barrier, struct peer *peer)
{
    if (peer->staging)
        barrier_unstage(barrier, peer->staging);
    peer->staging = NULL;
}

/* The lead learns each slot's loss and verdict from its own shard's acknowledgements. */
static void acknowledge(struct intake intake, int64_t step, const struct receipt *receipt)
{
    struct message ack = {.type = MSG_ACK,
                          .step = step,
                          .slot = receipt->slot,
                          .verdict = receipt->verdict,
                          .task = receipt->task,
                          .loss = receipt->loss,
                          .base = receipt->base};
    intake.verdicts[receipt->verdict] += step != STEP_INIT;
    if (receipt->sender)
        receipt->sender->unanswered_pushes--;
    peer_send(receipt->sender, &ack);
    if (intake.lead->twin && step != STEP_INIT)
        peer_send(intake.lead, &ack);
}

enum status pushes_take(struct intake intake, struct peer *peer, const struct message *push,
                        struct error *err)
{
    /* A staged push was checked when its header came. Whether it is stale is decided only now: its
     * sender may have slept through several steps in the middle of it. */
    struct barrier *barrier = intake.barrier;
    if (!peer->staging && check(barrier, peer, push, err) != STATUS_OK)
        return err->status;
    bool ends = push->offset == barrier->values.range.first;
    if (ends &&
        ++peer->unanswered_pushes > 4 * (int64_t)barrier->depth * barrier->plan->train_slots + 64)
        return error_set(err, STATUS_INVALID, "too many pushes of the same slots");
    if (push->step >= barrier->values.version) {
        peer->staging = NULL;
        return barrier_add(barrier, push, peer, peer->task, err);
    }
    pushes_unstage(barrier, peer);
    if (ends)
        acknowledge(intake, push->step,
                    &(struct receipt){peer, peer->task, (int)push->slot, .verdict = VERDICT_STALE});
    return STATUS_OK;
}

static enum status measure(struct intake intake, struct node *node, struct error *err)
{
    const struct tally *tally = barrier_current(intake.barrier);
    if (barrier_measure(intake.barrier, &node->host.parallel, err) != STATUS_OK)
        return err->status;
    if (tally->measured == intake.barrier->values.range.chunks)
        peer_send(intake.lead, &(struct message){.type = MSG_SQUARES,
                                                 .step = tally->step,
                                                 .payload = &tally->squares,
                                                 .size = sizeof tally->squares});
    return STATUS_OK;
}

enum status pushes_apply(struct intake intake, struct node *node, struct error *err)
{
    struct barrier *barrier = intake.barrier;
    while (barrier_has_work(barrier)) {
        if (barrier_current(barrier)->awaits_scale)
            return measure(intake, node, err);
        if (barrier->values.written == 0)
            peers_spill(node, barrier->values.version);
        if (barrier_apply(barrier, &node->host.parallel, err) != STATUS_OK)
            return err->status;
        const struct tally *closed = barrier_close(barrier);
        if (!closed)
            break;
        node_note_progress(node);
        for (size_t i = 0; i < closed->receipt_count; i++)
            acknowledge(intake, closed->step, &closed->receipts[i]);
        peer_send(intake.lead, &(struct message){.type = MSG_CLOSED, .step = closed->step});
    }
    return STATUS_OK;
}

void pushes_list_lacking(struct barrier *barrier, struct peer *lead, int64_t step)
{
    if (!barrier || barrier->values.version != step)
        return;
    const struct tally *tally = barrier_current(barrier);
    for (int slot = 0; slot < tally->slot_count; slot++)
        if (tally->slices[slot].rows > 0 &&
            tally->slots[slot].arrived < barrier->values.range.chunks)
            peer_send(lead, &(struct message){.type = MSG_LACKS, .step = step, .slot = slot});
}
