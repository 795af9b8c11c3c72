#include "worker/blas.h"

#include <cblas.h>
#include <errno.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/auxv.h>
#include <sys/mman.h>
#include <unistd.h>

#include "common/base/thread.h"
#include "common/base/util.h"
#include "common/base/version.h"
#include "worker/nn/denormals.h"
#include "worker/nn/elementary.h"

/* An idle thread spins for 2 to this power cycles: across the gap between two products, but not
 * across a wait for the cluster. */
#define THREAD_TIMEOUT "20"

#define THREADS_MAX 1024
/* libpsd starts as many next. They also cover a trial thread that the kernel still counts. */
#define SPARE_THREADS 2
/* The size on x86-64, and a little for its header. */
#define BUFFER_BYTES_MAX ((size_t)129 << 20)

/* OpenBLAS exports these, but its headers do not promise them. */
void *blas_memory_alloc(int position) __attribute__((weak));
void blas_memory_free(void *buffer) __attribute__((weak));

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

static void execute_again(char **argv)
{
    /* Through /proc/self/exe the process would be renamed "exe". */
    const char *path = (const char *)getauxval(AT_EXECFN); // NOLINT(performance-no-int-to-ptr)
    if (path)
        execv(path, argv);
}

/* Runs before any library's constructor. OpenBLAS's would start a thread for each core, and raise
 * SIGINT if a limit forbade that. The job's own number is not known yet. */
static void restart_with_one_thread(int argc, char **argv, char **envp)
{
    (void)argc;
    environ = envp; /* The C library has not set it yet. */
    const char *threads = getenv("OPENBLAS_NUM_THREADS");
    bool changed =
        (!threads || strcmp(threads, "1") != 0) && setenv("OPENBLAS_NUM_THREADS", "1", 1) == 0;
    if (set_default("OPENBLAS_THREAD_TIMEOUT", THREAD_TIMEOUT) || changed)
        execute_again(argv);
}

static void (*const before_libraries)(int, char **, char **)
    __attribute__((section(".preinit_array"), used)) = restart_with_one_thread;

void blas_restart(char **argv)
{
    if (kernel_is_needlessly_slow() && set_default("OPENBLAS_CORETYPE", "Haswell"))
        execute_again(argv);
}

static int threads_max(void)
{
    const char *key = "MAX_THREADS=", *found = strstr(openblas_get_config(), key);
    long most = found ? strtol(found + strlen(key), NULL, 10) : 1;
    return (int)MIN_OF(MAX_OF(most, 1), THREADS_MAX);
}

/* OpenBLAS maps a buffer for each thread on first use, and retries for ever if it cannot. It never
 * unmaps one, so each is taken here, straight after proving that there is room. */
static enum status reserve_buffers(int threads, struct error *err)
{
    void *buffers[THREADS_MAX];
    int count = 0, problem = 0;
    for (; count < threads; count++) {
        void *room = mmap(NULL, BUFFER_BYTES_MAX, PROT_READ | PROT_WRITE,
                          MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        if (room == MAP_FAILED) {
            problem = errno;
            break;
        }
        munmap(room, BUFFER_BYTES_MAX);
        buffers[count] = blas_memory_alloc ? blas_memory_alloc(0) : NULL;
    }
    while (count > 0)
        if (buffers[--count])
            blas_memory_free(buffers[count]);
    if (!problem)
        return STATUS_OK;
    return error_set(err, STATUS_FAILED,
                     "out of memory: OpenBLAS needs %zu MiB of address space for %d thread%s (%s); "
                     "raise ulimit -v or -d%s",
                     (size_t)threads * (BUFFER_BYTES_MAX >> 20), threads, threads == 1 ? "" : "s",
                     strerror(problem), threads == 1 ? "" : ", or lower train.threads");
}

static void *pass_gate(void *gate)
{
    pthread_mutex_lock(gate);
    pthread_mutex_unlock(gate);
    return NULL;
}

/* OpenBLAS does not notice when a thread fails to start, and then waits for it for ever. */
static enum status try_threads(int threads, struct error *err)
{
    pthread_t trials[THREADS_MAX + SPARE_THREADS];
    pthread_mutex_t gate = PTHREAD_MUTEX_INITIALIZER;
    int wanted = threads - 1 + SPARE_THREADS, count = 0;
    pthread_mutex_lock(&gate);
    while (count < wanted && thread_start(&trials[count], pass_gate, &gate))
        count++;
    pthread_mutex_unlock(&gate);
    for (int i = 0; i < count; i++)
        pthread_join(trials[i], NULL);
    if (count == wanted)
        return STATUS_OK;
    return error_set(err, STATUS_FAILED,
                     "cannot start %d threads; lower train.threads, or raise the limit on "
                     "processes (ulimit -u) or on memory (ulimit -v)",
                     threads);
}

enum status blas_start(int threads, struct error *err)
{
    threads = MIN_OF(threads, threads_max());
    enum status status = reserve_buffers(threads, err);
    if (status == STATUS_OK && threads > 1)
        status = try_threads(threads, err);
    if (status != STATUS_OK)
        return status;
    uint64_t mode = denormals_flush(); /* For the new threads to inherit. */
    openblas_set_num_threads(threads);
    denormals_restore(mode);
    return STATUS_OK;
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
