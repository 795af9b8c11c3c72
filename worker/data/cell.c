#include "worker/data/cell.h"

#include <stdbool.h>
#include <string.h>

#include "worker/data/number.h"

static bool looks_like_formula(const char *text)
{
    struct number number;
    if (*text == '\t' || *text == '\r')
        return true;
    text += strspn(text, " \t\r\n");
    if (!text[strspn(text, "=+-@/<>")]) /* Signs alone, as grades are, call and name nothing. */
        return false;
    return strchr("=+-@", *text) && !number_parse(text, strlen(text), &number);
}

void cell_write(FILE *file, const char *text)
{
    /* Semicolons and tabs too, as some spreadsheets would begin a cell after them. */
    bool quoted = strpbrk(text, "\",;\t\r\n") != NULL;
    if (quoted)
        putc('"', file);
    if (looks_like_formula(text))
        putc('\'', file);
    for (; *text; text++) {
        if (*text == '"')
            putc('"', file);
        putc(*text, file);
    }
    if (quoted)
        putc('"', file);
}
