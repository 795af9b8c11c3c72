/* Reading. */
#include "common/store/safetensors.h"

#include <errno.h>
#include <fcntl.h>
#include <math.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/base/util.h"
#include "common/job/bf16.h"
#include "common/job/tables.h"

#define LENGTH_BYTES sizeof(uint64_t)

static float read_f64(const void *at)
{
    double value;
    memcpy(&value, at, sizeof value);
    return (float)value;
}

static float read_f32(const void *at)
{
    float value;
    memcpy(&value, at, sizeof value);
    return value;
}

static float read_f16(const void *at)
{
    uint16_t half;
    memcpy(&half, at, sizeof half);
    int exponent = half >> 10 & 0x1f, fraction = half & 0x3ff;
    float size;
    if (exponent == 0x1f)
        size = fraction ? NAN : INFINITY;
    else if (exponent == 0)
        size = ldexpf((float)fraction, -24);
    else
        size = ldexpf((float)(fraction | 0x400), exponent - 25);
    return half >> 15 ? -size : size;
}

static float read_bf16(const void *at)
{
    uint16_t half;
    memcpy(&half, at, sizeof half);
    return bf16_widen(half);
}

static const struct dtype {
    const char *name;
    size_t size;
    float (*read)(const void *at);
} dtypes[] = {
    {"F32", 4, read_f32}, {"F64", 8, read_f64}, {"F16", 2, read_f16}, {"BF16", 2, read_bf16},
    {"I64", 8, NULL},     {"I32", 4, NULL},     {"I16", 2, NULL},     {"I8", 1, NULL},
    {"U64", 8, NULL},     {"U32", 4, NULL},     {"U16", 2, NULL},     {"U8", 1, NULL},
    {"BOOL", 1, NULL},    {"C64", 8, NULL},     {"F8_E4M3", 1, NULL}, {"F8_E5M2", 1, NULL},
};

static const struct dtype *find_dtype(const char *name)
{
    for (size_t i = 0; i < COUNT_OF(dtypes); i++)
        if (strcmp(dtypes[i].name, name) == 0)
            return &dtypes[i];
    return NULL;
}

static enum status parse_shape(const json_t *shape, struct tensor *tensor, struct error *err)
{
    if (!json_is_array(shape) || json_array_size(shape) > SAFETENSORS_RANK_MAX)
        return error_set(err, STATUS_INVALID, "its shape is not a list of up to %d sizes",
                         SAFETENSORS_RANK_MAX);
    tensor->rank = (int)json_array_size(shape);
    tensor->count = 1;
    for (int i = 0; i < tensor->rank; i++) {
        const json_t *size = json_array_get(shape, (size_t)i);
        tensor->shape[i] = json_integer_value(size);
        if (!json_is_integer(size) || tensor->shape[i] < 0 ||
            __builtin_mul_overflow(tensor->count, tensor->shape[i], &tensor->count))
            return error_set(err, STATUS_INVALID, "its shape holds an impossible size");
    }
    return STATUS_OK;
}

static enum status parse_tensor(json_t *entry, const unsigned char *data, size_t data_size,
                                struct tensor *tensor, struct error *err)
{
    json_t *shape = NULL;
    json_int_t begin = 0, end = 0;
    if (json_unpack(entry, "{s:s, s:o, s:[II!]}", "dtype", &tensor->dtype, "shape", &shape,
                    "data_offsets", &begin, &end) != 0)
        return error_set(err, STATUS_INVALID, "expected a dtype, a shape and two data_offsets");
    const struct dtype *dtype = find_dtype(tensor->dtype);
    if (!dtype)
        return error_set(err, STATUS_INVALID, "its type \"%s\" is unknown", tensor->dtype);
    enum status status = parse_shape(shape, tensor, err);
    if (status != STATUS_OK)
        return status;
    if (begin < 0 || end < begin ||
        __builtin_mul_overflow(tensor->count, dtype->size, &tensor->size) ||
        tensor->size != (uint64_t)(end - begin))
        return error_set(err, STATUS_INVALID, "its data_offsets do not match its shape and type");
    if ((uint64_t)end > data_size)
        return error_set(err, STATUS_INVALID, "the file is cut short, %llu bytes before its end",
                         (unsigned long long)end - data_size);
    tensor->data = data + begin;
    return STATUS_OK;
}

static int compare_places(const void *left, const void *right)
{
    const struct tensor *a = left, *b = right;
    if (a->data != b->data)
        return a->data < b->data ? -1 : 1;
    if (a->size != b->size)
        return a->size < b->size ? -1 : 1;
    return strcmp(a->name, b->name);
}

static enum status check_tiling(struct safetensors *file, const unsigned char *data,
                                struct error *err)
{
    qsort(file->tensors, file->count, sizeof *file->tensors, compare_places);
    for (size_t i = 0; i < file->count; i++) {
        if (file->tensors[i].data != data)
            return error_set(err, STATUS_INVALID, "tensor \"%s\" overlaps another or follows a gap",
                             file->tensors[i].name);
        data += file->tensors[i].size;
    }
    if (data != file->bytes + file->size)
        return error_set(err, STATUS_INVALID, "%td stray bytes follow the last tensor",
                         file->bytes + file->size - data);
    return STATUS_OK;
}

static enum status parse_metadata(struct safetensors *file, json_t *metadata, struct error *err)
{
    if (json_is_null(metadata))
        return STATUS_OK;
    bool valid = json_is_object(metadata);
    for (void *at = json_object_iter(metadata); at; at = json_object_iter_next(metadata, at))
        valid = valid && json_is_string(json_object_iter_value(at));
    if (!valid)
        return error_set(err, STATUS_INVALID, "its metadata is not a map of strings");
    file->metadata = metadata;
    return STATUS_OK;
}

static enum status parse_entries(struct safetensors *file, const unsigned char *data,
                                 struct error *err)
{
    size_t entries = json_object_size(file->header);
    if (entries > SAFETENSORS_TENSORS_MAX)
        return error_set(err, STATUS_INVALID, "its header has %zu entries; the limit is %d",
                         entries, SAFETENSORS_TENSORS_MAX);
    file->tensors = calloc(entries + 1, sizeof *file->tensors);
    if (!file->tensors)
        return error_no_memory(err);

    for (void *at = json_object_iter(file->header); at;
         at = json_object_iter_next(file->header, at)) {
        const char *name = json_object_iter_key(at);
        json_t *entry = json_object_iter_value(at);
        if (strcmp(name, SAFETENSORS_METADATA_KEY) == 0) {
            if (parse_metadata(file, entry, err) != STATUS_OK)
                return STATUS_INVALID;
            continue;
        }
        struct tensor *tensor = &file->tensors[file->count++];
        tensor->name = name;
        if (parse_tensor(entry, data, (size_t)(file->bytes + file->size - data), tensor, err) !=
            STATUS_OK) {
            error_prefix(err, "tensor \"%s\"", name);
            return STATUS_INVALID;
        }
    }
    return check_tiling(file, data, err);
}

static enum status parse_file(struct safetensors *file, struct error *err)
{
    if (file->size <= LENGTH_BYTES)
        return error_set(err, STATUS_INVALID, "not a safetensors file: it has only %zu bytes",
                         file->size);
    uint64_t length;
    memcpy(&length, file->bytes, sizeof length);
    const unsigned char *text = file->bytes + LENGTH_BYTES;
    if (length > SAFETENSORS_HEADER_MAX || text[0] != '{')
        return error_set(err, STATUS_INVALID, "not a safetensors file%s",
                         memcmp(file->bytes, "PK\3\4", 4) == 0
                             ? " but a zip archive, as torch.save writes; use "
                               "safetensors.torch.save_file"
                             : "");
    if (length > file->size - LENGTH_BYTES)
        return error_set(err, STATUS_INVALID, "the file is cut short within its header");

    json_error_t problem;
    file->header = json_loadb((const char *)text, length, JSON_REJECT_DUPLICATES, &problem);
    if (!file->header)
        return error_set(err, STATUS_INVALID, "its header is malformed: %s", problem.text);
    return parse_entries(file, text + length, err);
}

enum status safetensors_parse(const void *bytes, size_t size, struct safetensors **out,
                              struct error *err)
{
    struct safetensors *file = calloc(1, sizeof *file);
    if (!file)
        return error_no_memory(err);
    file->bytes = bytes;
    file->size = size;
    enum status status = parse_file(file, err);
    if (status == STATUS_OK)
        *out = file;
    else
        safetensors_free(file);
    return status;
}

/* Reads a mapping in now, so that a bad disk is an error here and not a SIGBUS later. */
static bool populate(void *mapping, size_t size)
{
#ifdef MADV_POPULATE_READ
    return madvise(mapping, size, MADV_POPULATE_READ) == 0 || errno != EFAULT;
#else
    (void)mapping;
    (void)size;
    return true;
#endif
}

static bool is_of_table(const struct safetensors *file, const char *name)
{
    const char *dot = strrchr(name, '.');
    char keys[TABLE_NAME_MAX + sizeof TABLE_KEYS_SUFFIX];
    if (!dot || (strcmp(dot, TABLE_KEYS_SUFFIX) != 0 && strcmp(dot, TABLE_WEIGHT_SUFFIX) != 0))
        return false;
    snprintf(keys, sizeof keys, "%.*s" TABLE_KEYS_SUFFIX, (int)(dot - name), name);
    const json_t *dtype = json_object_get(json_object_get(file->header, keys), "dtype");
    return dtype && strcmp(json_string_value(dtype), "I64") == 0;
}

/* All but embedding tables, which may be larger than memory and are seldom wanted whole. */
static bool populate_tensors(const struct safetensors *file, char *mapping)
{
    size_t page = (size_t)sysconf(_SC_PAGESIZE);
    for (const struct tensor *at = file->tensors; at < file->tensors + file->count; at++) {
        size_t offset = (size_t)((const char *)at->data - mapping), slack = offset % page;
        if (!is_of_table(file, at->name) && !populate(mapping + offset - slack, slack + at->size))
            return false;
    }
    return true;
}

static enum status map_and_parse(int fd, struct safetensors **out, struct error *err)
{
    struct stat info;
    if (fstat(fd, &info) != 0 || !S_ISREG(info.st_mode))
        return error_set(err, STATUS_INVALID, "not a regular file");
    size_t size = (size_t)info.st_size;
    if (size == 0)
        return error_set(err, STATUS_INVALID, "the file is empty");
    void *mapping = mmap(NULL, size, PROT_READ, MAP_PRIVATE, fd, 0);
    if (mapping == MAP_FAILED)
        return error_set(err, STATUS_FAILED, "cannot map it: %s", strerror(errno));

    /* A large file of another kind is refused before most of it is read. */
    struct safetensors *file = NULL;
    enum status status = STATUS_OK;
    if (populate(mapping, MIN_OF(size, LENGTH_BYTES)))
        status = safetensors_parse(mapping, size, &file, err);
    if (status == STATUS_OK && file && populate_tensors(file, mapping)) {
        file->mapping = mapping;
        *out = file;
        return STATUS_OK;
    }
    safetensors_free(file);
    munmap(mapping, size);
    return status != STATUS_OK ? status : error_set(err, STATUS_INVALID, "%s", strerror(EIO));
}

enum status safetensors_open(const char *path, struct safetensors **out, struct error *err)
{
    int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK); /* Opening a FIFO would wait. */
    if (fd < 0)
        return error_set(err, STATUS_INVALID, "cannot read %s: %s", path, strerror(errno));
    enum status status = map_and_parse(fd, out, err);
    close(fd);
    if (status != STATUS_OK)
        error_prefix(err, "%s", path);
    return status;
}

void safetensors_free(struct safetensors *file)
{
    if (!file)
        return;
    if (file->mapping)
        munmap(file->mapping, file->size);
    json_decref(file->header);
    free(file->tensors);
    free(file);
}

const struct tensor *safetensors_find(const struct safetensors *file, const char *name)
{
    for (size_t i = 0; i < file->count; i++)
        if (strcmp(file->tensors[i].name, name) == 0)
            return &file->tensors[i];
    return NULL;
}

const char *safetensors_metadata(const struct safetensors *file, const char *key)
{
    return json_string_value(json_object_get(file->metadata, key));
}

enum status tensor_to_float(const struct tensor *tensor, float *to, struct error *err)
{
    const struct dtype *dtype = find_dtype(tensor->dtype);
    if (!dtype || !dtype->read)
        return error_set(err, STATUS_INVALID, "tensor \"%s\" is %s; expected F32, F64, F16 or BF16",
                         tensor->name, tensor->dtype);
    const unsigned char *from = tensor->data;
    if (dtype->read == read_f32 && tensor->size > 0)
        memcpy(to, from, tensor->size);
    else
        for (size_t i = 0; i < (size_t)tensor->count; i++)
            to[i] = dtype->read(from + i * dtype->size);
    return STATUS_OK;
}
