/* The safetensors format: a length, a JSON header and the tensors' bytes. A file that cannot be
 * read or is malformed is STATUS_INVALID. */
#ifndef PSD_STORE_SAFETENSORS_H
#define PSD_STORE_SAFETENSORS_H

#include <jansson.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/uio.h>

#include "common/base/error.h"

#define SAFETENSORS_HEADER_MAX 100000000 /* Bytes; the format's own limit. */
#define SAFETENSORS_TENSORS_MAX 65536
#define SAFETENSORS_RANK_MAX 8
#define SAFETENSORS_METADATA_KEY "__metadata__"

struct tensor {
    const char *name;
    const char *dtype; /* As the format spells it: "F32". */
    int rank;
    int64_t shape[SAFETENSORS_RANK_MAX];
    int64_t count;    /* Elements. Writers need not set it. */
    const void *data; /* Row-major, at any alignment. */
    size_t size;      /* Bytes. */
};

struct safetensors {
    struct tensor *tensors; /* In the order of their data. */
    size_t count;
    json_t *metadata;           /* Strings by key, or NULL. */
    const unsigned char *bytes; /* The whole file. */
    size_t size;
    json_t *header; /* Owns the strings and `metadata`. */
    void *mapping;  /* NULL if the bytes are the caller's. */
};

/* Maps and validates a regular file; errors name it. The caller owns *out. */
enum status safetensors_open(const char *path, struct safetensors **out, struct error *err);

/* The same for bytes in memory, which must outlive *out. */
enum status safetensors_parse(const void *bytes, size_t size, struct safetensors **out,
                              struct error *err);
void safetensors_free(struct safetensors *file);

/* Both return NULL if there is none of that name. */
const struct tensor *safetensors_find(const struct safetensors *file, const char *name);
const char *safetensors_metadata(const struct safetensors *file, const char *key);

/* Converts tensor->count elements of F32, F64, F16 or BF16. Other types are an error. */
enum status tensor_to_float(const struct tensor *tensor, float *to, struct error *err);

/* Makes all that precedes the tensors' bytes, which must follow in the order given. `metadata` may
 * be NULL; the order of its keys does not matter. The caller frees header->iov_base. */
enum status safetensors_header(const struct tensor *tensors, size_t count, const json_t *metadata,
                               struct iovec *header, struct error *err);

/* Writes atomically, straight from the caller's arrays. The same arguments give the same bytes. */
enum status safetensors_write(const char *path, const struct tensor *tensors, size_t count,
                              const json_t *metadata, struct error *err);

#endif
