#include "common/base/text.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

void text_copy(char *to, size_t capacity, const char *from)
{
    size_t length = strnlen(from, capacity - 1);
    memmove(to, from, length);
    to[length] = '\0';
}

void text_append(char *to, size_t capacity, const char *format, ...)
{
    size_t length = strlen(to);
    va_list args;
    va_start(args, format);
    vsnprintf(to + length, capacity - length, format, args);
    va_end(args);
}

/* The length of the printable UTF-8 character at `at`, or 0. */
static size_t printable_length(const unsigned char *at)
{
    static const unsigned smallest[] = {[2] = 0xa0, [3] = 0x800, [4] = 0x10000};

    if (at[0] < 0x80)
        return at[0] >= 0x20 && at[0] != 0x7f;
    if (at[0] < 0xc0 || at[0] > 0xf4)
        return 0;
    size_t length = at[0] >= 0xf0 ? 4 : at[0] >= 0xe0 ? 3 : 2;
    unsigned code = at[0] & (0x7fu >> length);
    for (size_t i = 1; i < length; i++) {
        if ((at[i] & 0xc0) != 0x80)
            return 0;
        code = code << 6 | (at[i] & 0x3fu);
    }
    if (code < smallest[length] || code > 0x10ffff || (code >= 0xd800 && code < 0xe000))
        return 0;
    return code == 0x2028 || code == 0x2029 ? 0 : length; /* Unicode's own line breaks. */
}

void text_printable(char *to, size_t capacity, const char *from)
{
    const unsigned char *at = (const unsigned char *)from;
    size_t used = 0;
    while (*at) {
        size_t length = printable_length(at);
        if (used + (length ? length : 4) >= capacity)
            break;
        if (length) {
            memcpy(to + used, at, length);
            used += length;
            at += length;
        } else {
            used += (size_t)snprintf(to + used, 5, "\\x%02x", *at++);
        }
    }
    to[used] = '\0';
}

bool text_is_printable(const char *text, size_t length)
{
    size_t at = 0;
    for (size_t step = 1; at < length && step > 0; at += step)
        step = printable_length((const unsigned char *)text + at);
    return at == length;
}
