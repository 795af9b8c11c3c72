#include "common/store/frozen_file.h"

#include <string.h>

#include "common/store/safetensors.h"
#include "common/store/state_names.h"

#define FORMAT_KEY "psd.frozen"
#define FORMAT "1"

static const struct state_file name = {.kind = STATE_FROZEN};

enum status frozen_file_write(const char *dir, const struct frozen_values *values,
                              struct error *err)
{
    struct tensor tensor = {.name = "values",
                            .dtype = "F32",
                            .rank = 1,
                            .shape = {values->count},
                            .data = values->data,
                            .size = (size_t)values->count * sizeof(float)};
    char path[PATH_MAX], checksum[DIGEST_TEXT_SIZE];
    if (state_file_path(dir, &name, path, err) != STATUS_OK)
        return err->status;
    digest_text(tensor.data, tensor.size, checksum);
    json_t *metadata =
        json_pack("{ss ss ss}", FORMAT_KEY, FORMAT, "model", values->model, "checksum", checksum);
    enum status status =
        metadata ? safetensors_write(path, &tensor, 1, metadata, err) : error_no_memory(err);
    json_decref(metadata);
    return status;
}

static bool says(const struct safetensors *file, const char *key, const char *expected)
{
    const char *text = safetensors_metadata(file, key);
    return text && strcmp(text, expected) == 0;
}

static enum status copy_out(const struct safetensors *file, const struct frozen_values *values,
                            struct error *err)
{
    const char *format = safetensors_metadata(file, FORMAT_KEY);
    const struct tensor *tensor = safetensors_find(file, "values");
    char checksum[DIGEST_TEXT_SIZE];
    if (format && strcmp(format, FORMAT) != 0)
        return error_set(err, STATUS_FAILED,
                         "it is in format %.20s, and this release reads format " FORMAT
                         "; use a newer one",
                         format);
    if (!format || !tensor || tensor->size != (size_t)values->count * sizeof(float) ||
        !says(file, "model", values->model))
        return error_set(err, STATUS_FAILED, "it is damaged, or of another model");
    digest_text(memcpy(values->data, tensor->data, tensor->size), tensor->size, checksum);
    if (!says(file, "checksum", checksum))
        return error_set(err, STATUS_FAILED, "it is damaged: the checksum does not match");
    return STATUS_OK;
}

enum status frozen_file_read(const char *dir, const struct frozen_values *values, struct error *err)
{
    char path[PATH_MAX];
    struct safetensors *file;
    if (state_file_path(dir, &name, path, err) != STATUS_OK ||
        safetensors_open(path, &file, err) != STATUS_OK)
        return err->status = STATUS_FAILED;
    enum status status = copy_out(file, values, err);
    if (status != STATUS_OK)
        error_prefix(err, "%s", path);
    safetensors_free(file);
    return status;
}
