/* Decimal text to float32: the same bits as strtof, several times faster, in any locale. */
#ifndef PSD_DATA_NUMBER_H
#define PSD_DATA_NUMBER_H

#include <stdbool.h>
#include <stddef.h>

#include "worker/data/csv.h"

#define NUMBER_TEXT_MAX 512 /* Longer text is not a number. */

struct number {
    float value; /* Infinite if the number is too large. */
    char mark;   /* The decimal mark: '.', ',' or 0. */
};

/* Whether all of the text is a sign, digits with at most one mark, and an exponent, of which only a
 * digit is required. "inf", "nan" and hexadecimal are not numbers. */
bool number_parse(const char *text, size_t size, struct number *number);

/* The same text, which must be a number, with the bits of strtod. */
double number_parse_double(const char *text, size_t size);

/* The fast road for a row. Converts cells[columns[i]] for as long as they are plain: a minus sign,
 * 1 to 8 digits, `mark` (0 for none) and up to 8 more. Returns how many were. It gives the bits of
 * number_parse, but 0 for -0, and reads up to CELL_PADDING bytes past a cell. */
size_t number_parse_plain(const struct cell *cells, const size_t *columns, size_t count, char mark,
                          float *values);

/* Whether a number's mark could as well separate thousands, as in 1,234 or -12.500. */
bool number_could_be_grouped(const char *text, size_t size);

#endif
