#include "worker/data/spelling.h"

#include <ctype.h>
#include <iconv.h>
#include <stdlib.h>
#include <string.h>
#include <utf8proc.h>

#include "worker/data/number.h"

bool word_is_ascii(struct cell cell)
{
    unsigned beyond = 0;
    for (size_t i = 0; i < cell.size; i++)
        beyond |= (unsigned char)cell.text[i] | ((unsigned char)cell.text[i] - 1u);
    return beyond < 0x80;
}

/* The length of the character that the terminated `text` begins with; negative if not UTF-8. */
static utf8proc_ssize_t character_at(const char *text, utf8proc_int32_t *code)
{
    return utf8proc_iterate((const utf8proc_uint8_t *)text, (utf8proc_ssize_t)strnlen(text, 4),
                            code);
}

size_t word_utf8_size(struct cell cell)
{
    size_t at = 0;
    utf8proc_int32_t code;
    for (utf8proc_ssize_t length; at < cell.size; at += (size_t)length)
        if ((length = utf8proc_iterate((const utf8proc_uint8_t *)cell.text + at,
                                       (utf8proc_ssize_t)(cell.size - at), &code)) < 0)
            break;
    return at;
}

/* A byte that iconv cannot convert stands for the character of that number, as it does on Windows
 * and in Latin-1. */
static char *from_windows_1252(char *from)
{
    size_t left = strlen(from), room = 3 * left;
    char *text = calloc(room + 1, 1), *to = text;
    if (!text)
        return NULL;
    iconv_t converter = iconv_open("UTF-8", "WINDOWS-1252");
    bool usable = (intptr_t)converter != -1;
    while (left && (!usable || iconv(converter, &from, &left, &to, &room) == (size_t)-1)) {
        size_t length =
            (size_t)utf8proc_encode_char((unsigned char)*from++, (utf8proc_uint8_t *)to);
        left--;
        to += length;
        room -= length;
    }
    if (usable)
        iconv_close(converter);
    return text;
}

char *word_decode(struct cell cell)
{
    char *text = calloc(cell.size + 1, 1);
    if (!text)
        return NULL;
    size_t size = 0;
    for (size_t i = 0; i < cell.size; i++)
        if (cell.text[i])
            text[size++] = cell.text[i];
    if (word_utf8_size((struct cell){text, size}) == size)
        return text;
    char *converted = from_windows_1252(text);
    free(text);
    return converted;
}

static char *decode_and_map(struct cell cell, utf8proc_option_t options)
{
    char *text = word_decode(cell);
    if (!text || word_is_ascii(word_cell(text)))
        return text;
    utf8proc_uint8_t *mapped = NULL;
    utf8proc_map((const utf8proc_uint8_t *)text, 0, &mapped,
                 options | UTF8PROC_NULLTERM | UTF8PROC_STABLE | UTF8PROC_COMPOSE);
    free(text);
    return (char *)mapped;
}

static bool is_invisible(utf8proc_int32_t code)
{
    return code == 0x200b || code == 0xfeff || utf8proc_category(code) == UTF8PROC_CATEGORY_ZS;
}

char *word_normalise(struct cell cell)
{
    char *text = decode_and_map(cell, 0);
    if (!text)
        return NULL;
    size_t start = 0, end = 0;
    for (size_t at = 0, length; text[at]; at += length) {
        utf8proc_int32_t code;
        length = (size_t)character_at(text + at, &code);
        if (!is_invisible(code)) {
            start = end ? start : at;
            end = at + length;
        }
    }
    memmove(text, text + start, end - start);
    text[end - start] = '\0';
    return text;
}

char *word_key(struct cell cell)
{
    char *text = decode_and_map(cell, UTF8PROC_COMPAT | UTF8PROC_CASEFOLD | UTF8PROC_IGNORE);
    struct number number;
    if (!text || number_parse(text, strlen(text), &number)) /* 1.5, -15 and 15 must differ. */
        return text;
    char *to = text;
    unsigned char before = ' ';
    for (const char *at = text; *at; at++) {
        unsigned char c = (unsigned char)*at, after = (unsigned char)at[1];
        bool is_sign = c == '-' && (!after || (isdigit(after) && !isalnum(before)));
        if (is_sign || !strchr(" \t\n_-.", c))
            *to++ = (char)(c >= 'A' && c <= 'Z' ? c - 'A' + 'a' : c);
        before = c;
    }
    *to = '\0';
    return text;
}

struct cell word_cell(const char *text)
{
    return (struct cell){text, strlen(text)};
}
