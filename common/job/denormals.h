/* Gradients are added up and applied with denormals flushed to zero: the averages of a parameter
 * that gets no gradient decay into them, and they are slow. No arithmetic may move across these
 * calls, so it belongs in a function that is not inlined. */
#ifndef PSD_JOB_DENORMALS_H
#define PSD_JOB_DENORMALS_H

#include <stdint.h>
#ifdef __x86_64__
#include <pmmintrin.h>
#endif

static inline void denormals_restore(uint64_t mode)
{
#if defined(__x86_64__)
    _mm_setcsr((unsigned)mode);
#elif defined(__aarch64__)
    __asm__ volatile("msr fpcr, %0" : : "r"(mode) : "memory");
#else
    (void)mode;
#endif
}

/* Returns the thread's mode, for denormals_restore. */
static inline uint64_t denormals_flush(void)
{
    uint64_t mode = 0;
#if defined(__x86_64__)
    mode = _mm_getcsr();
    denormals_restore(mode | _MM_FLUSH_ZERO_ON | _MM_DENORMALS_ZERO_ON);
#elif defined(__aarch64__)
    __asm__ volatile("mrs %0, fpcr" : "=r"(mode));
    denormals_restore(mode | UINT64_C(1) << 24);
#endif
    return mode;
}

#endif
