#include "common/store/checkpoint_format.h"

#include <inttypes.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

#include "common/config/config.h"
#include "common/job/declaration.h"
#include "common/job/layout.h"

#define FORMAT_KEY "psd.checkpoint"

static bool hash_parts(const struct iovec *parts, size_t count,
                       unsigned char checksum[CHECKPOINT_CHECKSUM_BYTES])
{
    XXH3_state_t *state = XXH3_createState();
    if (!state)
        return false;
    XXH3_128bits_reset(state);
    for (size_t i = 0; i < count; i++)
        XXH3_128bits_update(state, parts[i].iov_base, parts[i].iov_len);
    XXH128_canonical_t canonical;
    XXH128_canonicalFromHash(&canonical, XXH3_128bits_digest(state));
    memcpy(checksum, canonical.digest, CHECKPOINT_CHECKSUM_BYTES);
    XXH3_freeState(state);
    return true;
}

static struct tensor vector(const char *name, const char *dtype, const void *data, size_t count,
                            size_t element_size)
{
    return (struct tensor){.name = name,
                           .dtype = dtype,
                           .rank = 1,
                           .shape = {(int64_t)count},
                           .data = data,
                           .size = count * element_size};
}

static json_t *describe(const struct snapshot *snapshot)
{
    const char *format = snapshot->has_tables    ? CHECKPOINT_FORMAT_TABLES
                         : snapshot->is_extended ? CHECKPOINT_FORMAT_EXTENDED
                                                 : CHECKPOINT_FORMAT;
    return json_pack("{s:s, s:o, s:o, s:o, s:o, s:o}", FORMAT_KEY, format, "generation",
                     json_sprintf("%" PRId64, snapshot->id.generation), "step",
                     json_sprintf("%" PRId64, snapshot->id.step), "shard",
                     json_sprintf("%d", snapshot->shard), "shards",
                     json_sprintf("%d", snapshot->shards), "total",
                     json_sprintf("%" PRId64, snapshot->total));
}

enum status checkpoint_image_init(struct checkpoint_image *image, const struct snapshot *snapshot,
                                  struct error *err)
{
    *image = (struct checkpoint_image){0};
    struct range range = layout_range(snapshot->total, snapshot->shard, snapshot->shards);
    const char *record = snapshot->record ? snapshot->record : "";
    struct tensor tensors[SNAPSHOT_ARRAYS_MAX + 2];
    size_t count = 0;
    for (; count < snapshot->array_count; count++)
        tensors[count] = vector(snapshot->arrays[count].name, "F32", snapshot->arrays[count].data,
                                (size_t)range.count, sizeof(float));
    tensors[count++] = vector("record", "U8", record, strlen(record), 1);
    tensors[count++] = vector("checksum", "U8", image->checksum, sizeof image->checksum, 1);

    json_t *metadata = describe(snapshot);
    if (!metadata)
        return error_no_memory(err);
    enum status status = safetensors_header(tensors, count, metadata, &image->parts[0], err);
    json_decref(metadata);
    if (status != STATUS_OK)
        return status;
    for (size_t i = 0; i < count; i++)
        image->parts[i + 1] = (struct iovec){(void *)tensors[i].data, tensors[i].size};
    image->part_count = count + 1;
    return hash_parts(image->parts, count, image->checksum) ? STATUS_OK : error_no_memory(err);
}

void checkpoint_image_fini(struct checkpoint_image *image)
{
    free(image->parts[0].iov_base);
}

static bool read_number(const struct safetensors *file, const char *key, int64_t low, int64_t high,
                        int64_t *number)
{
    const char *text = safetensors_metadata(file, key);
    if (!text)
        return false;
    char *end;
    *number = strtoll(text, &end, 10);
    return end != text && !*end && *number >= low && *number <= high;
}

static bool read_identity(const struct safetensors *file, bool has_tables,
                          struct checkpoint_view *view)
{
    int64_t shard, shards;
    if (!read_number(file, "generation", 1, INT64_MAX, &view->id.generation) ||
        !read_number(file, "step", 0, INT64_MAX, &view->id.step) ||
        !read_number(file, "total", has_tables ? 0 : 1, PARAMETERS_MAX, &view->total) ||
        !read_number(file, "shards", 1, CONFIG_SHARDS_MAX, &shards) ||
        !read_number(file, "shard", 0, shards - 1, &shard))
        return false;
    view->shard = (int)shard;
    view->shards = (int)shards;
    return true;
}

static bool read_contents(const struct safetensors *file, struct checkpoint_view *view)
{
    if (file->count < 2 || file->count > SNAPSHOT_ARRAYS_MAX + 2)
        return false;
    view->arrays = file->tensors;
    view->array_count = file->count - 2;
    view->record = safetensors_find(file, "record");
    struct range range = layout_range(view->total, view->shard, view->shards);
    for (size_t i = 0; i < view->array_count; i++) {
        const struct tensor *array = &view->arrays[i];
        if (strcmp(array->dtype, "F32") != 0 || array->count != range.count ||
            strlen(array->name) >= sizeof((struct snapshot_array){0}.name))
            return false;
    }
    return view->record == &file->tensors[view->array_count];
}

enum status checkpoint_verify(const struct safetensors *file, struct checkpoint_view *view,
                              struct error *err)
{
    /* The version comes first, as another format may be checksummed in another way. */
    const char *format = safetensors_metadata(file, FORMAT_KEY);
    if (!format)
        return error_set(err, STATUS_FAILED, "it is damaged, or not a checkpoint");
    bool has_tables = strcmp(format, CHECKPOINT_FORMAT_TABLES) == 0;
    if (!has_tables && strcmp(format, CHECKPOINT_FORMAT) != 0 &&
        strcmp(format, CHECKPOINT_FORMAT_EXTENDED) != 0)
        return error_set(
            err, STATUS_FAILED,
            "it is in format %.20s, and this release reads up to format " CHECKPOINT_FORMAT_TABLES
            "; use a newer one",
            format);

    unsigned char checksum[CHECKPOINT_CHECKSUM_BYTES];
    struct iovec body = {(void *)file->bytes, file->size - sizeof checksum}; /* Its header fits. */
    if (!hash_parts(&body, 1, checksum))
        return error_no_memory(err);
    if (memcmp(checksum, file->bytes + body.iov_len, sizeof checksum) != 0)
        return error_set(err, STATUS_FAILED, "it is damaged: the checksum does not match");
    if (!read_identity(file, has_tables, view) || !read_contents(file, view))
        return error_set(err, STATUS_FAILED, "its contents are not those of a checkpoint");
    return STATUS_OK;
}
