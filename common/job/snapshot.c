#include "common/job/snapshot.h"

#include <stdlib.h>
#include <string.h>

#include "common/base/text.h"
#include "common/job/layout.h"

float *snapshot_add(struct snapshot *snapshot, const char *name)
{
    if (snapshot->array_count == SNAPSHOT_ARRAYS_MAX)
        return NULL;
    struct range range = layout_range(snapshot->total, snapshot->shard, snapshot->shards);
    struct snapshot_array *array = &snapshot->arrays[snapshot->array_count];
    /* A range may be empty. */
    size_t blocks = (size_t)range.count / LAYOUT_ALIGN + 1, block = LAYOUT_ALIGN * sizeof(float);
    if (!array->data)
        array->data = aligned_alloc(block, blocks * block);
    if (!array->data)
        return NULL;
    text_copy(array->name, sizeof array->name, name);
    snapshot->array_count++;
    return array->data;
}

float *snapshot_find(const struct snapshot *snapshot, const char *name)
{
    for (size_t i = 0; i < snapshot->array_count; i++)
        if (strcmp(snapshot->arrays[i].name, name) == 0)
            return snapshot->arrays[i].data;
    return NULL;
}

void snapshot_free(struct snapshot *snapshot)
{
    if (!snapshot)
        return;
    for (size_t i = 0; i < SNAPSHOT_ARRAYS_MAX; i++)
        free(snapshot->arrays[i].data);
    free(snapshot->record);
    free(snapshot);
}
