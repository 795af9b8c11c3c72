/* Rows of bytes without their zeros. Images are often a third to three quarters background, and
 * every worker holds them all, so this is most of a cluster's memory. A row keeps its non-zero
 * words of four bytes, and a bit for each word. */
#ifndef PSD_DATA_SQUEEZED_H
#define PSD_DATA_SQUEEZED_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define SQUEEZED_WIDTH_MAX 4096

/* Zeroed, it holds nothing. */
struct squeezed {
    const unsigned char *words;
    uint32_t *masks;
    size_t *starts; /* In bytes: of each row, and the end of the last. */
    size_t width, masks_a_row;
};

/* Squeezes the rows where they lie, if that frees a good part of them. Otherwise it returns false
 * and changes nothing. */
bool squeezed_init(struct squeezed *squeezed, unsigned char *bytes, size_t rows, size_t width);
void squeezed_fini(struct squeezed *squeezed);

void squeezed_read(const struct squeezed *squeezed, size_t row, unsigned char *to);
/* Fetching a row's words needs its index, so that is asked for earlier. */
void squeezed_prefetch_index(const struct squeezed *squeezed, size_t row);
void squeezed_prefetch(const struct squeezed *squeezed, size_t row);

#endif
