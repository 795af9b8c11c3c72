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

#endif
