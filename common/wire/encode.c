#include <msgpack.h>
#include <string.h>

#include "common/base/text.h"
#include "common/wire/schema.h"

static int append(void *context, const char *bytes, size_t size)
{
    char **end = context;
    memcpy(*end, bytes, size);
    *end += size;
    return 0;
}

static void pack_word(msgpack_packer *packer, const char *word)
{
    msgpack_pack_str_with_body(packer, word, strlen(word));
}

/* Strict decoders reject a `str` that is not UTF-8, so a text that quotes a file's bytes, or that
 * was cut inside a character, goes as `bin`. */
static void pack_string(msgpack_packer *packer, const char *text, size_t max_length)
{
    size_t length = strnlen(text, max_length);
    if (text_is_printable(text, length))
        msgpack_pack_str_with_body(packer, text, length);
    else
        msgpack_pack_bin_with_body(packer, text, length);
}

static void pack_field(msgpack_packer *packer, const struct message *message,
                       const struct field *field)
{
    const void *member = (const char *)message + field->offset;
    msgpack_pack_str_with_body(packer, field->name, field->name_length);
    switch (field->kind) {
    case FIELD_INTEGER:
        msgpack_pack_int64(packer, *(const int64_t *)member);
        break;
    case FIELD_BOOLEAN:
        (*(const int64_t *)member ? msgpack_pack_true : msgpack_pack_false)(packer);
        break;
    case FIELD_REAL:
        msgpack_pack_double(packer, *(const double *)member);
        break;
    case FIELD_CHOICE:
        pack_word(packer, field->choices[*(const int64_t *)member]);
        break;
    case FIELD_STRING: {
        const char *text = *(const char *const *)member;
        pack_string(packer, text ? text : "", field->max_length);
        break;
    }
    }
}

size_t message_encode(const struct message *message, char out[WIRE_HEADER_MAX + WIRE_PREFIX_MAX])
{
    const struct field *fields[WIRE_FIELDS_MAX];
    size_t count = schema_fields_of(message, fields);
    char *end = out;
    msgpack_packer packer;
    msgpack_packer_init(&packer, &end, append);

    msgpack_pack_map(&packer, count + 1);
    pack_word(&packer, "type");
    pack_word(&packer, message_name(message->type));
    for (size_t i = 0; i < count; i++)
        pack_field(&packer, message, fields[i]);
    if (message->size > 0 && message->lent_region == 0)
        msgpack_pack_bin(&packer, (size_t)message->size);
    return (size_t)(end - out);
}
