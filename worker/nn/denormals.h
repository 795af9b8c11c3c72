/* Arithmetic on denormal numbers is many times slower on some CPUs, and the gradients of a
 * well-trained net are full of them. These switch the calling thread to reading them as zero. */
#ifndef PSD_NN_DENORMALS_H
#define PSD_NN_DENORMALS_H

#include <stdint.h>

/* Returns the previous mode. Threads started from now on inherit the new one. */
uint64_t denormals_flush(void);
void denormals_restore(uint64_t mode);

#endif
