/* Sets OpenBLAS up. It reads its environment and starts a thread for each core before main runs,
 * so the only way to configure it is to start the program again. A program that links this file
 * does that by itself, to begin with one thread. */
#ifndef PSD_WORKER_BLAS_H
#define PSD_WORKER_BLAS_H

#include <stddef.h>

#include "common/base/error.h"

/* Executes the program again if OpenBLAS chose the wrong kernel. Call it before reading any input.
 * If that fails it returns, as everything still works, only more slowly. */
void blas_restart(char **argv);

/* Takes all the memory and the threads that products will need, as OpenBLAS itself hangs when it
 * lacks either. Call it once, before the first product and before any thread that allocates. */
enum status blas_start(int threads, struct error *err);

/* All that decides a gradient's bits besides the job: the release, the kernels and the threads. */
void blas_describe(char *text, size_t capacity);

#endif
