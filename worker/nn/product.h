/* Matrix products by OpenBLAS, each in the way that is fastest for its shape and the kernel. */
#ifndef PSD_NN_PRODUCT_H
#define PSD_NN_PRODUCT_H

#include <stdbool.h>
#include <stddef.h>

/* A row-major matrix, to be used as it is or transposed. */
struct operand {
    const float *values;
    size_t stride;
    bool transposed;
};

/* The part that begins at this element. */
static inline struct operand operand_from(struct operand matrix, size_t row, size_t column)
{
    matrix.values +=
        matrix.transposed ? column * matrix.stride + row : row * matrix.stride + column;
    return matrix;
}

/* a[height, depth] b[depth, width] */
struct factors {
    struct operand a, b;
    size_t height, depth, width;
};

/* How many terms OpenBLAS adds up in one pass, before it adds them to the product. This varies with
 * its version and kernel, so a trial product finds it. Returns 0 if it is too deep for tiles. */
size_t product_pass_depth(void);

/* The same, or 0 unless tiles pay with OpenBLAS's kernel and its present number of threads. */
size_t product_tile_depth(void);

bool product_suits_tiles(struct factors factors, size_t tile_depth);

/* Sets product[height, width], or with `adds` adds to it. */
void product_multiply(struct factors factors, size_t tile_depth, bool adds, float *product);

#endif
