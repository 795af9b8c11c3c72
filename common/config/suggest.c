#include "common/config/suggest.h"

#include <stdbool.h>
#include <stdint.h>
#include <string.h>

#include "common/base/text.h"
#include "common/base/util.h"

#define WORD_MAX 48
#define ABBREVIATION_MIN 3

/* Case and the choice between - and _ cost nothing. */
static char fold(char c)
{
    if (c == '-')
        return '_';
    return c >= 'A' && c <= 'Z' ? (char)(c - 'A' + 'a') : c;
}

/* Edit distance, in which swapping two neighbours is one edit. */
static size_t distance(const char *a, size_t a_length, const char *b, size_t b_length)
{
    size_t cost[WORD_MAX + 1][WORD_MAX + 1];
    for (size_t i = 0; i <= a_length; i++) {
        for (size_t j = 0; j <= b_length; j++) {
            if (i == 0 || j == 0) {
                cost[i][j] = i + j;
                continue;
            }
            size_t best = MIN_OF(cost[i - 1][j], cost[i][j - 1]) + 1;
            best = MIN_OF(best, cost[i - 1][j - 1] + (fold(a[i - 1]) != fold(b[j - 1])));
            if (i > 1 && j > 1 && a[i - 1] == b[j - 2] && a[i - 2] == b[j - 1])
                best = MIN_OF(best, cost[i - 2][j - 2] + 1);
            cost[i][j] = best;
        }
    }
    return cost[a_length][b_length];
}

const char *suggest_closest(const char *word, const char *const *choices)
{
    size_t length = strlen(word), fewest = SIZE_MAX;
    const char *closest = NULL;
    for (; length <= WORD_MAX && *choices; choices++) {
        size_t choice_length = strlen(*choices);
        if (choice_length > WORD_MAX)
            continue;
        size_t edits = distance(word, length, *choices, choice_length);
        size_t shorter = MIN_OF(length, choice_length);
        bool same_start =
            shorter >= ABBREVIATION_MIN && distance(word, shorter, *choices, shorter) == 0;
        if (edits < fewest && (same_start || edits * 3 <= MAX_OF(length, choice_length))) {
            fewest = edits;
            closest = *choices;
        }
    }
    return closest;
}

void suggest_advice(char *to, size_t capacity, const char *word, const char *const *choices)
{
    const char *closest = suggest_closest(word, choices);
    to[0] = '\0';
    if (closest) {
        text_append(to, capacity, "did you mean \"%s\"?", closest);
        return;
    }
    for (size_t i = 0; choices[i]; i++) {
        const char *before = choices[i + 1] ? ", " : " or ";
        text_append(to, capacity, "%s%s", i == 0 ? "expected " : before, choices[i]);
    }
}
