#include "worker/nn/activation.h"

#include <math.h>

#include "common/base/util.h"
#include "worker/nn/elementary.h"

/* Elements that go through all of a function's passes together, while they are in the L1 cache. */
#define TILE 1024

/* 0 for a finite x, else NaN. */
static inline float taint(float x)
{
    return x - x; // NOLINT(misc-redundant-expression)
}

VECTORISED static void apply_linear(float *restrict x, float *restrict slope, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        x[i] += taint(x[i]);
        slope[i] = 1;
    }
}

VECTORISED static void apply_relu(float *restrict x, float *restrict slope, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        slope[i] = x[i] > 0 ? 1.0f : 0.0f;
        x[i] = (x[i] > 0 ? x[i] : 0) + taint(x[i]);
    }
}

VECTORISED static void apply_tanh(float *restrict x, float *restrict slope, size_t count)
{
    for (size_t i = 0; i < count; i++)
        x[i] += taint(x[i]);
    elementary_tanh(x, count);
    for (size_t i = 0; i < count; i++)
        slope[i] = 1 - x[i] * x[i];
}

VECTORISED static void apply_sigmoid(float *restrict x, float *restrict slope, size_t count)
{
    for (size_t i = 0; i < count; i++)
        x[i] = taint(x[i]) - x[i];
    elementary_exp(x, count);
    for (size_t i = 0; i < count; i++) {
        x[i] = 1 / (1 + x[i]);
        slope[i] = x[i] * (1 - x[i]);
    }
}

/* x times the standard normal distribution function. */
VECTORISED static void apply_gelu(float *restrict x, float *restrict slope, size_t count)
{
    const float density_at_zero = (float)(M_2_SQRTPI * M_SQRT1_2 / 2);
    float error_function[TILE];
    for (size_t i = 0; i < count; i++) {
        error_function[i] = x[i] * (float)M_SQRT1_2;
        slope[i] = -0.5f * x[i] * x[i];
    }
    elementary_erf(error_function, count);
    elementary_exp(slope, count);
    for (size_t i = 0; i < count; i++) {
        float distribution = 0.5f * (1 + error_function[i]);
        slope[i] = distribution + x[i] * slope[i] * density_at_zero;
        x[i] = x[i] * distribution + taint(x[i]);
    }
}

static void apply_tile(enum activation activation, float *x, float *slope, size_t count)
{
    switch (activation) {
    case ACTIVATION_LINEAR:
        apply_linear(x, slope, count);
        break;
    case ACTIVATION_RELU:
        apply_relu(x, slope, count);
        break;
    case ACTIVATION_TANH:
        apply_tanh(x, slope, count);
        break;
    case ACTIVATION_SIGMOID:
        apply_sigmoid(x, slope, count);
        break;
    case ACTIVATION_GELU:
        apply_gelu(x, slope, count);
        break;
    }
}

void activation_apply(enum activation activation, float *x, float *slope, size_t count)
{
    float unwanted[TILE];
    for (size_t at = 0; at < count; at += TILE)
        apply_tile(activation, x + at, slope ? slope + at : unwanted, MIN_OF(count - at, TILE));
}
