/* The headers of IDX and .npy files. No I/O. */
#ifndef PSD_DATA_ARRAY_HEADER_H
#define PSD_DATA_ARRAY_HEADER_H

#include <stdbool.h>
#include <stddef.h>

#include "common/base/error.h"

#define ARRAY_RANK_MAX 8
#define ARRAY_HEADER_MAX 4096 /* Bytes. */

/* The values are NumPy's letters. */
enum element_kind {
    ELEMENT_BOOL = 'b',
    ELEMENT_SIGNED = 'i',
    ELEMENT_UNSIGNED = 'u',
    ELEMENT_FLOAT = 'f',
};

struct array_header {
    enum element_kind kind;
    size_t element_size;
    bool big_endian, fortran_order;
    int rank;
    size_t shape[ARRAY_RANK_MAX];
    size_t rows, width; /* The first dimension, and the product of the others. */
    size_t header_size, data_size;
};

/* Whether a file that begins so is IDX or .npy. */
bool array_header_recognise(const unsigned char *bytes, size_t size);

/* `bytes` is a recognised file's first ARRAY_HEADER_MAX bytes, or all of a shorter one. */
enum status array_header_parse(const unsigned char *bytes, size_t size, struct array_header *header,
                               struct error *err);

#endif
