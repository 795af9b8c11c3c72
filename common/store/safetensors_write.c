#include "common/store/safetensors.h"

#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

#include "common/store/atomic_file.h"

#define DUMP_FLAGS (JSON_COMPACT | JSON_SORT_KEYS)

static json_t *describe_tensor(const struct tensor *tensor, size_t offset)
{
    json_t *shape = json_array();
    for (int i = 0; i < tensor->rank; i++) {
        if (json_array_append_new(shape, json_integer(tensor->shape[i])) != 0) {
            json_decref(shape);
            return NULL;
        }
    }
    size_t end = offset + tensor->size;
    return json_pack("{s:s, s:o, s:[II]}", "dtype", tensor->dtype, "shape", shape, "data_offsets",
                     (json_int_t)offset, (json_int_t)end);
}

static json_t *describe_file(const struct tensor *tensors, size_t count, const json_t *metadata)
{
    json_t *json = json_object();
    bool ok = !metadata ||
              json_object_set_new(json, SAFETENSORS_METADATA_KEY, json_deep_copy(metadata)) == 0;
    size_t offset = 0;
    for (size_t i = 0; ok && i < count; i++) {
        ok = json_object_set_new(json, tensors[i].name, describe_tensor(&tensors[i], offset)) == 0;
        offset += tensors[i].size;
    }
    if (ok)
        return json;
    json_decref(json);
    return NULL;
}

static enum status frame(const char *text, struct iovec *header, struct error *err)
{
    size_t used = strlen(text);
    uint64_t length = (used + 7) / 8 * 8; /* Spaces align the data for readers that map it. */
    if (length > SAFETENSORS_HEADER_MAX)
        return error_set(err, STATUS_INVALID, "names and metadata take %zu bytes; the limit is %d",
                         used, SAFETENSORS_HEADER_MAX);
    char *bytes = malloc(sizeof length + length);
    if (!bytes)
        return error_no_memory(err);
    memcpy(bytes, &length, sizeof length);
    memset(mempcpy(bytes + sizeof length, text, used), ' ', length - used);
    *header = (struct iovec){bytes, sizeof length + length};
    return STATUS_OK;
}

enum status safetensors_header(const struct tensor *tensors, size_t count, const json_t *metadata,
                               struct iovec *header, struct error *err)
{
    json_t *json = describe_file(tensors, count, metadata);
    char *text = json_dumps(json, DUMP_FLAGS);
    enum status status;
    if (!text)
        status = error_no_memory(err);
    else if (json_object_size(json) != count + (metadata != NULL))
        status = error_set(err, STATUS_INVALID, "two tensors have the same name");
    else
        status = frame(text, header, err);
    free(text);
    json_decref(json);
    return status;
}

enum status safetensors_write(const char *path, const struct tensor *tensors, size_t count,
                              const json_t *metadata, struct error *err)
{
    struct iovec *parts = calloc(count + 1, sizeof *parts);
    if (!parts)
        return error_no_memory(err);
    for (size_t i = 0; i < count; i++)
        parts[i + 1] = (struct iovec){(void *)tensors[i].data, tensors[i].size};
    enum status status = safetensors_header(tensors, count, metadata, &parts[0], err);
    if (status == STATUS_OK)
        status = atomic_file_write(path, parts, count + 1, err);
    free(parts[0].iov_base);
    free(parts);
    return status;
}
