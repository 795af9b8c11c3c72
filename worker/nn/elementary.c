#include "worker/nn/elementary.h"

#include <sleef.h>
#include <string.h>

/* Defines `name`, which applies `function` a `vector` at a time. The tail goes through the same
 * function, padded, because SLEEF's scalar and vector versions may round differently. */
#define DEFINE_MAP(name, vector, function)                   \
    static void name(float *x, size_t count)                 \
    {                                                        \
        const size_t lanes = sizeof(vector) / sizeof(float); \
        vector block;                                        \
        for (; count >= lanes; x += lanes, count -= lanes) { \
            memcpy(&block, x, sizeof block);                 \
            block = function(block);                         \
            memcpy(x, &block, sizeof block);                 \
        }                                                    \
        if (count > 0) {                                     \
            vector tail = {0};                               \
            memcpy(&tail, x, count * sizeof(float));         \
            tail = function(tail);                           \
            memcpy(x, &tail, count * sizeof(float));         \
        }                                                    \
    }

struct kernel {
    const char *name;
    void (*exp)(float *x, size_t count);
    void (*log1p)(float *x, size_t count);
    void (*tanh)(float *x, size_t count);
    void (*erf)(float *x, size_t count);
};

#if defined(__x86_64__)
#define BASELINE "sse2"
#define DEFINE_BASELINE(name, stem, error) DEFINE_MAP(name, __m128, Sleef_##stem##4_##error##sse2)
#elif defined(__aarch64__)
#define BASELINE "neon"
#define DEFINE_BASELINE(name, stem, error) DEFINE_MAP(name, float32x4_t, Sleef_##stem##4_##error)
#else
#define BASELINE "scalar"
#define DEFINE_BASELINE(name, stem, error) DEFINE_MAP(name, float, Sleef_##stem##_##error)
#endif

/* u10 is within 1 unit in the last place. For tanh, 3.5 units are twice as fast. */
DEFINE_BASELINE(exp_baseline, expf, u10)
DEFINE_BASELINE(log1p_baseline, log1pf, u10)
DEFINE_BASELINE(tanh_baseline, tanhf, u35)
DEFINE_BASELINE(erf_baseline, erff, u10)

#if defined(__x86_64__)
/* sleef.h declares these only in a file that is compiled for AVX as a whole. */
#define AVX2 __attribute__((target("avx2,fma")))
#define DEFINE_AVX2(name, function) \
    AVX2 __m256 function(__m256);   \
    AVX2 DEFINE_MAP(name, __m256, function)
#define AVX512 __attribute__((target("avx512f")))
#define DEFINE_AVX512(name, function) \
    AVX512 __m512 function(__m512);   \
    AVX512 DEFINE_MAP(name, __m512, function)

DEFINE_AVX2(exp_avx2, Sleef_expf8_u10avx2)
DEFINE_AVX2(log1p_avx2, Sleef_log1pf8_u10avx2)
DEFINE_AVX2(tanh_avx2, Sleef_tanhf8_u35avx2)
DEFINE_AVX2(erf_avx2, Sleef_erff8_u10avx2)

/* Most of a softmax over many classes. It gives AVX2's bits, so it is not a kernel of its own. */
DEFINE_AVX512(exp_avx512, Sleef_expf16_u10avx512f)
#endif

static const struct kernel *kernel(void)
{
#if defined(__x86_64__)
    static const struct kernel avx2 = {"avx2", exp_avx2, log1p_avx2, tanh_avx2, erf_avx2};
    static const struct kernel wider = {"avx2", exp_avx512, log1p_avx2, tanh_avx2, erf_avx2};
    if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma"))
        return __builtin_cpu_supports("avx512f") ? &wider : &avx2;
#endif
    static const struct kernel baseline = {BASELINE, exp_baseline, log1p_baseline, tanh_baseline,
                                           erf_baseline};
    return &baseline;
}

void elementary_exp(float *x, size_t count)
{
    kernel()->exp(x, count);
}

void elementary_log1p(float *x, size_t count)
{
    kernel()->log1p(x, count);
}

void elementary_tanh(float *x, size_t count)
{
    kernel()->tanh(x, count);
}

void elementary_erf(float *x, size_t count)
{
    kernel()->erf(x, count);
}

const char *elementary_kernel(void)
{
    return kernel()->name;
}
