#include "common/store/model_file.h"

#include <stdlib.h>
#include <string.h>

_Static_assert(VARIABLE_RANK_MAX <= SAFETENSORS_RANK_MAX && VARIABLES_MAX < SAFETENSORS_TENSORS_MAX,
               "every model that can be declared can be read back");

static struct tensor as_tensor(const struct variable *variable, const float *values)
{
    struct tensor tensor = {
        .name = variable->name,
        .dtype = "F32",
        .rank = variable->rank,
        .data = values + variable->first,
        .size = (size_t)variable->count * sizeof(float),
    };
    memcpy(tensor.shape, variable->shape, sizeof variable->shape);
    return tensor;
}

enum status model_file_write(const char *path, const struct declaration *declaration,
                             const float *values, struct error *err)
{
    /* A deep copy, as the event loop may be using the declaration meanwhile. */
    json_t *metadata =
        declaration->metadata ? json_deep_copy(declaration->metadata) : json_object();
    struct tensor *tensors = calloc(declaration->variable_count, sizeof *tensors);
    enum status status;
    if (!tensors ||
        json_object_set_new(metadata, METADATA_FORMAT_KEY, json_string(MODEL_FORMAT)) != 0) {
        status = error_no_memory(err);
    } else {
        for (size_t i = 0; i < declaration->variable_count; i++)
            tensors[i] = as_tensor(&declaration->variables[i], values);
        status = safetensors_write(path, tensors, declaration->variable_count, metadata, err);
    }
    free(tensors);
    json_decref(metadata);
    return status;
}

enum status model_file_open(const char *path, struct safetensors **out, struct error *err)
{
    struct safetensors *file = NULL;
    enum status status = safetensors_open(path, &file, err);
    if (status != STATUS_OK)
        return status;
    const char *format = safetensors_metadata(file, METADATA_FORMAT_KEY);
    if (format && strcmp(format, MODEL_FORMAT) != 0) {
        error_record(err, STATUS_INVALID,
                     "%s is a model in format %.20s, and this release reads format " MODEL_FORMAT
                     "; use a newer one",
                     path, format);
        safetensors_free(file);
        return STATUS_INVALID;
    }
    *out = file;
    return STATUS_OK;
}
