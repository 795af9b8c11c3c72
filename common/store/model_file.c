#include "common/store/model_file.h"

#include <stdlib.h>
#include <string.h>

#include "common/job/digest.h"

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

/* The tensors and the metadata of a model's file. The metadata is a deep copy, as the event loop
 * may be using the declaration meanwhile. */
struct contents {
    struct tensor *tensors;
    json_t *metadata;
};

static bool contents_init(struct contents *contents, const struct declaration *declaration,
                          const float *values)
{
    contents->metadata =
        declaration->metadata ? json_deep_copy(declaration->metadata) : json_object();
    contents->tensors = calloc(declaration->name_count, sizeof *contents->tensors);
    for (size_t i = 0; contents->tensors && i < declaration->name_count; i++)
        contents->tensors[i] = as_tensor(&declaration->variables[i], values);
    return contents->tensors && json_object_set_new(contents->metadata, METADATA_FORMAT_KEY,
                                                    json_string(MODEL_FORMAT)) == 0;
}

static void contents_fini(struct contents *contents)
{
    free(contents->tensors);
    json_decref(contents->metadata);
}

enum status model_file_write(const char *path, const struct declaration *declaration,
                             const float *values, struct error *err)
{
    struct contents contents;
    enum status status = contents_init(&contents, declaration, values)
                             ? safetensors_write(path, contents.tensors, declaration->name_count,
                                                 contents.metadata, err)
                             : error_no_memory(err);
    contents_fini(&contents);
    return status;
}

/* Whether what follows the variables in `data` is a copy of one for each alias, and no more. */
static bool aliases_match(const struct declaration *declaration, const unsigned char *data,
                          size_t size)
{
    size_t at = (size_t)declaration_size(declaration) * sizeof(float);
    for (size_t i = declaration->variable_count; i < declaration->name_count; i++) {
        const struct variable *alias = &declaration->variables[i];
        size_t length = (size_t)alias->count * sizeof(float);
        if (at + length > size ||
            memcmp(data + at, data + (size_t)alias->first * sizeof(float), length) != 0)
            return false;
        at += length;
    }
    return at == size;
}

bool model_file_matches(const char *path, const struct declaration *declaration, const char *digest)
{
    struct safetensors *file = NULL;
    struct contents contents = {0};
    struct iovec header = {0};
    struct error ignored;
    size_t size = (size_t)declaration_size(declaration) * sizeof(float);
    char found[DIGEST_TEXT_SIZE] = "";
    if (safetensors_open(path, &file, &ignored) == STATUS_OK && file->size >= size &&
        contents_init(&contents, declaration, (const float *)file->bytes) &&
        safetensors_header(contents.tensors, declaration->name_count, contents.metadata, &header,
                           &ignored) == STATUS_OK &&
        file->size >= header.iov_len && memcmp(file->bytes, header.iov_base, header.iov_len) == 0 &&
        aliases_match(declaration, file->bytes + header.iov_len, file->size - header.iov_len))
        digest_text(file->bytes + header.iov_len, size, found);
    free(header.iov_base);
    contents_fini(&contents);
    safetensors_free(file);
    return found[0] && strcmp(found, digest) == 0;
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
