/* Numbered sets of names: categories, classes and columns. */
#ifndef PSD_DATA_VOCABULARY_H
#define PSD_DATA_VOCABULARY_H

#include <jansson.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Names, numbered in order of arrival. Zeroed, it is empty. */
struct vocabulary {
    char **names;
    size_t count, capacity;
    json_t *numbers;
};

#define VOCABULARY_ABSENT SIZE_MAX

void vocabulary_fini(struct vocabulary *vocabulary);
size_t vocabulary_find(const struct vocabulary *vocabulary, const char *name);

/* The name's number, new or not. VOCABULARY_ABSENT means out of memory. */
size_t vocabulary_add(struct vocabulary *vocabulary, const char *name);

/* Renumbers: numbers by value, then other names by their bytes. */
void vocabulary_sort(struct vocabulary *vocabulary);

/* Finds two names with the same word_key, of which one may be a slip. */
bool vocabulary_find_twins(const struct vocabulary *vocabulary, const char *twins[2]);

/* A new array of the names, or NULL when out of memory. */
json_t *vocabulary_to_json(const struct vocabulary *vocabulary);

/* Adds an array's names. False if it is anything else, or when out of memory. */
bool vocabulary_add_json(struct vocabulary *vocabulary, const json_t *names);

/* Writes the first names, in quotes and with commas between, and how many more there are. */
void vocabulary_list(const struct vocabulary *vocabulary, char *text, size_t capacity);

/* A message as a JSON string, though it may have been cut inside a character. */
json_t *message_to_json(const char *text);

/* The same for messages of which some are NULL: a new array, or NULL when out of memory; and false
 * if it is anything else, or when out of memory. */
json_t *messages_to_json(char *const *texts, size_t count);
bool messages_from_json(const json_t *json, char **texts, size_t count);

#endif
