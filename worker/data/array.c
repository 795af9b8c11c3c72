#include "worker/data/array.h"

#include <errno.h>
#include <math.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "common/base/util.h"

#define INFLATE_RATIO_MAX 1032 /* Deflate can do no better. */
#define PREFETCH_BYTES_MAX 1024

static size_t total_size(const struct array *array)
{
    return array->header.header_size + array->header.data_size;
}

static enum status wrong_size(const struct array *array, const struct input *input, bool too_short,
                              struct error *err)
{
    return error_set(err, STATUS_INVALID, "%s %s the %zu rows of %zu values in its header",
                     input->name, too_short ? "is truncated: it lacks some of" : "holds more than",
                     array->header.rows, array->header.width);
}

static enum status map(struct array *array, const struct input *input, int protection, int flags,
                       int fd, struct error *err)
{
    void *mapping = mmap(NULL, total_size(array), protection, flags, fd, 0);
    if (mapping == MAP_FAILED)
        return error_set(
            err, STATUS_INVALID, "%s: cannot map its %zu bytes: %s; %s", input->name,
            total_size(array), strerror(errno),
            fd < 0 ? "unzip it into a file, which need not fit in memory, or split it among the "
                     "workers with {task}"
                   : "raise the limit on address space, or split it among the workers with {task}");
    array->mapping = mapping;
    array->mapping_size = total_size(array);
    array->data = (unsigned char *)mapping + array->header.header_size;
    return STATUS_OK;
}

static enum status map_file(struct array *array, const struct input *input, struct error *err)
{
    if (input->file_size != total_size(array))
        return wrong_size(array, input, input->file_size < total_size(array), err);
    return map(array, input, PROT_READ, MAP_SHARED, input->fd, err);
}

/* `start` is what has been read of the input so far. */
static enum status read_whole(struct array *array, struct input *input, const unsigned char *start,
                              size_t start_size, struct error *err)
{
    size_t size = total_size(array);
    if (start_size > size)
        return wrong_size(array, input, false, err);
    if (input->file_size && size / INFLATE_RATIO_MAX > input->file_size)
        return wrong_size(array, input, true, err);
    if (map(array, input, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, err))
        return err->status;
    array->is_private = true;
    madvise(array->mapping, size, MADV_HUGEPAGE);
    if (input_inflate_whole(input, array->mapping, size))
        return STATUS_OK;

    unsigned char *bytes = array->mapping, beyond;
    size_t got, extra;
    memcpy(bytes, start, start_size);
    if (input_read(input, bytes + start_size, size - start_size, &got, err) ||
        input_read(input, &beyond, 1, &extra, err))
        return err->status;
    return start_size + got < size || extra ? wrong_size(array, input, !extra, err) : STATUS_OK;
}

/* Columns are numbered as in C order, so that both orders of an array give the same rows. */
static enum status locate_columns(struct array *array, struct error *err)
{
    const struct array_header *header = &array->header;
    array->column_offsets = malloc(header->width * sizeof *array->column_offsets);
    if (!array->column_offsets)
        return error_no_memory(err);
    for (size_t column = 0; column < header->width; column++) {
        size_t rest = column, offset = 0;
        for (int i = header->rank - 1; i > 0; i--) {
            offset = offset * header->shape[i] + rest % header->shape[i];
            rest /= header->shape[i];
        }
        array->column_offsets[column] = offset * header->rows;
    }
    return STATUS_OK;
}

enum status array_load(struct array *array, struct input *input, struct error *err)
{
    unsigned char start[ARRAY_HEADER_MAX];
    size_t size;
    *array = (struct array){0};
    if (input_read(input, start, sizeof start, &size, err))
        return err->status;
    if (array_header_parse(start, size, &array->header, err)) {
        error_prefix(err, "%s", input->name);
        return err->status;
    }
    array->stride = array->header.width * array->header.element_size;
    if (input->file_size && !input->gzipped ? map_file(array, input, err)
                                            : read_whole(array, input, start, size, err))
        return err->status;
    return array->header.fortran_order ? locate_columns(array, err) : STATUS_OK;
}

struct array array_within(const struct rows *rows, size_t offset, size_t width)
{
    return (struct array){.header = {.kind = ELEMENT_FLOAT,
                                     .element_size = sizeof(float),
                                     .rows = rows->count,
                                     .width = width},
                          .data = rows->count ? rows->bytes + offset : NULL,
                          .stride = rows->stride};
}

void array_drop_zeros(struct array *array)
{
    const struct array_header *header = &array->header;
    if (!array->is_private || !array_holds_bytes(array) || header->fortran_order ||
        !sparse_bytes_init(&array->sparse, array->data, header->rows, header->width))
        return;
    size_t size = header->header_size + array->sparse.size;
    if (mremap(array->mapping, array->mapping_size, size, 0) != MAP_FAILED)
        array->mapping_size = size;
    array->data = NULL;
}

void array_fini(struct array *array)
{
    sparse_bytes_fini(&array->sparse);
    if (array->mapping)
        munmap(array->mapping, array->mapping_size);
    free(array->column_offsets);
    *array = (struct array){0};
}

bool array_holds_bytes(const struct array *array)
{
    return array->header.kind == ELEMENT_UNSIGNED && array->header.element_size == 1;
}

static double from_float_bits(uint64_t bits, size_t size)
{
    if (size == sizeof(double)) {
        double value;
        memcpy(&value, &bits, sizeof value);
        return value;
    }
    if (size == sizeof(float)) {
        float value;
        memcpy(&value, &bits, sizeof value);
        return value;
    }
    int exponent = (int)(bits >> 10 & 31), fraction = (int)(bits & 1023);
    double magnitude = exponent == 31  ? (fraction ? NAN : INFINITY)
                       : exponent == 0 ? fraction * 0x1p-24
                                       : (1024 + fraction) * 0x1p-25 * (1 << exponent);
    return bits & 0x8000 ? -magnitude : magnitude;
}

double array_value(const struct array *array, size_t row, size_t column)
{
    const struct array_header *header = &array->header;
    size_t size = header->element_size;
    const unsigned char *element =
        array->data + (header->fortran_order ? (array->column_offsets[column] + row) * size
                                             : row * array->stride + column * size);
    uint64_t bits = 0;
    for (size_t i = 0; i < size; i++)
        bits = bits << 8 | element[header->big_endian ? i : size - 1 - i];

    if (header->kind == ELEMENT_FLOAT)
        return from_float_bits(bits, size);
    if (header->kind == ELEMENT_SIGNED) {
        uint64_t sign = UINT64_C(1) << ((8 * size - 1) & 63);
        return (double)(int64_t)((bits ^ sign) - sign);
    }
    return header->kind == ELEMENT_BOOL ? bits != 0 : (double)bits;
}

VECTORISED static void narrow_doubles(const unsigned char *from, size_t count, float *restrict to)
{
    for (size_t i = 0; i < count; i++) {
        double value;
        memcpy(&value, from + i * sizeof value, sizeof value);
        to[i] = (float)value;
    }
}

/* Divides, as multiplying by a rounded 1/255 would differ from NumPy in the last bit. */
VECTORISED static void scale_bytes(const unsigned char *from, size_t count, float *restrict to)
{
    for (size_t i = 0; i < count; i++)
        to[i] = (float)from[i] / 255;
}

static const unsigned char *row_start(const struct array *array, size_t row)
{
    return array->data + row * array->stride;
}

void array_read(const struct array *array, size_t row, float *to)
{
    const struct array_header *header = &array->header;
    bool native = header->kind == ELEMENT_FLOAT && !header->big_endian && !header->fortran_order;
    if (native && header->element_size == sizeof(float))
        memcpy(to, row_start(array, row), header->width * sizeof(float));
    else if (native && header->element_size == sizeof(double))
        narrow_doubles(row_start(array, row), header->width, to);
    else
        for (size_t i = 0; i < header->width; i++)
            to[i] = (float)array_value(array, row, i);
}

void array_read_features(const struct array *array, size_t row, float *to)
{
    if (array->sparse.words)
        sparse_bytes_read(&array->sparse, row, 255, to);
    else if (!array_holds_bytes(array))
        array_read(array, row, to);
    else if (!array->header.fortran_order)
        scale_bytes(row_start(array, row), array->header.width, to);
    else
        for (size_t i = 0; i < array->header.width; i++)
            to[i] = (float)array_value(array, row, i) / 255;
}

void array_prefetch(const struct array *array, size_t row)
{
    if (array->sparse.words)
        sparse_bytes_prefetch(&array->sparse, row);
    if (array->header.fortran_order || array->sparse.words)
        return;
    size_t size = MIN_OF(array->header.width * array->header.element_size, PREFETCH_BYTES_MAX);
    for (size_t at = 0; at < size; at += CACHE_LINE_BYTES)
        __builtin_prefetch(row_start(array, row) + at);
    __builtin_prefetch(row_start(array, row) + size); /* It may end in a further line. */
}
