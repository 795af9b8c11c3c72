/* The products of a first layer with few units, as a factorisation machine's has one. BLAS would
 * take longer to repack the layer's wide inputs than to multiply them. */
#ifndef PSD_NN_THIN_H
#define PSD_NN_THIN_H

#include "worker/nn/product.h"

#define THIN_UNITS_MAX 16

/* outputs[units, rows] += weights[units, width] features[rows, width]' */
void thin_forward(const float *weights, const float *features, size_t units, size_t width,
                  size_t rows, float *outputs);

/* As product_multiply, where `b` is not transposed, and the height or the depth is small. */
void thin_multiply(struct factors factors, bool adds, float *product);

#endif
