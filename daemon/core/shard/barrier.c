#include "daemon/core/shard/barrier.h"

#include <inttypes.h>
#include <math.h>
#include <stdatomic.h>
#include <string.h>

#include "common/job/bf16.h"
#include "daemon/core/shard/divergence.h"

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
    barrier->spares.size = (size_t)MIN_OF(range.chunk, range.count) * sizeof(float);
    barrier->factors = (struct step_factors){1, 1};
    segments_init(&barrier->segments, &config->optimizer, model->declaration);
    bool allocated = values_init(&barrier->values, config, range, shareable, unshared);
    for (int i = 0; allocated && i < barrier->depth; i++)
        allocated = tally_init(&barrier->tallies[i], plan->train_slots, &barrier->values.range,
                               &barrier->spares);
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
    return spares_take(&barrier->spares);
}

void barrier_unstage(struct barrier *barrier, void *buffer)
{
    spares_return(&barrier->spares, buffer);
}

void barrier_free(struct barrier *barrier)
{
    if (!barrier)
        return;
    for (int i = 0; i < barrier->depth; i++)
        tally_fini(&barrier->tallies[i]);
    spares_fini(&barrier->spares);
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
    if (!tally->open)
        tally_open(tally, barrier->config, barrier->plan, step);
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

enum status barrier_add(struct barrier *barrier, const struct message *push, struct row_piece *rows,
                        struct peer *sender, int task, struct error *err)
{
    return tally_add(open_tally(barrier, push->step), push, width_of(barrier, push), rows, sender,
                     task, err);
}

bool barrier_forget(struct barrier *barrier, const struct peer *sender)
{
    bool copied = true;
    for (int i = 0; i < barrier->depth; i++)
        copied &= !barrier->tallies[i].open || tally_forget(&barrier->tallies[i], sender);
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
        tally_use_chunk(tally, tally->ready[i], update->barrier->weights);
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
        tally_release_chunk(tally, chunk);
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
    tally_close(tally);
    values->written = 0;
    values->version++;
    return tally;
}
