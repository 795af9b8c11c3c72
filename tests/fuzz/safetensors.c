/* A file that parses must convert within bounds, and must parse again when written back. */
#include "common/store/safetensors.h"

#include <stdlib.h>
#include <string.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static void check_round_trip(const struct safetensors *file)
{
    struct error err;
    struct iovec header;
    if (safetensors_header(file->tensors, file->count, file->metadata, &header, &err) != STATUS_OK)
        abort();
    char *bytes = malloc(header.iov_len + file->size);
    char *end = mempcpy(bytes, header.iov_base, header.iov_len);
    for (size_t i = 0; i < file->count; i++)
        end = mempcpy(end, file->tensors[i].data, file->tensors[i].size);
    struct safetensors *again;
    if (safetensors_parse(bytes, (size_t)(end - bytes), &again, &err) != STATUS_OK ||
        again->count != file->count)
        abort();
    safetensors_free(again);
    free(bytes);
    free(header.iov_base);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct error err;
    struct safetensors *file;
    if (safetensors_parse(data, size, &file, &err) != STATUS_OK)
        return 0;
    for (size_t i = 0; i < file->count; i++) {
        float *values = malloc((size_t)file->tensors[i].count * sizeof *values + 1);
        tensor_to_float(&file->tensors[i], values, &err);
        free(values);
    }
    check_round_trip(file);
    safetensors_free(file);
    return 0;
}
