/* The text in cells: one spelling for what looks the same. */
#ifndef PSD_DATA_SPELLING_H
#define PSD_DATA_SPELLING_H

#include <stdbool.h>
#include <stddef.h>

#include "worker/data/csv.h"

/* Whether the cell is ASCII without NUL, so that it is its own normal form. */
bool word_is_ascii(struct cell cell);

/* The bytes at its start that are valid UTF-8. */
size_t word_utf8_size(struct cell cell);

/* These return a new string, or NULL when out of memory. Text that is not UTF-8 is taken to be
 * Windows-1252, and NUL bytes are dropped. */

/* The cell in UTF-8. */
char *word_decode(struct cell cell);

/* Also with accents composed, and without Unicode's spaces at either end. */
char *word_normalise(struct cell cell);

/* What is left when case, character width, spaces and the marks _ - . do not count. A minus
 * sign does, as in '-1' and A-. */
char *word_key(struct cell cell);

struct cell word_cell(const char *text);

#endif
