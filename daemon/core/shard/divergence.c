#include "daemon/core/shard/divergence.h"

#include <inttypes.h>
#include <math.h>

#include "common/base/text.h"
#include "common/job/bf16.h"

static const char *variable_at(const struct barrier *barrier, int64_t element)
{
    const struct variable *variable = barrier->declaration->variables;
    while (barrier->values.range.first + element >= variable->first + variable->count)
        variable++;
    return variable->name;
}

/* The first of a chunk's elements that is not finite, counted from the range's start; or -1. */
static int64_t find_unfinite(const struct range *range, int64_t chunk, const void *elements,
                             bool is_bf16)
{
    for (int64_t i = 0; i < range_chunk_size(range, chunk); i++)
        if (!isfinite(is_bf16 ? bf16_widen(((const uint16_t *)elements)[i])
                              : ((const float *)elements)[i]))
            return chunk * range->chunk + i;
    return -1;
}

/* As find_unfinite, in the chunk's gradients. Blames the sender. */
static int64_t blame_gradient(const struct barrier *barrier, const struct tally *tally,
                              int64_t chunk, struct error *err)
{
    const struct term *row = &tally->pieces[chunk * tally->slot_count];
    for (const struct term *it = row; it < row + tally->needed; it += it->slots) {
        const struct origin *origin = &tally->origins[it - tally->pieces];
        int64_t at = find_unfinite(&barrier->values.range, chunk, it->elements, it->is_bf16);
        if (at < 0)
            continue;
        char slots[48] = "";
        if (it->slots > 1)
            text_append(slots, sizeof slots, "slots %d to %d", origin->slot,
                        origin->slot + it->slots - 1);
        else
            text_append(slots, sizeof slots, "slot %d", origin->slot);
        error_record(err, STATUS_FAILED, "worker %d's gradient of \"%s\" in %s is not finite",
                     origin->task, variable_at(barrier, at), slots);
        return at;
    }
    return -1;
}

enum status divergence_explain(const struct barrier *barrier, const struct tally *tally,
                               struct error *err)
{
    const struct values *values = &barrier->values;
    const struct range *range = &values->range;
    /* Lent memory can have changed, and a norm can overflow. */
    error_record(err, STATUS_FAILED, "%s is not finite",
                 squares_are_finite(&tally->squares) ? "a gradient" : "the gradient's norm");
    for (int64_t i = values->written, at = -1; i < tally->ready_count && at < 0; i++) {
        int64_t chunk = tally->ready[i];
        at = blame_gradient(barrier, tally, chunk, err);
        if (at >= 0 && tally->step == STEP_INIT)
            return error_set(err, STATUS_INVALID, "the first values of \"%s\" are not all finite",
                             variable_at(barrier, at));
        for (size_t k = 0; k <= values->state_count && at < 0; k++) {
            bool is_state = k < values->state_count;
            const float *array =
                (is_state ? values->state[k] : values->full[(tally->step + 1) & 1])->base;
            if ((at = find_unfinite(range, chunk, array + chunk * range->chunk, false)) >= 0)
                error_record(err, STATUS_FAILED, "the %s%s of \"%s\" is not finite",
                             is_state ? "optimizer's " : "",
                             is_state ? values->state_names[k] : "updated value",
                             variable_at(barrier, at));
        }
    }
    error_prefix(err, "training diverged at step %" PRId64, tally->step);
    text_append(err->text, sizeof err->text,
                "; try a lower optimizer.learning_rate%s, or normalised data",
                barrier->tables ? " or optimizer.embeddings.learning_rate" : "");
    return STATUS_FAILED;
}
