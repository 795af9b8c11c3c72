/* Helps a message say what a misspelt word should have been. */
#ifndef PSD_CONFIG_SUGGEST_H
#define PSD_CONFIG_SUGGEST_H

#include <stddef.h>

/* The one of `choices` (ended by NULL) that `word` most likely stands for, or NULL. */
const char *suggest_closest(const char *word, const char *const *choices);

/* Writes `did you mean "b"?` or, when nothing is close, `expected a, b or c`. */
void suggest_advice(char *to, size_t capacity, const char *word, const char *const *choices);

#endif
