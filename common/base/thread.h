#ifndef PSD_BASE_THREAD_H
#define PSD_BASE_THREAD_H

#include <pthread.h>
#include <stdbool.h>

/* Starts a thread that never takes a signal, so that the host program's handlers run where it
 * expects them. */
bool thread_start(pthread_t *thread, void *(*run)(void *), void *argument);

#endif
