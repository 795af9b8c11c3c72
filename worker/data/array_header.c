#include "worker/data/array_header.h"

#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#include "common/base/util.h"
#include "worker/data/limits.h"

#define NPY_MAGIC "\x93NUMPY"
#define NPY_MAGIC_SIZE 6

static const struct {
    enum element_kind kind;
    size_t size;
} idx_types[] = {
    [0x08] = {ELEMENT_UNSIGNED, 1}, [0x09] = {ELEMENT_SIGNED, 1}, [0x0b] = {ELEMENT_SIGNED, 2},
    [0x0c] = {ELEMENT_SIGNED, 4},   [0x0d] = {ELEMENT_FLOAT, 4},  [0x0e] = {ELEMENT_FLOAT, 8},
};

bool array_header_recognise(const unsigned char *bytes, size_t size)
{
    if (size >= NPY_MAGIC_SIZE && memcmp(bytes, NPY_MAGIC, NPY_MAGIC_SIZE) == 0)
        return true;
    return size >= 3 && !bytes[0] && !bytes[1] && bytes[2] < COUNT_OF(idx_types) &&
           idx_types[bytes[2]].size;
}

static enum status truncated(struct error *err)
{
    return error_set(err, STATUS_INVALID, "the file is truncated: it ends inside its header");
}

static enum status too_many_dimensions(struct error *err)
{
    return error_set(err, STATUS_INVALID, "the array has more than %d dimensions", ARRAY_RANK_MAX);
}

static enum status parse_idx(const unsigned char *bytes, size_t size, struct array_header *header,
                             struct error *err)
{
    if (size < 4)
        return truncated(err);
    header->kind = idx_types[bytes[2]].kind;
    header->element_size = idx_types[bytes[2]].size;
    header->big_endian = true;
    header->rank = bytes[3];
    header->header_size = 4 + 4 * (size_t)header->rank;
    if (header->rank > ARRAY_RANK_MAX)
        return too_many_dimensions(err);
    if (size < header->header_size)
        return truncated(err);
    for (int i = 0; i < header->rank; i++) {
        uint32_t length;
        memcpy(&length, bytes + 4 + 4 * i, sizeof length);
        header->shape[i] = __builtin_bswap32(length);
    }
    return STATUS_OK;
}

/* Steps over white space and, if it comes next, `token`. */
static bool take(const char **at, const char *token)
{
    *at += strspn(*at, " \t\r\n");
    if (strncmp(*at, token, strlen(token)) != 0)
        return false;
    *at += strlen(token);
    return true;
}

static enum status malformed(const char *at, struct error *err)
{
    return error_set(err, STATUS_INVALID, "the .npy header is malformed at \"%.20s\"", at);
}

static enum status parse_descr(const char **at, struct array_header *header, struct error *err)
{
    static const char *const types[] = {"b1'", "u1'", "u2'", "u4'", "u8'", "i1'",
                                        "i2'", "i4'", "i8'", "f2'", "f4'", "f8'"};
    const char *start = *at + strspn(*at, " ");
    header->big_endian = take(at, "'>");
    if (header->big_endian || take(at, "'<") || take(at, "'|") || take(at, "'=")) {
        for (size_t i = 0; i < COUNT_OF(types); i++) {
            if (take(at, types[i])) {
                header->kind = (enum element_kind)types[i][0];
                header->element_size = (size_t)(types[i][1] - '0');
                return STATUS_OK;
            }
        }
    }
    return error_set(err, STATUS_INVALID,
                     "the dtype %.*s is not boolean, integer or floating point of up to 64 bits; "
                     "save array.astype('float32')",
                     (int)MIN_OF(strcspn(start, ","), 20), start);
}

static enum status parse_order(const char **at, struct array_header *header, struct error *err)
{
    header->fortran_order = take(at, "True");
    return header->fortran_order || take(at, "False") ? STATUS_OK : malformed(*at, err);
}

static enum status parse_shape(const char **at, struct array_header *header, struct error *err)
{
    if (!take(at, "("))
        return malformed(*at, err);
    for (bool more = true; !take(at, ")"); more = take(at, ",")) {
        if (!more || **at < '0' || **at > '9')
            return malformed(*at, err);
        if (header->rank == ARRAY_RANK_MAX)
            return too_many_dimensions(err);
        char *end;
        header->shape[header->rank++] = strtoul(*at, &end, 10);
        *at = end + (*end == 'L'); /* Python 2 wrote "3L". */
    }
    return STATUS_OK;
}

static enum status parse_dictionary(const char *at, struct array_header *header, struct error *err)
{
    static const struct {
        const char *key;
        enum status (*parse)(const char **, struct array_header *, struct error *);
    } fields[] = {
        {"'descr'", parse_descr}, {"'fortran_order'", parse_order}, {"'shape'", parse_shape}};
    bool seen[COUNT_OF(fields)] = {false};

    if (!take(&at, "{"))
        return malformed(at, err);
    for (size_t count = 0; count < COUNT_OF(fields); count++) {
        size_t i = 0;
        while (i < COUNT_OF(fields) && (seen[i] || !take(&at, fields[i].key)))
            i++;
        if (i == COUNT_OF(fields) || !take(&at, ":"))
            return malformed(at, err);
        seen[i] = true;
        if (fields[i].parse(&at, header, err))
            return err->status;
        take(&at, ",");
    }
    return take(&at, "}") ? STATUS_OK : malformed(at, err);
}

static enum status parse_npy(const unsigned char *bytes, size_t size, struct array_header *header,
                             struct error *err)
{
    if (size < 12)
        return truncated(err);
    int version = bytes[NPY_MAGIC_SIZE];
    if (version < 1 || version > 3)
        return error_set(err, STATUS_INVALID, "the .npy version is %d; expected 1 to 3", version);
    size_t start = version == 1 ? 10 : 12;
    uint32_t length = 0;
    memcpy(&length, bytes + 8, start - 8);
    header->header_size = start + length;
    if (header->header_size > ARRAY_HEADER_MAX)
        return error_set(err, STATUS_INVALID, "the .npy header has %zu bytes; the limit is %d",
                         header->header_size, ARRAY_HEADER_MAX);
    if (header->header_size > size)
        return truncated(err);

    char text[ARRAY_HEADER_MAX] = "";
    for (size_t i = 0; i < length; i++)
        text[i] = (char)(bytes[start + i] == '"' ? '\'' : bytes[start + i]);
    return parse_dictionary(text, header, err);
}

enum status array_header_parse(const unsigned char *bytes, size_t size, struct array_header *header,
                               struct error *err)
{
    *header = (struct array_header){.width = 1};
    if ((bytes[0] ? parse_npy : parse_idx)(bytes, size, header, err))
        return err->status;
    if (header->rank == 0)
        return error_set(err, STATUS_INVALID, "the array is a single number; expected rows");
    header->rows = header->shape[0];
    if (header->rows > DATA_ROWS_MAX)
        return error_set(err, STATUS_INVALID, "the array has %zu rows; the limit is %d",
                         header->rows, DATA_ROWS_MAX);
    for (int i = 1; i < header->rank; i++) {
        if (header->shape[i] == 0 || header->shape[i] > DATA_WIDTH_MAX / header->width)
            return error_set(err, STATUS_INVALID, "a row of the array must have 1 to %d values",
                             DATA_WIDTH_MAX);
        header->width *= header->shape[i];
    }
    header->data_size = header->rows * header->width * header->element_size;
    return STATUS_OK;
}
