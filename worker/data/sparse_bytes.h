/* Rows of bytes without their zeros. Images are often a third to three quarters background, and
 * every worker holds them all, so this is most of a cluster's memory. A row keeps its non-zero
 * words of four bytes, and a bit for each word. */
#ifndef PSD_DATA_SPARSE_BYTES_H
#define PSD_DATA_SPARSE_BYTES_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Zeroed, it holds nothing. */
struct sparse_bytes {
    const unsigned char *words;
    uint32_t *masks;
    size_t *starts; /* In bytes: of each row, and the end of the last. */
    size_t width, masks_a_row;
    size_t size; /* Of the words, in bytes. */
};

/* Takes the zeros out of the rows where they lie, if that frees a good part of them. Otherwise it
 * returns false and changes nothing. */
bool sparse_bytes_init(struct sparse_bytes *sparse, unsigned char *bytes, size_t rows,
                       size_t width);
void sparse_bytes_fini(struct sparse_bytes *sparse);

/* Gives each of a row's bytes, divided by `divisor`. */
void sparse_bytes_read(const struct sparse_bytes *sparse, size_t row, float divisor, float *to);
/* Asks for a row's index and its first words. Do so for a whole batch in one loop, where the walks
 * of the page table overlap, and prefetch the rest of each row shortly before reading it. */
void sparse_bytes_locate(const struct sparse_bytes *sparse, size_t row);
void sparse_bytes_prefetch(const struct sparse_bytes *sparse, size_t row);

#endif
