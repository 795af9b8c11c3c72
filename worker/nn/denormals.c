#include "worker/nn/denormals.h"

#if defined(__x86_64__)
#include <pmmintrin.h>
#define FLUSH_BITS (_MM_FLUSH_ZERO_ON | _MM_DENORMALS_ZERO_ON)
#elif defined(__aarch64__)
#define FLUSH_BITS (UINT64_C(1) << 24) /* FPCR.FZ */
#else
#define FLUSH_BITS 0
#endif

uint64_t denormals_flush(void)
{
    uint64_t mode = 0;
#if defined(__x86_64__)
    mode = _mm_getcsr();
#elif defined(__aarch64__)
    __asm__ volatile("mrs %0, fpcr" : "=r"(mode));
#endif
    denormals_restore(mode | FLUSH_BITS);
    return mode;
}

void denormals_restore(uint64_t mode)
{
#if defined(__x86_64__)
    _mm_setcsr((unsigned)mode);
#elif defined(__aarch64__)
    __asm__ volatile("msr fpcr, %0" : : "r"(mode));
#else
    (void)mode;
#endif
}
