/* Strings in fixed buffers. Everything here truncates rather than fails. */
#ifndef PSD_BASE_TEXT_H
#define PSD_BASE_TEXT_H

#include <stdbool.h>
#include <stddef.h>

#include "common/base/error.h"

void text_copy(char *to, size_t capacity, const char *from);
void text_append(char *to, size_t capacity, const char *format, ...) PRINTF_LIKE(3);

/* Copies `from` with control characters and invalid UTF-8 spelt as \xNN, so that the result can
 * neither start a new line nor drive a terminal. */
void text_printable(char *to, size_t capacity, const char *from);

/* Whether the first `length` bytes of the string are whole, printable UTF-8 characters. */
bool text_is_printable(const char *text, size_t length);

/* Returned by value, so that several can be arguments of one call. */
struct figure {
    char text[32];
};

/* A measured number as people write it, to `digits` significant digits (up to 15) but with its
 * whole part complete: 285,626 or 0.031. Only from 1e15 up and below 1e-6 is there an exponent. */
struct figure text_number(double value, int digits);

/* The same to four digits, with the trailing zeros that keep successive lines aligned: 0.03100. */
struct figure text_figure(double value);

#endif
