#include "common/config/scalar.h"

#include <errno.h>
#include <float.h>
#include <limits.h>
#include <locale.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/base/text.h"

#define EXACT_WHOLE_MAX 0x1p53

/* Copies the number without the spaces round it and the underscores between its digits. */
static bool bare_number(const char *text, char bare[SCALAR_TEXT_MAX])
{
    text += strspn(text, " \t");
    size_t length = strspn(text, "0123456789+-.eE_"), used = 0;
    if (length == 0 || length >= SCALAR_TEXT_MAX || text[length + strspn(text + length, " \t")])
        return false;
    for (size_t i = 0; i < length; i++)
        if (text[i] != '_' || i == 0 || i == length - 1)
            bare[used++] = text[i];
    bare[used] = '\0';
    return true;
}

bool scalar_real(const char *text, double *out)
{
    char bare[SCALAR_TEXT_MAX], *end;
    if (!bare_number(text, bare))
        return false;
    locale_t plain = newlocale(LC_ALL_MASK, "C", (locale_t)0);
    if (!plain)
        return false;
    *out = strtod_l(bare, &end, plain);
    freelocale(plain);
    return !*end && isfinite(*out);
}

bool scalar_whole(const char *text, int64_t *out)
{
    char bare[SCALAR_TEXT_MAX], *end;
    if (!bare_number(text, bare))
        return false;
    errno = 0;
    *out = strtoll(bare, &end, 10);
    if (!*end)
        return errno == 0;
    double real;
    if (!scalar_real(bare, &real) || real != trunc(real) || fabs(real) > EXACT_WHOLE_MAX)
        return false;
    *out = (int64_t)real;
    return true;
}

int scalar_word(const char *text, const char *const *words)
{
    for (int i = 0; words[i]; i++) {
        const char *at = text, *word = words[i];
        for (; *word && (*at >= 'A' && *at <= 'Z' ? *at - 'A' + 'a' : *at) == *word; word++)
            at++;
        if (!*at && !*word)
            return i;
    }
    return -1;
}

void scalar_format(double value, char text[SCALAR_TEXT_MAX])
{
    locale_t plain = newlocale(LC_ALL_MASK, "C", (locale_t)0);
    locale_t before = uselocale(plain);
    for (int digits = DBL_DIG; digits <= DBL_DECIMAL_DIG; digits++) {
        snprintf(text, SCALAR_TEXT_MAX, "%.*g", digits, value);
        if (strtod(text, NULL) == value)
            break;
    }
    uselocale(before);
    if (plain)
        freelocale(plain);
}

bool scalar_is_printable(const char *text)
{
    char printable[PATH_MAX];
    text_printable(printable, sizeof printable, text);
    return strcmp(printable, text) == 0;
}
