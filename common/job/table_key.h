/* The key of an id that is written as text. Model files store these keys, so this never changes. */
#ifndef PSD_JOB_TABLE_KEY_H
#define PSD_JOB_TABLE_KEY_H

#include <stddef.h>
#include <stdint.h>

/* An int64 as printf writes it is its own key, also with ".0" or ",0" after it, which pandas adds
 * to a column with gaps. Any other text, such as 007, +7, 1e3 or 4.50, has the key XXH3-64 of its
 * bytes, so that ids which are spelt differently stay apart.
 *
 * The text is an id and no more: without a file's quotes or the spaces round it, in UTF-8 with its
 * accents composed, and empty for a gap. */
int64_t table_key_of(const char *text, size_t length);

#endif
