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

/* a[height, depth] b[depth, width] */
struct factors {
    struct operand a, b;
    size_t height, depth, width;
};

/* Sets product[height, width], or with `adds` adds to it. It rounds as one call of sgemm does. */
void product_multiply(struct factors factors, bool adds, float *product);

/* The choice that product_multiply makes, given OpenBLAS's kernel and its number of threads. */
bool product_suits_tiles(struct factors factors, const char *kernel, int threads);

/* Right for any kernel and any shape that is not empty, but fast and rounded as one call only where
 * tiles suit. */
void product_multiply_in_tiles(struct factors factors, bool adds, float *product);

#endif
