/* Small things that every module wants. */
#ifndef PSD_BASE_UTIL_H
#define PSD_BASE_UTIL_H

#include <stdint.h>

#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))
#define MIN_OF(a, b) ((a) < (b) ? (a) : (b))
#define MAX_OF(a, b) ((a) > (b) ? (a) : (b))

/* Times are microseconds on a monotonic clock. NEVER survives being added to any real time. */
#define MILLISECOND INT64_C(1000)
#define SECOND INT64_C(1000000)
#define NEVER (INT64_MAX / 4)

#define CACHE_LINE_BYTES 64

/* Compiles a loop for several CPUs and picks one at load time. With -ffp-contract=off every copy
 * gives an element the same bits, in the vector body and in the tail. */
#if defined(__x86_64__) && !defined(__SANITIZE_THREAD__)
#define VECTORISED __attribute__((target_clones("avx512f", "avx2", "default")))
#else
#define VECTORISED
#endif

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__,
               "tensors go to sockets and files as they lie in memory");

#endif
