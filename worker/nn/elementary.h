/* Elementary functions over arrays, in place, through SLEEF's vector code for this CPU. An
 * element's result does not depend on its place in the array. */
#ifndef PSD_NN_ELEMENTARY_H
#define PSD_NN_ELEMENTARY_H

#include <stddef.h>

void elementary_exp(float *x, size_t count);
void elementary_log1p(float *x, size_t count);
void elementary_tanh(float *x, size_t count);
void elementary_erf(float *x, size_t count);

/* The instruction set in use. Different ones round differently. */
const char *elementary_kernel(void);

#endif
