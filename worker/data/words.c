#include "worker/data/words.h"

#include <iconv.h>
#include <stdlib.h>
#include <string.h>
#include <utf8proc.h>

#include "worker/data/number.h"

static bool is_ascii(const char *text)
{
    while (*text && !(*text & 0x80))
        text++;
    return !*text;
}

/* The length of the character that the terminated `text` begins with; negative if not UTF-8. */
static utf8proc_ssize_t character_at(const char *text, utf8proc_int32_t *code)
{
    return utf8proc_iterate((const utf8proc_uint8_t *)text, (utf8proc_ssize_t)strnlen(text, 4),
                            code);
}

static bool is_utf8(const char *text)
{
    utf8proc_int32_t code;
    for (utf8proc_ssize_t length; *text; text += length)
        if ((length = character_at(text, &code)) < 0)
            return false;
    return true;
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
    if (is_ascii(text) || is_utf8(text))
        return text;
    char *converted = from_windows_1252(text);
    free(text);
    return converted;
}

static char *decode_and_map(struct cell cell, utf8proc_option_t options)
{
    char *text = word_decode(cell);
    if (!text || is_ascii(text))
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
    for (const char *at = text; *at; at++)
        if (!strchr(" \t\n_-.", *at))
            *to++ = (char)(*at >= 'A' && *at <= 'Z' ? *at - 'A' + 'a' : *at);
    *to = '\0';
    return text;
}

struct cell word_cell(const char *text)
{
    return (struct cell){text, strlen(text)};
}

void vocabulary_fini(struct vocabulary *vocabulary)
{
    for (size_t i = 0; i < vocabulary->count; i++)
        free(vocabulary->names[i]);
    free(vocabulary->names);
    json_decref(vocabulary->numbers);
    *vocabulary = (struct vocabulary){0};
}

size_t vocabulary_find(const struct vocabulary *vocabulary, const char *name)
{
    const json_t *number = json_object_get(vocabulary->numbers, name);
    return number ? (size_t)json_integer_value(number) : VOCABULARY_ABSENT;
}

size_t vocabulary_add(struct vocabulary *vocabulary, const char *name)
{
    size_t number = vocabulary_find(vocabulary, name);
    if (number != VOCABULARY_ABSENT)
        return number;
    if (vocabulary->count == vocabulary->capacity) {
        size_t capacity = 2 * vocabulary->capacity + 4;
        char **names = realloc(vocabulary->names, capacity * sizeof *names);
        if (!names)
            return VOCABULARY_ABSENT;
        vocabulary->names = names;
        vocabulary->capacity = capacity;
    }
    if (!vocabulary->numbers)
        vocabulary->numbers = json_object();
    char *copy = strdup(name);
    if (!copy || json_object_set_new_nocheck(vocabulary->numbers, name,
                                             json_integer((json_int_t)vocabulary->count))) {
        free(copy);
        return VOCABULARY_ABSENT;
    }
    vocabulary->names[vocabulary->count] = copy;
    return vocabulary->count++;
}

static int compare_names(const void *left, const void *right)
{
    const char *a = *(char *const *)left, *b = *(char *const *)right;
    struct number x, y;
    bool a_is_number = number_parse(a, strlen(a), &x), b_is_number = number_parse(b, strlen(b), &y);
    if (a_is_number != b_is_number)
        return a_is_number ? -1 : 1;
    if (a_is_number && x.value != y.value)
        return x.value < y.value ? -1 : 1;
    return strcmp(a, b);
}

void vocabulary_sort(struct vocabulary *vocabulary)
{
    if (vocabulary->count)
        qsort(vocabulary->names, vocabulary->count, sizeof *vocabulary->names, compare_names);
    for (size_t i = 0; i < vocabulary->count; i++)
        json_integer_set(json_object_get(vocabulary->numbers, vocabulary->names[i]), (json_int_t)i);
}

bool vocabulary_find_twins(const struct vocabulary *vocabulary, const char *twins[2])
{
    struct vocabulary keys = {0};
    size_t i = 0, number = VOCABULARY_ABSENT;
    for (; i < vocabulary->count; i++) {
        char *key = word_key(word_cell(vocabulary->names[i]));
        number = key ? vocabulary_add(&keys, key) : VOCABULARY_ABSENT;
        free(key);
        if (number != i)
            break;
    }
    vocabulary_fini(&keys);
    if (i == vocabulary->count || number == VOCABULARY_ABSENT)
        return false;
    twins[0] = vocabulary->names[number];
    twins[1] = vocabulary->names[i];
    return true;
}

json_t *vocabulary_to_json(const struct vocabulary *vocabulary)
{
    json_t *names = json_array();
    for (size_t i = 0; i < vocabulary->count; i++) {
        if (json_array_append_new(names, json_string(vocabulary->names[i]))) {
            json_decref(names);
            return NULL;
        }
    }
    return names;
}

bool vocabulary_add_json(struct vocabulary *vocabulary, const json_t *names)
{
    for (size_t i = 0; i < json_array_size(names); i++) {
        const char *name = json_string_value(json_array_get(names, i));
        if (!name || vocabulary_add(vocabulary, name) == VOCABULARY_ABSENT)
            return false;
    }
    return json_is_array(names);
}
