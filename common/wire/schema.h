/* The names on the wire: which fields exist, and which of them each type of message carries. */
#ifndef PSD_WIRE_SCHEMA_H
#define PSD_WIRE_SCHEMA_H

#include "common/wire/message.h"

enum field_kind { FIELD_INTEGER, FIELD_BOOLEAN, FIELD_REAL, FIELD_CHOICE, FIELD_STRING };

struct field {
    const char *name;
    size_t name_length;
    size_t offset; /* In struct message. */
    enum field_kind kind;
    const char *const *choices; /* FIELD_CHOICE: the words for 0, 1, ..., ended by NULL. */
    size_t max_length;          /* FIELD_STRING: in bytes. */
};

/* NULL if the name is unknown. */
const struct field *schema_field(const char *name, size_t length);
enum message_type schema_type(const char *name, size_t length);

/* Lists the fields to send for this message, and returns how many there are. */
size_t schema_fields_of(const struct message *message, const struct field *out[WIRE_FIELDS_MAX]);

#endif
