/* Sets OpenBLAS up. It reads its environment and starts a thread for each core before main runs,
 * so the only way to configure it is to start the program again. */
#ifndef PSD_WORKER_BLAS_H
#define PSD_WORKER_BLAS_H

#include <stddef.h>

/* Executes the program again unless its environment is right already. Call it before reading any
 * input. If that fails it returns, as everything still works, only more slowly. */
void blas_restart(char **argv);

void blas_set_threads(int threads);

/* All that decides a gradient's bits besides the job: the release, the kernels and the threads. */
void blas_describe(char *text, size_t capacity);

#endif
