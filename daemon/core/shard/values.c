#include "daemon/core/shard/values.h"

#include <string.h>
#ifdef __x86_64__
#include <xmmintrin.h>
#endif

#include "common/job/bf16.h"
#include "daemon/core/alloc.h"

static size_t size_bytes(const struct values *values)
{
    return (size_t)values->range.count * sizeof(float);
}

static struct region *new_array(const struct values *values, size_t width)
{
    return values->regions->create((size_t)(values->range.count + 1) * width); /* Never empty. */
}

bool values_init(struct values *values, const struct config *config, struct range range,
                 const struct region_allocator *shareable, const struct region_allocator *unshared)
{
    *values = (struct values){
        .regions = shareable, .state_regions = unshared, .range = range, .version = STEP_INIT};
    values->copy.has = ALLOC(enum copied, range.chunks);
    for (int i = 0; i < 2; i++) {
        values->order[i] = ALLOC(int64_t, range.chunks);
        for (int64_t chunk = 0; chunk < range.chunks; chunk++)
            values->order[i][chunk] = chunk;
        if (!(values->full[i] = new_array(values, sizeof(float))))
            return false;
        if (config->cluster.bf16 && !(values->half[i] = new_array(values, sizeof(uint16_t))))
            return false;
    }
    values->state_count = optimizer_state_names(&config->optimizer, values->state_names);
    for (size_t i = 0; i < values->state_count; i++)
        if (!(values->state[i] = unshared->create(size_bytes(values) + sizeof(float))))
            return false;
    for (int64_t i = 0; config->optimizer.initial_accumulator > 0 && i < range.count; i++)
        ((float *)values->state[0]->base)[i] = (float)config->optimizer.initial_accumulator;
    return true;
}

void values_fini(struct values *values)
{
    for (int i = 0; i < 2; i++) {
        values->regions->destroy(values->full[i]);
        values->regions->destroy(values->half[i]);
        free(values->order[i]);
    }
    for (size_t i = 0; i < values->state_count; i++)
        values->state_regions->destroy(values->state[i]);
    values->regions->destroy(values->best);
    free(values->copy.has);
}

static bool set_best(struct values *values, const float *from)
{
    if (!values->best && !(values->best = new_array(values, sizeof(float))))
        return false;
    memcpy(values->best->base, from, size_bytes(values));
    return true;
}

bool values_restore(struct values *values, const struct snapshot *snapshot, bool with_state)
{
    values->version = values->oldest = snapshot->id.step;
    const float *saved = snapshot_find(snapshot, "values");
    memcpy(values->full[values->version & 1]->base, saved, size_bytes(values));
    if (values->half[0])
        bf16_encode(values->half[values->version & 1]->base, saved, (size_t)values->range.count);
    for (size_t i = 0; with_state && i < values->state_count; i++)
        if ((saved = snapshot_find(snapshot, values->state_names[i])))
            memcpy(values->state[i]->base, saved, size_bytes(values));
    saved = snapshot_find(snapshot, "best");
    return !saved || set_best(values, saved);
}

static bool add_to_copy(struct values *values, struct snapshot *snapshot, const char *name,
                        const struct region *array)
{
    values->copy.from[snapshot->array_count] = array->base;
    return snapshot_add(snapshot, name) != NULL;
}

bool values_begin_copy(struct values *values, struct snapshot *snapshot)
{
    bool added = add_to_copy(values, snapshot, "values", values->full[values->version & 1]);
    for (size_t i = 0; added && i < values->state_count; i++)
        added = add_to_copy(values, snapshot, values->state_names[i], values->state[i]);
    added = added && (!values->best || add_to_copy(values, snapshot, "best", values->best));
    values->copy.to = added ? snapshot : NULL;
    values->copy.next = 0;
    memset(values->copy.has, 0, (size_t)values->range.chunks * sizeof *values->copy.has);
    return added;
}

/* Past the caches: fetching what is about to be overwritten would cost as much again. */
static void copy_aligned(float *to, const float *from, size_t count)
{
    size_t done = 0;
#ifdef __x86_64__
    for (; done + 4 <= count; done += 4)
        _mm_stream_ps(to + done, _mm_load_ps(from + done));
    _mm_sfence();
#endif
    memcpy(to + done, from + done, (count - done) * sizeof *to);
}

/* The state's arrays follow the values, which are first. */
static bool is_state(const struct values *values, size_t array)
{
    return array >= 1 && array <= values->state_count;
}

static void copy_chunk(const struct values *values, int64_t chunk, enum copied wanted)
{
    const struct values_copy *copy = &values->copy;
    if (!copy->to || copy->has[chunk] >= wanted)
        return;
    int64_t start = chunk * values->range.chunk;
    size_t count = (size_t)range_chunk_size(&values->range, chunk);
    for (size_t i = 0; i < copy->to->array_count; i++)
        if (is_state(values, i) ? copy->has[chunk] == COPIED_NOTHING : wanted == COPIED_ALL)
            copy_aligned(copy->to->arrays[i].data + start, copy->from[i] + start, count);
    copy->has[chunk] = wanted;
}

/* The first step leaves the copied version as it is, so two steps share the cost. */
void values_preserve(const struct values *values, int64_t chunk)
{
    const struct snapshot *to = values->copy.to;
    copy_chunk(values, chunk, to && values->version == to->id.step ? COPIED_STATE : COPIED_ALL);
}

static void copy_next(void *argument, size_t index)
{
    const struct values *values = argument;
    copy_chunk(values, values->copy.next + (int64_t)index, COPIED_ALL);
}

void values_go_on_copying(struct values *values, const struct parallel *parallel)
{
    struct values_copy *copy = &values->copy;
    const struct range *range = &values->range;
    int64_t count = MIN_OF(range->chunks - copy->next, range->turn);
    parallel->run(parallel->context, copy_next, values, (size_t)count,
                  (size_t)(count * range->chunk));
    while (copy->next < range->chunks && copy->has[copy->next] == COPIED_ALL)
        copy->next++;
    if (copy->next == range->chunks)
        copy->to = NULL;
}

bool values_stand_at(const struct values *values, int64_t step)
{
    return step >= 0 &&
           (values->range.chunks == 0 || (values->version == step && values->written == 0));
}

bool values_keep_best(struct values *values)
{
    for (int64_t chunk = 0; chunk < values->range.chunks; chunk++)
        copy_chunk(values, chunk, COPIED_ALL);
    return set_best(values, values->full[values->version & 1]->base);
}

const struct region *values_view(const struct values *values, int64_t version, enum view view,
                                 int64_t *width)
{
    bool halved = view == VIEW_TRAINING && values->half[0];
    *width = halved ? sizeof(uint16_t) : sizeof(float);
    if (view == VIEW_BEST && values->best)
        return values->best;
    return halved ? values->half[version & 1] : values->full[version & 1];
}
