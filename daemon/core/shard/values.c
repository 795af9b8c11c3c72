#include "daemon/core/shard/values.h"

#include <string.h>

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

static bool save_array(const struct values *values, const struct region *array, const char *name,
                       struct snapshot *snapshot)
{
    float *copy = snapshot_add(snapshot, name);
    if (copy)
        memcpy(copy, array->base, size_bytes(values));
    return copy != NULL;
}

bool values_save(const struct values *values, struct snapshot *snapshot)
{
    bool saved = save_array(values, values->full[values->version & 1], "values", snapshot);
    for (size_t i = 0; saved && i < values->state_count; i++)
        saved = save_array(values, values->state[i], values->state_names[i], snapshot);
    return saved && (!values->best || save_array(values, values->best, "best", snapshot));
}

bool values_stand_at(const struct values *values, int64_t step)
{
    return step >= 0 &&
           (values->range.chunks == 0 || (values->version == step && values->written == 0));
}

bool values_keep_best(struct values *values)
{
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
