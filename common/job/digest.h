/* Content hashes as text: of first values, of data and of the trained weights. */
#ifndef PSD_JOB_DIGEST_H
#define PSD_JOB_DIGEST_H

#include <stddef.h>

#include "common/job/tables.h"

#define DIGEST_TEXT_SIZE 33

/* XXH3-128 of the bytes, as 32 hexadecimal digits. */
void digest_text(const void *bytes, size_t size, char text[DIGEST_TEXT_SIZE]);

/* Makes the digest of a model's variables that of the model with these tables, if there are any. */
void digest_add_tables(char text[DIGEST_TEXT_SIZE], const struct table_summary *tables,
                       size_t count);

#endif
