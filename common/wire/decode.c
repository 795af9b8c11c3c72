/* msgpack-c allocates a container from its declared count, so a header is first measured here,
 * which also refuses nesting. Only a complete, flat, small map reaches the unpacker. */
#include <inttypes.h>
#include <msgpack.h>
#include <stdlib.h>
#include <string.h>

#include "common/wire/schema.h"

struct decoder {
    msgpack_zone zone;
    char strings[WIRE_HEADER_MAX]; /* Each ends in a NUL, which takes the place of its prefix. */
    size_t strings_used;
};

struct decoder *decoder_new(void)
{
    struct decoder *decoder = malloc(sizeof *decoder);
    size_t zone_size = WIRE_FIELDS_MAX * sizeof(msgpack_object_kv) + 64;
    if (decoder && !msgpack_zone_init(&decoder->zone, zone_size)) {
        free(decoder);
        return NULL;
    }
    return decoder;
}

void decoder_free(struct decoder *decoder)
{
    if (decoder)
        msgpack_zone_destroy(&decoder->zone);
    free(decoder);
}

struct scan {
    const unsigned char *bytes;
    uint64_t size;
    uint64_t at; /* Passes `size` when the input is incomplete. */
};

/* Bytes that have not arrived read as zero, which is a one-byte value. */
static uint64_t take(struct scan *scan, int width)
{
    uint64_t value = 0;
    for (; width > 0; width--, scan->at++)
        value = value << 8 | (scan->at < scan->size ? scan->bytes[scan->at] : 0);
    return value;
}

static bool skip_scalar(struct scan *scan)
{
    int tag = (int)take(scan, 1);
    uint64_t body = 0;
    if (tag >= 0xa0 && tag <= 0xbf) /* fixstr */
        body = (uint64_t)tag & 0x1f;
    else if (tag >= 0xc4 && tag <= 0xc6) /* bin */
        body = take(scan, 1 << (tag - 0xc4));
    else if (tag >= 0xd9 && tag <= 0xdb) /* str */
        body = take(scan, 1 << (tag - 0xd9));
    else if (tag >= 0xca && tag <= 0xd3) /* float, uint and int */
        body = 1u << (tag & 3);
    else if (tag >= 0x80 && tag < 0xe0 && tag != 0xc0 && tag != 0xc2 && tag != 0xc3)
        return false;
    scan->at += body;
    return true;
}

static enum status measure_header(struct scan *scan, struct error *err)
{
    int tag = (int)take(scan, 1);
    uint64_t pairs = (uint64_t)tag & 0x0f;
    if (tag == 0xde || tag == 0xdf)
        pairs = take(scan, tag == 0xde ? 2 : 4);
    else if ((tag & 0xf0) != 0x80)
        return error_set(err, STATUS_INVALID,
                         "not psd's protocol: a message starts with byte 0x%02x", tag);
    if (pairs > WIRE_FIELDS_MAX)
        return error_set(err, STATUS_INVALID, "a header claims %" PRIu64 " fields; the limit is %d",
                         pairs, WIRE_FIELDS_MAX);
    for (uint64_t i = 0; i < 2 * pairs; i++)
        if (!skip_scalar(scan))
            return error_set(err, STATUS_INVALID, "a header holds an array, a map or an extension");
    if (scan->at > WIRE_HEADER_MAX)
        return error_set(err, STATUS_INVALID, "a header is longer than %d bytes", WIRE_HEADER_MAX);
    return STATUS_OK;
}

static bool read_integer(const msgpack_object *value, int64_t *out)
{
    switch (value->type) {
    case MSGPACK_OBJECT_POSITIVE_INTEGER:
    case MSGPACK_OBJECT_NEGATIVE_INTEGER:
        *out = value->via.i64;
        return (*out < 0) == (value->type == MSGPACK_OBJECT_NEGATIVE_INTEGER);
    case MSGPACK_OBJECT_FLOAT32:
    case MSGPACK_OBJECT_FLOAT64:
        if (!(value->via.f64 >= -0x1p53 && value->via.f64 <= 0x1p53))
            return false;
        *out = (int64_t)value->via.f64;
        return (double)*out == value->via.f64;
    default:
        return false;
    }
}

static bool read_boolean(const msgpack_object *value, int64_t *out)
{
    if (value->type != MSGPACK_OBJECT_BOOLEAN)
        return read_integer(value, out) && (*out == 0 || *out == 1);
    *out = value->via.boolean;
    return true;
}

static bool read_real(const msgpack_object *value, double *out)
{
    int64_t whole;
    if (value->type == MSGPACK_OBJECT_FLOAT32 || value->type == MSGPACK_OBJECT_FLOAT64)
        *out = value->via.f64;
    else if (read_integer(value, &whole))
        *out = (double)whole;
    else
        return false;
    return true;
}

static bool is_word(const msgpack_object *value, const char *word)
{
    return value->type == MSGPACK_OBJECT_STR && value->via.str.size == strlen(word) &&
           memcmp(value->via.str.ptr, word, value->via.str.size) == 0;
}

static bool read_choice(const msgpack_object *value, const char *const *choices, int64_t *out)
{
    for (*out = 0; choices[*out]; ++*out)
        if (is_word(value, choices[*out]))
            return true;
    return false;
}

static bool read_string(struct decoder *decoder, const msgpack_object *value, size_t max_length,
                        const char **out)
{
    bool is_bin = value->type == MSGPACK_OBJECT_BIN;
    if (!is_bin && value->type != MSGPACK_OBJECT_STR)
        return false;
    const char *text = is_bin ? value->via.bin.ptr : value->via.str.ptr;
    size_t length = is_bin ? value->via.bin.size : value->via.str.size;
    if (length == 0) {
        *out = "";
        return true;
    }
    if (length > max_length || memchr(text, '\0', length))
        return false;
    char *copy = decoder->strings + decoder->strings_used;
    memcpy(copy, text, length);
    copy[length] = '\0';
    decoder->strings_used += length + 1;
    *out = copy;
    return true;
}

static bool read_field(struct decoder *decoder, const struct field *field,
                       const msgpack_object *value, struct message *out)
{
    void *member = (char *)out + field->offset;
    switch (field->kind) {
    case FIELD_INTEGER:
        return read_integer(value, member);
    case FIELD_BOOLEAN:
        return read_boolean(value, member);
    case FIELD_REAL:
        return read_real(value, member);
    case FIELD_CHOICE:
        return read_choice(value, field->choices, member);
    case FIELD_STRING:
        return read_string(decoder, value, field->max_length, member);
    }
    return false;
}

static enum status read_header(struct decoder *decoder, const msgpack_object_map *map,
                               struct message *out, struct error *err)
{
    bool has_type = false;
    *out = (struct message){.magic = "", .job = "", .name = "", .text = ""};
    decoder->strings_used = 0;
    for (uint32_t i = 0; i < map->size; i++) {
        const msgpack_object *key = &map->ptr[i].key, *value = &map->ptr[i].val;
        if (key->type != MSGPACK_OBJECT_STR)
            return error_set(err, STATUS_INVALID, "a header has a key that is not a string");
        if (is_word(key, "type") && value->type == MSGPACK_OBJECT_STR) {
            out->type = schema_type(value->via.str.ptr, value->via.str.size);
            has_type = true;
            continue;
        }
        const struct field *field = schema_field(key->via.str.ptr, key->via.str.size);
        if (field && value->type != MSGPACK_OBJECT_NIL && !read_field(decoder, field, value, out))
            return error_set(err, STATUS_INVALID, "a header's field \"%s\" has a bad value",
                             field->name);
    }
    if (!has_type)
        return error_set(err, STATUS_INVALID, "a header has no \"type\"");
    if (out->size < 0 || out->size > (out->lent_region ? INT64_MAX : UINT32_MAX))
        return error_set(err, STATUS_INVALID, "a header claims a payload of %" PRId64 " bytes",
                         out->size);
    return STATUS_OK;
}

static enum status skip_bin_prefix(struct scan *scan, int64_t size, struct error *err)
{
    int tag = (int)take(scan, 1);
    if (scan->at > scan->size)
        return STATUS_OK;
    if (tag < 0xc4 || tag > 0xc6)
        return error_set(err, STATUS_INVALID, "a header with a size is not followed by a bin");
    uint64_t length = take(scan, 1 << (tag - 0xc4));
    if (scan->at <= scan->size && length != (uint64_t)size)
        return error_set(err, STATUS_INVALID,
                         "a header gives size %" PRId64 ", but its bin holds %" PRIu64 " bytes",
                         size, length);
    return STATUS_OK;
}

enum status message_decode(struct decoder *decoder, const void *bytes, size_t size,
                           struct message *out, size_t *used, struct error *err)
{
    struct scan scan = {.bytes = bytes, .size = size};
    *used = 0;
    if (size == 0)
        return STATUS_OK;
    enum status status = measure_header(&scan, err);
    if (status != STATUS_OK || scan.at > size)
        return status;

    msgpack_object header;
    msgpack_zone_clear(&decoder->zone);
    if (msgpack_unpack(bytes, scan.at, NULL, &decoder->zone, &header) != MSGPACK_UNPACK_SUCCESS)
        return error_set(err, STATUS_INVALID, "a header is not valid msgpack");
    status = read_header(decoder, &header.via.map, out, err);
    if (status == STATUS_OK && out->size > 0 && out->lent_region == 0)
        status = skip_bin_prefix(&scan, out->size, err);
    if (status == STATUS_OK && scan.at <= size)
        *used = scan.at;
    return status;
}
