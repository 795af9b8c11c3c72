#include "worker/data/vocabulary.h"

#include <stdlib.h>
#include <string.h>

#include "common/base/text.h"
#include "worker/data/number.h"
#include "worker/data/spelling.h"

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

void vocabulary_list(const struct vocabulary *vocabulary, char *text, size_t capacity)
{
    static const size_t room_for_one = 64;

    size_t i = 0;
    text[0] = '\0';
    for (; i < vocabulary->count && strlen(text) + room_for_one < capacity; i++)
        text_append(text, capacity, "%s\"%.40s\"", i ? ", " : "", vocabulary->names[i]);
    if (i < vocabulary->count)
        text_append(text, capacity, " and %zu more", vocabulary->count - i);
}

json_t *message_to_json(const char *text)
{
    char printable[2 * ERROR_TEXT_MAX];
    text_printable(printable, sizeof printable, text);
    return json_stringn(printable, word_utf8_size(word_cell(printable)));
}

json_t *messages_to_json(char *const *texts, size_t count)
{
    json_t *json = json_array();
    for (size_t i = 0; i < count; i++) {
        if (json_array_append_new(json, texts[i] ? message_to_json(texts[i]) : json_null())) {
            json_decref(json);
            return NULL;
        }
    }
    return json;
}

bool messages_from_json(const json_t *json, char **texts, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        const char *text = json_string_value(json_array_get(json, i));
        if (text && !(texts[i] = strdup(text)))
            return false;
    }
    return json_is_array(json);
}
