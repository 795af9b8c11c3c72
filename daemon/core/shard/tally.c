#include "daemon/core/shard/tally.h"

#include <string.h>

#define CHUNK_IN_USE (-1)
#define WITHIN_SUM (-1) /* The `slots` of a place that an earlier one covers. */

static const char no_elements[1]; /* The piece of an empty chunk. */

void *spares_take(struct spares *spares)
{
    void *buffer = spares->top;
    if (!buffer)
        return aligned_alloc(64, (spares->size + 64) / 64 * 64);
    memcpy(&spares->top, buffer, sizeof spares->top);
    return buffer;
}

void spares_return(struct spares *spares, void *buffer)
{
    memcpy(buffer, &spares->top, sizeof spares->top);
    spares->top = buffer;
}

void spares_fini(struct spares *spares)
{
    while (spares->top)
        free(spares_take(spares));
}

bool tally_init(struct tally *tally, int slots, const struct range *range, struct spares *spares)
{
    int64_t chunks = range->chunks;
    tally->range = range;
    tally->spares = spares;
    size_t pieces = (size_t)slots * (size_t)chunks + 1;
    tally->slices = ALLOC(struct slice, slots);
    tally->slots = ALLOC(struct tally_slot, slots);
    tally->arrived = calloc((size_t)chunks + 1, sizeof *tally->arrived);
    tally->ready = calloc((size_t)chunks + 1, sizeof *tally->ready);
    tally->pieces = calloc(pieces, sizeof *tally->pieces);
    tally->origins = calloc(pieces, sizeof *tally->origins);
    return tally->arrived && tally->ready && tally->pieces && tally->origins;
}

static void release_piece(struct tally *tally, int64_t at)
{
    const void *elements = tally->pieces[at].elements;
    if (elements && elements != no_elements && !tally->origins[at].lender)
        spares_return(tally->spares, (void *)elements);
    tally->pieces[at] = (struct term){0};
    tally->origins[at].lender = NULL;
}

void tally_release_chunk(struct tally *tally, int64_t chunk)
{
    for (int slot = 0; slot < tally->slot_count; slot++)
        release_piece(tally, chunk * tally->slot_count + slot);
}

static void release_rows(struct tally *tally)
{
    for (int slot = 0; slot < tally->slot_count; slot++) {
        row_pieces_free(tally->slots[slot].rows);
        tally->slots[slot].rows = NULL;
    }
}

void tally_fini(struct tally *tally)
{
    for (int64_t chunk = 0; tally->open && chunk < tally->range->chunks; chunk++)
        tally_release_chunk(tally, chunk);
    release_rows(tally);
    free(tally->slices);
    free(tally->slots);
    free(tally->arrived);
    free(tally->ready);
    free(tally->pieces);
    free(tally->origins);
    free(tally->receipts);
}

void tally_open(struct tally *tally, const struct config *config, const struct plan *plan,
                int64_t step)
{
    tally->open = true;
    tally->step = step;
    tally->slot_count = step == STEP_INIT ? 1 : plan->train_slots;
    if (step == STEP_INIT)
        tally->slices[0] = (struct slice){0, 1};
    else
        plan_slices(plan, SET_TRAIN, step, tally->slices);

    tally->filled = tally->whole = 0;
    for (int slot = 0; slot < tally->slot_count; slot++)
        tally->filled += tally->slices[slot].rows > 0;
    tally->needed = MAX_OF(1, tally->filled - config->sync.backup_workers);
    bool all_needed = tally->needed == tally->filled;
    for (int slot = 0; slot < tally->slot_count; slot++)
        tally->slots[slot] =
            (struct tally_slot){.used = all_needed && tally->slices[slot].rows > 0};
    memset(tally->arrived, 0, (size_t)tally->range->chunks * sizeof *tally->arrived);
    tally->ready_count = 0;
    tally->receipt_count = 0;
    tally->measured = 0;
    tally->awaits_scale = config->optimizer.clip_norm > 0 && step != STEP_INIT;
    if (tally->awaits_scale)
        tally->squares = (struct squares){0};
}

void tally_close(struct tally *tally)
{
    for (size_t i = 0; i < tally->receipt_count; i++)
        if (!tally->slots[tally->receipts[i].slot].used)
            tally->receipts[i].verdict = VERDICT_STALE;
    release_rows(tally);
    tally->open = false;
}

/* With backup workers the slots to use are known only once enough have arrived whole. */
static void note_arrival(struct tally *tally, int slot, int64_t chunk)
{
    int64_t chunks = tally->range->chunks;
    bool all_needed = tally->needed == tally->filled;
    if (++tally->arrived[chunk] == tally->needed && all_needed)
        tally->ready[tally->ready_count++] = chunk;
    if (++tally->slots[slot].arrived < chunks || tally->whole == tally->needed)
        return;
    tally->slots[slot].used = true;
    if (++tally->whole == tally->needed && !all_needed)
        for (; tally->ready_count < chunks; tally->ready_count++)
            tally->ready[tally->ready_count] = tally->ready_count;
}

/* Gives each slot of a push its receipt, and its rows unless its first chunk is here already. */
static void end_push(struct tally *tally, const struct message *push, struct row_piece *rows,
                     struct peer *sender, int task)
{
    for (int slot = (int)push->slot; slot < push->slot + push_slots(push); slot++) {
        struct row_piece *own = NULL;
        for (struct row_piece **end = &own; rows && rows->slot == slot; end = &(*end)->next) {
            *end = rows;
            rows = rows->next;
            (*end)->next = NULL;
        }
        bool is_new = tally->arrived[0] != CHUNK_IN_USE && tally->pieces[slot].slots == 0;
        if (is_new)
            tally->slots[slot].rows = own;
        else
            row_pieces_free(own);
        RESERVE(tally->receipts, tally->receipt_count, tally->receipt_capacity);
        tally->receipts[tally->receipt_count++] = (struct receipt){
            sender, task, slot, is_new ? VERDICT_APPLIED : VERDICT_DUPLICATE, push->base};
    }
}

/* Returns whether the piece had a slot that the chunk lacked, and so was kept. */
static bool keep(struct tally *tally, int64_t chunk, struct term piece, struct origin origin)
{
    int64_t row = chunk * tally->slot_count;
    int end = origin.slot + piece.slots, before = tally->arrived[chunk];
    for (int slot = origin.slot; slot < end && before != CHUNK_IN_USE; slot++)
        if (tally->pieces[row + slot].slots == 0)
            note_arrival(tally, slot, chunk);
    if (tally->arrived[chunk] == before)
        return false;
    for (int slot = origin.slot; slot < end; slot++) {
        release_piece(tally, row + slot);
        tally->pieces[row + slot].slots = WITHIN_SUM;
    }
    tally->pieces[row + origin.slot] = piece;
    tally->origins[row + origin.slot] = origin;
    return true;
}

enum status tally_add(struct tally *tally, const struct message *push, int64_t width,
                      struct row_piece *rows, struct peer *sender, int task, struct error *err)
{
    const struct range *range = tally->range;
    struct origin origin = {push->borrowed ? sender : NULL, task, (int)push->slot};
    bool empty = tally->slices[origin.slot].rows == 0, kept = false;
    int64_t chunk = (push->offset - range->first) / range->chunk;
    struct term piece = {.slots = push_slots(push), .is_bf16 = width != sizeof(float)};
    if (empty || chunk > 0)
        row_pieces_free(rows);
    else
        end_push(tally, push, rows, sender, task);
    for (int64_t done = 0; !empty && done < MAX_OF(push->size, 1); done += range->chunk * width) {
        piece.elements = push->size ? (const char *)push->payload + done : no_elements;
        kept |= keep(tally, chunk++, piece, origin);
    }
    if (!kept && !push->borrowed && push->size > 0)
        spares_return(tally->spares, (void *)push->payload);
    if (empty)
        return error_set(err, STATUS_INVALID, "a push for slot %d, which has no rows", origin.slot);
    return STATUS_OK;
}

bool tally_forget(struct tally *tally, const struct peer *sender)
{
    const struct range *range = tally->range;
    for (size_t i = 0; i < tally->receipt_count; i++)
        if (tally->receipts[i].sender == sender)
            tally->receipts[i].sender = NULL;
    for (int slot = 0; slot < tally->slot_count; slot++)
        if (!row_pieces_reclaim(tally->slots[slot].rows, sender))
            return false;
    for (int64_t at = 0; at < range->chunks * tally->slot_count; at++) {
        if (tally->origins[at].lender != sender)
            continue;
        void *copy = spares_take(tally->spares);
        if (!copy)
            return false;
        struct term *piece = &tally->pieces[at];
        size_t count = (size_t)range_chunk_size(range, at / tally->slot_count);
        piece->elements = memcpy(copy, piece->elements,
                                 count * (piece->is_bf16 ? sizeof(uint16_t) : sizeof(float)));
        tally->origins[at].lender = NULL;
    }
    return true;
}

void tally_use_chunk(struct tally *tally, int64_t chunk, const float *weights)
{
    if (tally->arrived[chunk] == CHUNK_IN_USE)
        return;
    tally->arrived[chunk] = CHUNK_IN_USE;
    int64_t row = chunk * tally->slot_count, to = row;
    for (int slot = 0; slot < tally->slot_count; slot++) {
        if (!tally->slots[slot].used)
            continue;
        struct term piece = tally->pieces[row + slot];
        piece.weight = piece.slots == 1 ? weights[to - row] : 1;
        struct origin origin = tally->origins[row + slot];
        tally->pieces[row + slot] = tally->pieces[to];
        tally->origins[row + slot] = tally->origins[to];
        tally->pieces[to] = piece;
        tally->origins[to++] = origin;
    }
}
