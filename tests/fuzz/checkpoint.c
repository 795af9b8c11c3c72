/* Each input is given a right checksum, so that the checks behind it are reached. Whatever passes
 * them must hold all that a reader goes on to copy. */
#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

#include "common/job/layout.h"
#include "common/store/checkpoint_format.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static void check_view(const struct checkpoint_view *view)
{
    struct range range = layout_range(view->total, view->shard, view->shards);
    if (view->array_count > SNAPSHOT_ARRAYS_MAX || !view->record || range.count < 0)
        abort();
    for (size_t i = 0; i < view->array_count; i++)
        if (view->arrays[i].size != (size_t)range.count * sizeof(float))
            abort();
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    XXH128_canonical_t checksum;
    if (size < sizeof checksum)
        return 0;
    size_t body = size - sizeof checksum;
    XXH128_canonicalFromHash(&checksum, XXH3_128bits(data, body));
    char *bytes = malloc(size);
    memcpy(mempcpy(bytes, data, body), &checksum, sizeof checksum);

    struct error err;
    struct safetensors *file = NULL;
    struct checkpoint_view view;
    if (safetensors_parse(bytes, size, &file, &err) == STATUS_OK &&
        checkpoint_verify(file, &view, &err) == STATUS_OK)
        check_view(&view);
    safetensors_free(file);
    free(bytes);
    return 0;
}
