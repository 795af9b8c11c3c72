#include "worker/blas.h"

#include <cblas.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/auxv.h>
#include <unistd.h>

#include "common/base/version.h"
#include "worker/nn/denormals.h"
#include "worker/nn/elementary.h"

/* An idle thread spins for 2 to this power cycles: across the gap between two products, but not
 * across a wait for the cluster. */
#define THREAD_TIMEOUT "20"

/* Before 0.3.25, OpenBLAS takes Intel models that it does not know for a Pentium 4. */
static bool kernel_is_needlessly_slow(void)
{
#if defined(__x86_64__)
    return strcmp(openblas_get_corename(), "Prescott") == 0 && __builtin_cpu_supports("avx2") &&
           __builtin_cpu_supports("fma");
#else
    return false;
#endif
}

/* Returns whether the environment changed. */
static bool set_default(const char *name, const char *value)
{
    return !getenv(name) && setenv(name, value, 0) == 0;
}

void blas_restart(char **argv)
{
    /* Always one thread at first: the cluster file may be a pipe, which can be read only once. */
    const char *threads = getenv("OPENBLAS_NUM_THREADS");
    bool changed =
        (!threads || strcmp(threads, "1") != 0) && setenv("OPENBLAS_NUM_THREADS", "1", 1) == 0;
    changed |= set_default("OPENBLAS_THREAD_TIMEOUT", THREAD_TIMEOUT);
    if (kernel_is_needlessly_slow())
        changed |= set_default("OPENBLAS_CORETYPE", "Haswell");

    /* Through /proc/self/exe the process would be renamed "exe". */
    const char *path = (const char *)getauxval(AT_EXECFN); // NOLINT(performance-no-int-to-ptr)
    if (changed && path)
        execv(path, argv);
}

void blas_set_threads(int threads)
{
    uint64_t mode = denormals_flush(); /* For the new threads to inherit. */
    openblas_set_num_threads(threads);
    denormals_restore(mode);
}

void blas_describe(char *text, size_t capacity)
{
    char version[32] = "";
    sscanf(openblas_get_config(), "OpenBLAS %31s", version);
    int threads = openblas_get_num_threads();
    snprintf(text, capacity, "psd-worker %s (%s), OpenBLAS %s (%s), %d thread%s", PSD_RELEASE,
             elementary_kernel(), version, openblas_get_corename(), threads,
             threads == 1 ? "" : "s");
}
