/* A layer's product in which every row is rounded alike. BLAS is faster, but its last bit depends
 * on a row's place in the batch. */
#ifndef PSD_NN_UNIFORM_H
#define PSD_NN_UNIFORM_H

#include "worker/nn/product.h"

/* outputs[units, rows] += weights[units, inputs] input[inputs, rows] */
void uniform_multiply(const float *weights, struct operand input, size_t units, size_t inputs,
                      size_t rows, float *outputs);

#endif
