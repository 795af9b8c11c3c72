#include "common/base/text.h"

#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define PLAIN_EXPONENT_MIN (-6)
#define PLAIN_EXPONENT_MAX 14
#define FIGURE_DIGITS 4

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

static struct figure group_thousands(const char *plain)
{
    struct figure figure = {""};
    size_t used = 0, whole_end = strcspn(plain, ".");
    for (size_t at = 0; plain[at]; at++) {
        figure.text[used++] = plain[at];
        if (plain[at] != '-' && at + 1 < whole_end && (whole_end - at) % 3 == 1)
            figure.text[used++] = ',';
    }
    return figure;
}

static struct figure format_number(double value, int digits, bool keep_zeros)
{
    struct figure plain = {"0"};
    if (value == 0)
        return plain;
    /* Rounding decides the exponent: 9.9996 is 10.00. */
    snprintf(plain.text, sizeof plain.text, "%.*e", digits - 1, value);
    int exponent = isfinite(value) ? (int)strtol(strchr(plain.text, 'e') + 1, NULL, 10) : 0;
    if (!isfinite(value) || exponent < PLAIN_EXPONENT_MIN || exponent > PLAIN_EXPONENT_MAX) {
        snprintf(plain.text, sizeof plain.text, "%.*g", digits, isnan(value) ? NAN : value);
        return plain;
    }
    int decimals = exponent < digits ? digits - 1 - exponent : 0;
    int length = snprintf(plain.text, sizeof plain.text, "%.*f", decimals, value);
    if (decimals > 0 && !keep_zeros) {
        while (plain.text[length - 1] == '0')
            length--;
        plain.text[length - (plain.text[length - 1] == '.')] = '\0';
    }
    return group_thousands(plain.text);
}

struct figure text_number(double value, int digits)
{
    return format_number(value, digits, false);
}

struct figure text_figure(double value)
{
    return format_number(value, FIGURE_DIGITS, true);
}
