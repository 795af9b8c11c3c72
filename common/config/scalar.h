/* Numbers and words as the cluster file spells them, whatever the host's locale. */
#ifndef PSD_CONFIG_SCALAR_H
#define PSD_CONFIG_SCALAR_H

#include <stdbool.h>
#include <stdint.h>

#define SCALAR_TEXT_MAX 64

/* Decimal and finite only: 0.5, 1e-3, 10_000. Spaces round the number are forgiven. */
bool scalar_real(const char *text, double *out);

/* As scalar_real, for a value that is whole: 1e3 is 1000 and 010 is 10. */
bool scalar_whole(const char *text, int64_t *out);

/* The place of `text` among `words` (ended by NULL), whatever its case, or -1. */
int scalar_word(const char *text, const char *const *words);

/* The shortest text that reads back as `value`. */
void scalar_format(double value, char text[SCALAR_TEXT_MAX]);

/* Whether `text` is UTF-8 without control characters. */
bool scalar_is_printable(const char *text);

#endif
