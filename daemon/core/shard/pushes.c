#include "daemon/core/shard/pushes.h"

#include <string.h>

/* The row gradients of the slots that a worker is pushing, in their order. */
struct staged_rows {
    int64_t step, slot; /* The latest. */
    struct row_piece *first, **end;
    size_t bytes; /* Of that slot. */
};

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

static void unstage(struct barrier *barrier, struct peer *peer)
{
    if (peer->staging)
        barrier_unstage(barrier, peer->staging);
    peer->staging = NULL;
}

static struct row_piece *take_staged_rows(struct peer *peer)
{
    struct row_piece *first = peer->rows ? peer->rows->first : NULL;
    free(peer->rows);
    peer->rows = NULL;
    return first;
}

void pushes_forget(struct barrier *barrier, struct peer *peer)
{
    unstage(barrier, peer);
    row_pieces_free(take_staged_rows(peer));
}

static enum status check_staged_rows(const struct peer *peer, const struct message *next,
                                     struct error *err)
{
    const struct staged_rows *rows = peer->rows;
    if (!rows)
        return STATUS_OK;
    bool follows = next->type == MSG_ROWS ? next->slot >= rows->slot
                                          : next->slot <= rows->first->slot &&
                                                rows->slot < next->slot + push_slots(next);
    if (rows->step != next->step || !follows)
        return error_set(err, STATUS_INVALID,
                         "a slot's rows were not followed by the end of its push");
    return STATUS_OK;
}

void pushes_send_census(const struct tables *tables, struct peer *lead)
{
    struct table_census census[TABLES_MAX];
    if (!tables)
        return;
    tables_take_census(tables, census);
    peer_send(lead, &(struct message){.type = MSG_CENSUS,
                                      .payload = census,
                                      .size = (int64_t)(tables->count * sizeof *census)});
}

/* Every copy of the first rows is the same, so any mixture of them will do. */
static enum status install(struct intake intake, const struct row_piece *piece, struct error *err)
{
    struct barrier *barrier = intake.barrier;
    if (barrier->values.version != STEP_INIT)
        return STATUS_OK;
    enum status status = tables_install(barrier->tables, piece, err);
    pushes_send_census(barrier->tables, intake.lead);
    return status;
}

enum status pushes_take_rows(struct intake intake, struct peer *peer, const struct message *rows,
                             struct error *err)
{
    struct barrier *barrier = intake.barrier;
    size_t count;
    if (!peer->welcomed)
        return error_set(err, STATUS_INVALID, "rows before welcome");
    if (tables_check(barrier->tables, rows, true, &count, err) != STATUS_OK ||
        barrier_check_slot(barrier, rows, err) != STATUS_OK ||
        check_staged_rows(peer, rows, err) != STATUS_OK)
        return err->status;
    size_t bytes =
        (size_t)rows->size + (peer->rows && peer->rows->slot == rows->slot ? peer->rows->bytes : 0);
    if (bytes > TABLE_SLOT_BYTES_MAX)
        return error_set(err, STATUS_INVALID, "a slot's rows pass the limit of %zu MiB",
                         TABLE_SLOT_BYTES_MAX >> 20);
    struct row_piece *piece = ALLOC(struct row_piece, 1);
    *piece = (struct row_piece){.table = (size_t)rows->table,
                                .count = count,
                                .size = (size_t)rows->size,
                                .task = peer->task,
                                .slot = (int)rows->slot,
                                .keys = rows->payload,
                                .lender = peer};
    bool may_stay = rows->borrowed && (uintptr_t)rows->payload % sizeof *piece->keys == 0;
    enum status status = may_stay || row_pieces_reclaim(piece, peer)
                             ? tables_check_keys(peer->node, piece->keys, count, err)
                             : tables_out_of_memory(barrier->tables, err);
    if (status != STATUS_OK || rows->step == STEP_INIT) {
        status = status == STATUS_OK ? install(intake, piece, err) : status;
        row_pieces_free(piece);
        return status;
    }
    if (!peer->rows) {
        peer->rows = ALLOC(struct staged_rows, 1);
        *peer->rows = (struct staged_rows){rows->step, .end = &peer->rows->first};
    }
    *peer->rows->end = piece;
    peer->rows->end = &piece->next;
    peer->rows->slot = rows->slot;
    peer->rows->bytes = bytes;
    return STATUS_OK;
}

/* The lead learns each slot's verdict from its own shard's acknowledgements. */
static void acknowledge(struct intake intake, int64_t step, const struct receipt *receipt)
{
    struct message ack = {.type = MSG_ACK,
                          .step = step,
                          .slot = receipt->slot,
                          .verdict = receipt->verdict,
                          .task = receipt->task,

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
    int ended = ends ? push_slots(push) : 0;
    if ((peer->unanswered_pushes += ended) >
        4 * (int64_t)barrier->depth * barrier->plan->train_slots + 64)
        return error_set(err, STATUS_INVALID, "too many pushes of the same slots");
    if (ends && check_staged_rows(peer, push, err) != STATUS_OK)
        return err->status;
    struct row_piece *rows = ends ? take_staged_rows(peer) : NULL;
    if (push->step >= barrier->values.version) {
        peer->staging = NULL;
        return barrier_add(barrier, push, rows, peer, peer->task, err);
    }
    unstage(barrier, peer);
    row_pieces_free(rows);
    for (int slot = (int)push->slot; slot < push->slot + ended; slot++)
        acknowledge(intake, push->step,
                    &(struct receipt){peer, peer->task, slot, .verdict = VERDICT_STALE});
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
    if (barrier_current(barrier)->awaits_scale)
        return measure(intake, node, err);
    if (barrier->values.written == 0)
        peers_spill(node, barrier->values.version);
    if (barrier_apply(barrier, &node->host.parallel, err) != STATUS_OK)
        return err->status;
    const struct tally *closed = barrier_close(barrier);
    if (!closed)
        return STATUS_OK;
    node_note_progress(node);
    for (size_t i = 0; i < closed->receipt_count; i++)
        acknowledge(intake, closed->step, &closed->receipts[i]);
    pushes_send_census(barrier->tables, intake.lead);
    peer_send(intake.lead, &(struct message){.type = MSG_CLOSED, .step = closed->step});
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
