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

/* Sets product[height, width], or with `adds` adds to it. */
void product_multiply(struct factors factors, bool adds, float *product);

/* The rest is for tests, which cannot choose their processor. */

/* As product_multiply would if OpenBLAS had this kernel and number of threads. */
void product_multiply_as(const char *kernel, int threads, struct factors factors, bool adds,
                         float *product);

bool product_suits_tiles(const char *kernel, int threads, struct factors factors);

/* How many of the terms that are left the next pass of tiles adds up. */
size_t product_pass_depth(size_t left);

#endif
