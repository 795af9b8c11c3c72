#include "daemon/core/shard/barrier.h"

#include <inttypes.h>
#include <math.h>
#include <stdatomic.h>
#include <string.h>

#include "common/job/bf16.h"
#include "daemon/core/shard/divergence.h"

#define CHUNK_IN_USE (-1)
#define WITHIN_SUM (-1) /* The `slots` of a place that an earlier one covers. */

static const char no_elements[1]; /* The piece of an empty chunk. */

static bool tally_init(struct tally *tally, int slots, int64_t chunks)
{
    size_t pieces = (size_t)slots * (size_t)chunks + 1;
    tally->slices = ALLOC(struct slice, slots);
    tally->slots = ALLOC(struct tally_slot, slots);
    tally->arrived = calloc((size_t)chunks + 1, sizeof *tally->arrived);
    tally->ready = calloc((size_t)chunks + 1, sizeof *tally->ready);
    tally->pieces = calloc(pieces, sizeof *tally->pieces);
    tally->origins = calloc(pieces, sizeof *tally->origins);
    return tally->arrived && tally->ready && tally->pieces && tally->origins;
}

struct barrier *barrier_new(const struct config *config, const struct model *model,
                            struct tables *tables, struct range range,
                            const struct region_allocator *shareable,
                            const struct region_allocator *unshared)
{
    struct barrier *barrier = ALLOC(struct barrier, 1);
    barrier->config = config;
    barrier->tables = tables;
    const struct plan *plan = barrier->plan = &model->plan;
    barrier->declaration = model->declaration;
    barrier->depth = config->sync.max_staleness + 1;
    barrier->tallies = ALLOC(struct tally, barrier->depth);
    barrier->weights = ALLOC(float, plan->train_slots);
    barrier->factors = (struct step_factors){1, 1};
    segments_init(&barrier->segments, &config->optimizer, model->declaration);
    bool allocated = values_init(&barrier->values, config, range, shareable, unshared);
    for (int i = 0; allocated && i < barrier->depth; i++)
        allocated = tally_init(&barrier->tallies[i], plan->train_slots, range.chunks);
    if (allocated)
        return barrier;
    barrier_free(barrier);
    return NULL;
}

bool barrier_restore(struct barrier *barrier, const struct snapshot *snapshot, bool with_state,
                     int64_t since)
{
    barrier->optimizer_since = with_state ? since : snapshot->id.step;
    return values_restore(&barrier->values, snapshot, with_state);
}

void *barrier_stage(struct barrier *barrier)
{
    void *buffer = barrier->spare;
    if (!buffer) {
        const struct range *range = &barrier->values.range;
        size_t size = (size_t)MIN_OF(range->chunk, range->count) * sizeof(float);
        return aligned_alloc(64, (size + 64) / 64 * 64);
    }
    memcpy(&barrier->spare, buffer, sizeof barrier->spare);
    return buffer;
}

void barrier_unstage(struct barrier *barrier, void *buffer)
{
    memcpy(buffer, &barrier->spare, sizeof barrier->spare);
    barrier->spare = buffer;
}

static void release_piece(struct barrier *barrier, struct tally *tally, int64_t at)
{
    const void *elements = tally->pieces[at].elements;
    if (elements && elements != no_elements && !tally->origins[at].lender)
        barrier_unstage(barrier, (void *)elements);
    tally->pieces[at] = (struct term){0};
    tally->origins[at].lender = NULL;
}

static void release_chunk(struct barrier *barrier, struct tally *tally, int64_t chunk)
{
    for (int slot = 0; slot < tally->slot_count; slot++)
        release_piece(barrier, tally, chunk * tally->slot_count + slot);
}

static void release_rows(struct tally *tally)
{
    for (int slot = 0; slot < tally->slot_count; slot++) {
        row_pieces_free(tally->slots[slot].rows);
        tally->slots[slot].rows = NULL;
    }
}

void barrier_free(struct barrier *barrier)
{
    if (!barrier)
        return;
    for (struct tally *tally = barrier->tallies; tally < barrier->tallies + barrier->depth;
         tally++) {
        for (int64_t chunk = 0; tally->open && chunk < barrier->values.range.chunks; chunk++)
            release_chunk(barrier, tally, chunk);
        release_rows(tally);
        free(tally->slices);
        free(tally->slots);
        free(tally->arrived);
        free(tally->ready);
        free(tally->pieces);
        free(tally->origins);
        free(tally->receipts);
    }
    while (barrier->spare)
        free(barrier_stage(barrier));
    values_fini(&barrier->values);
    tables_free(barrier->tables);
    segments_fini(&barrier->segments);
    free(barrier->tallies);
    free(barrier->weights);
    free(barrier);
}

static struct tally *tally_at(const struct barrier *barrier, int64_t step)
{
    return &barrier->tallies[(step - STEP_INIT) % barrier->depth];
}

static struct tally *open_tally(struct barrier *barrier, int64_t step)
{
    struct tally *tally = tally_at(barrier, step);
    if (tally->open)
        return tally;
    tally->open = true;
    tally->step = step;
    tally->slot_count = step == STEP_INIT ? 1 : barrier->plan->train_slots;
    if (step == STEP_INIT)
        tally->slices[0] = (struct slice){0, 1};
    else
        plan_slices(barrier->plan, SET_TRAIN, step, tally->slices);

    tally->filled = tally->whole = 0;
    for (int slot = 0; slot < tally->slot_count; slot++)
        tally->filled += tally->slices[slot].rows > 0;
    tally->needed = MAX_OF(1, tally->filled - barrier->config->sync.backup_workers);
    bool all_needed = tally->needed == tally->filled;
    for (int slot = 0; slot < tally->slot_count; slot++)
        tally->slots[slot] =
            (struct tally_slot){.used = all_needed && tally->slices[slot].rows > 0};
    memset(tally->arrived, 0, (size_t)barrier->values.range.chunks * sizeof *tally->arrived);
    tally->ready_count = 0;
    tally->receipt_count = 0;
    tally->measured = 0;
    tally->awaits_scale = barrier->config->optimizer.clip_norm > 0 && step != STEP_INIT;
    if (tally->awaits_scale)
        tally->squares = (struct squares){0};
    return tally;
}

const struct tally *barrier_current(struct barrier *barrier)
{
    return open_tally(barrier, barrier->values.version);
}

static int64_t steps_ahead(const struct barrier *barrier)
{
    return barrier->values.version == STEP_INIT ? 0 : barrier->depth - 1;
}

enum status barrier_check_slot(const struct barrier *barrier, const struct message *push,
                               struct error *err)
{
    if (push->step < STEP_INIT || push->step > barrier->values.version + steps_ahead(barrier) ||
        push->step >= barrier->plan->steps)
        return error_set(err, STATUS_INVALID,
                         "a push for step %" PRId64 ", which has not been handed out", push->step);
    if (push->slot < 0 || push->slot >= (push->step == STEP_INIT ? 1 : barrier->plan->train_slots))
        return error_set(err, STATUS_INVALID, "a push for slot %" PRId64 ", which does not exist",
                         push->slot);
    return STATUS_OK;
}

/* The bytes in an element of a push. The first values, and sums, always travel as float32. */
static int64_t width_of(const struct barrier *barrier, const struct message *push)
{
    bool is_bf16 = barrier->config->cluster.bf16 && push->step != STEP_INIT && push->slots <= 1;
    return is_bf16 ? sizeof(uint16_t) : sizeof(float);
}

static bool is_node(const struct plan *plan, const struct message *push)
{
    if (!plan->takes_sums || push->step == STEP_INIT || push->slots > plan->train_slots)
        return false;
    return tree_largest(plan_filled(plan, push->step), (int)push->slot, (int)push->slots) ==
           push->slots;
}

enum status barrier_check(const struct barrier *barrier, const struct message *push,
                          struct error *err)
{
    const struct range *range = &barrier->values.range;
    if (barrier_check_slot(barrier, push, err) != STATUS_OK)
        return err->status;
    if (push->slots < 0 || (push->slots > 1 && !is_node(barrier->plan, push)))
        return error_set(err, STATUS_INVALID,
                         "a push adds up %" PRId64 " slots from slot %" PRId64
                         ", which is not one of this step's sums",
                         push->slots, push->slot);
    if (push->step >= MAX_OF(barrier->values.version, 0) &&
        (push->base < push->step - steps_ahead(barrier) || push->base > push->step))
        return error_set(err, STATUS_INVALID,
                         "a push for step %" PRId64
                         " was computed from the values of step %" PRId64,
                         push->step, push->base);

    int64_t width = width_of(barrier, push), count = push->size / width;
    bool inside = push->offset >= range->first && push->offset < range->first + range->count;
    int64_t start = inside ? push->offset - range->first : 0, left = range->count - start;
    bool whole_chunks = inside && start % range->chunk == 0 && push->size % width == 0 &&
                        count > 0 && (count == left || (count < left && count % range->chunk == 0));
    bool empty_chunk = range->chunks > range->count && push->offset == range->first &&
                       push->size == 0 && !push->borrowed;
    if (!(whole_chunks || empty_chunk) || (count > range->chunk && !push->borrowed))
        return error_set(err, STATUS_INVALID,
                         "a push of %" PRId64 " bytes at element %" PRId64
                         " is not one of this shard's chunks",
                         push->size, push->offset);
    return STATUS_OK;
}

/* With backup workers the slots to use are known only once enough have arrived whole. */
static void note_arrival(struct tally *tally, int slot, int64_t chunk, int64_t chunks)
{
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
    for (int slot = (int)push->slot; slot < push->slot + barrier_slots_in(push); slot++) {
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
static bool keep(struct barrier *barrier, struct tally *tally, int64_t chunk, struct term piece,
                 struct origin origin)
{
    int64_t row = chunk * tally->slot_count;
    int end = origin.slot + piece.slots, before = tally->arrived[chunk];
    for (int slot = origin.slot; slot < end && before != CHUNK_IN_USE; slot++)
        if (tally->pieces[row + slot].slots == 0)
            note_arrival(tally, slot, chunk, barrier->values.range.chunks);
    if (tally->arrived[chunk] == before)
        return false;
    for (int slot = origin.slot; slot < end; slot++) {
        release_piece(barrier, tally, row + slot);
        tally->pieces[row + slot].slots = WITHIN_SUM;
    }
    tally->pieces[row + origin.slot] = piece;
    tally->origins[row + origin.slot] = origin;
    return true;
}

enum status barrier_add(struct barrier *barrier, const struct message *push, struct row_piece *rows,
                        struct peer *sender, int task, struct error *err)
{
    const struct range *range = &barrier->values.range;
    struct tally *tally = open_tally(barrier, push->step);
    struct origin origin = {push->borrowed ? sender : NULL, task, (int)push->slot};
    bool empty = tally->slices[origin.slot].rows == 0, kept = false;
    int64_t chunk = (push->offset - range->first) / range->chunk, width = width_of(barrier, push);
    struct term piece = {.slots = barrier_slots_in(push), .is_bf16 = width != sizeof(float)};
    if (empty || chunk > 0)
        row_pieces_free(rows);
    else
        end_push(tally, push, rows, sender, task);
    for (int64_t done = 0; !empty && done < MAX_OF(push->size, 1); done += range->chunk * width) {
        piece.elements = push->size ? (const char *)push->payload + done : no_elements;
        kept |= keep(barrier, tally, chunk++, piece, origin);
    }
    if (!kept && !push->borrowed && push->size > 0)
        barrier_unstage(barrier, (void *)push->payload);
    if (empty)
        return error_set(err, STATUS_INVALID, "a push for slot %d, which has no rows", origin.slot);
    return STATUS_OK;
}

static bool copy_loans(struct barrier *barrier, struct tally *tally, const struct peer *sender)
{
    const struct range *range = &barrier->values.range;
    for (int64_t at = 0; at < range->chunks * tally->slot_count; at++) {
        if (tally->origins[at].lender != sender)
            continue;
        void *copy = barrier_stage(barrier);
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

bool barrier_forget(struct barrier *barrier, const struct peer *sender)
{
    bool copied = true;
    for (struct tally *tally = barrier->tallies; tally < barrier->tallies + barrier->depth;
         tally++) {
        if (!tally->open)
            continue;
        for (size_t i = 0; i < tally->receipt_count; i++)
            if (tally->receipts[i].sender == sender)
                tally->receipts[i].sender = NULL;
        for (int slot = 0; slot < tally->slot_count; slot++)
            copied = copied && row_pieces_reclaim(tally->slots[slot].rows, sender);
        copied = copied && copy_loans(barrier, tally, sender);
    }
    return copied;
}

bool barrier_has_work(const struct barrier *barrier)
{
    const struct tally *tally = tally_at(barrier, barrier->values.version);
    return tally->open &&
           tally->ready_count > (tally->awaits_scale ? tally->measured : barrier->values.written);
}

struct update {
    struct barrier *barrier;
    struct tally *tally;
    atomic_bool finite;
};

static bool install_first_values(const struct optimizer_span *span)
{
    memcpy(span->next_values, span->terms->elements, span->count * sizeof(float));
    if (span->next_bf16)
        bf16_encode(span->next_bf16, span->next_values, span->count);
    bool finite = true;
    for (size_t i = 0; i < span->count; i++)
        finite &= isfinite(span->next_values[i]);
    return finite;
}

/* Closes a chunk to further pieces, and moves those that count to the front of its row, in order
 * and with their weights. Where there can be sums, all stand there already. */
static void take_into_use(struct tally *tally, int64_t chunk, const float *weights)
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

static struct optimizer_span span_of(const struct barrier *barrier, struct tally *tally,
                                     int64_t chunk)
{
    const struct values *values = &barrier->values;
    int64_t start = chunk * values->range.chunk, next = (tally->step + 1) & 1;
    struct optimizer_span span = {
        .count = (size_t)range_chunk_size(&values->range, chunk),
        .values = (const float *)values->full[!next]->base + start,
        .next_values = (float *)values->full[next]->base + start,
        .next_bf16 = values->half[next] ? (uint16_t *)values->half[next]->base + start : NULL,
        .terms = &tally->pieces[chunk * tally->slot_count],
        .slots = tally->needed,
    };
    for (size_t i = 0; i < values->state_count; i++)
        span.state[i] = (float *)values->state[i]->base + start;
    return span;
}

static void update_chunk(void *argument, size_t index)
{
    struct update *update = argument;
    const struct barrier *barrier = update->barrier;
    const struct range *range = &barrier->values.range;
    struct tally *tally = update->tally;
    int64_t chunk = tally->ready[barrier->values.written + (int64_t)index];
    struct optimizer_span span = span_of(barrier, tally, chunk);
    values_preserve(&barrier->values, chunk);
    if (span.count > 0 &&
        !(tally->step == STEP_INIT
              ? install_first_values(&span)
              : segments_apply(&barrier->segments, span, range->first + chunk * range->chunk)))
        atomic_store(&update->finite, false);
}

static void measure_chunk(void *argument, size_t index)
{
    struct update *update = argument;
    const struct barrier *barrier = update->barrier;
    const struct range *range = &barrier->values.range;
    struct tally *tally = update->tally;
    int64_t chunk = tally->ready[tally->measured + (int64_t)index];
    int64_t trained = barrier->plan->trained - (range->first + chunk * range->chunk);
    struct optimizer_span span = span_of(barrier, tally, chunk);
    struct squares squares = {0};
    span.count = MIN_OF(span.count, (size_t)MAX_OF(trained, 0));
    optimizer_measure(&span, &squares);
    squares_merge(&tally->squares, &squares);
}

static void weigh_slots(const struct tally *tally, float *weights)
{
    int64_t rows = 0;
    for (int slot = 0; slot < tally->slot_count; slot++)
        rows += tally->slots[slot].used ? tally->slices[slot].rows : 0;
    for (int slot = 0; slot < tally->slot_count; slot++)
        if (tally->slots[slot].used)
            *weights++ = tree_weight(tally->slices[slot].rows, rows);
}

/* Does `work` on a turn's worth of the ready chunks after the first `done`. Returns how many are
 * done then. */
static int64_t work_on_ready(struct update *update, const struct parallel *parallel,
                             void (*work)(void *, size_t), int64_t done)
{
    const struct range *range = &update->barrier->values.range;
    struct tally *tally = update->tally;
    if (done == 0)
        weigh_slots(tally, update->barrier->weights);
    int64_t end = MIN_OF(tally->ready_count, done + range->turn);
    for (int64_t i = done; i < end; i++)
        take_into_use(tally, tally->ready[i], update->barrier->weights);
    size_t count = (size_t)(end - done);
    parallel->run(parallel->context, work, update, count,
                  count * (size_t)MIN_OF(range->chunk, range->count));
    return end;
}

/* Whether it is the tables' turn, now that `done` chunks are. If so they have the step's rows. */
static bool hand_rows_over(struct barrier *barrier, const struct tally *tally, int64_t done)
{
    if (!barrier->tables || tally->step == STEP_INIT || done < barrier->values.range.chunks)
        return false;
    const float *weight = barrier->weights;
    for (int slot = 0; !barrier->tables->is_summed && slot < tally->slot_count; slot++)
        if (tally->slots[slot].used)
            tables_add(barrier->tables, tally->slots[slot].rows, *weight++);
    return true;
}

enum status barrier_measure(struct barrier *barrier, const struct parallel *parallel,
                            struct error *err)
{
    struct tally *tally = tally_at(barrier, barrier->values.version);
    tally->measured = work_on_ready(&(struct update){.barrier = barrier, .tally = tally}, parallel,
                                    measure_chunk, tally->measured);
    if (!squares_are_finite(&tally->squares))
        return divergence_explain(barrier, tally, err);
    return hand_rows_over(barrier, tally, tally->measured)
               ? tables_measure(barrier->tables, parallel, &tally->squares, err)
               : STATUS_OK;
}

bool barrier_set_scale(struct barrier *barrier, int64_t step, double scale)
{
    struct tally *tally = tally_at(barrier, barrier->values.version);
    if (!tally->open || tally->step != step || !tally->awaits_scale ||
        tally->measured < barrier->values.range.chunks)
        return false;
    tally->awaits_scale = false;
    barrier->factors.gradient = scale;
    return true;
}

void barrier_set_rate_factor(struct barrier *barrier, double factor)
{
    barrier->factors.rate = factor;
}

enum status barrier_apply(struct barrier *barrier, const struct parallel *parallel,
                          struct error *err)
{
    struct values *values = &barrier->values;
    int64_t step = values->version;
    struct tally *tally = tally_at(barrier, step);
    struct update update = {.barrier = barrier, .tally = tally, .finite = true};
    if (step != STEP_INIT && values->written == 0)
        segments_prepare(&barrier->segments, barrier->plan, step,
                         step - barrier->optimizer_since + 1, barrier->factors);
    values->oldest = MAX_OF(step, 0);
    int64_t end = work_on_ready(&update, parallel, update_chunk, values->written);
    if (!atomic_load(&update.finite))
        return divergence_explain(barrier, tally, err);
    if (hand_rows_over(barrier, tally, end) &&
        tables_apply(barrier->tables, parallel, barrier->factors.rate, barrier->factors.gradient,
                     err) != STATUS_OK)
        return err->status;

    for (; values->written < end; values->written++) {
        int64_t chunk = tally->ready[values->written];
        release_chunk(barrier, tally, chunk);
        values->order[(step + 1) & 1][values->written] = chunk;
    }
    return STATUS_OK;
}

const struct tally *barrier_close(struct barrier *barrier)
{
    struct values *values = &barrier->values;
    struct tally *tally = tally_at(barrier, values->version);
    if (!tally->open || values->written < values->range.chunks)
        return NULL;
    for (size_t i = 0; i < tally->receipt_count; i++)
        if (!tally->slots[tally->receipts[i].slot].used)
            tally->receipts[i].verdict = VERDICT_STALE;
    release_rows(tally);
    tally->open = false;
    values->written = 0;
    values->version++;
    return tally;
}
