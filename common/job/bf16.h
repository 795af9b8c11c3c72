/* bfloat16: the upper half of a float32, rounded to nearest, ties to even. */
#ifndef PSD_JOB_BF16_H
#define PSD_JOB_BF16_H

#include <stddef.h>
#include <stdint.h>
#include <string.h>

static inline float bf16_widen(uint16_t half)
{
    uint32_t bits = (uint32_t)half << 16;
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

static inline uint16_t bf16_round(float value)
{
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    uint32_t rounded = bits + 0x7fff + (bits >> 16 & 1);
    /* Rounding could carry a NaN round to zero, and hide a divergence. */
    return (uint16_t)(((bits & 0x7fffffff) > 0x7f800000 ? bits | 0x400000 : rounded) >> 16);
}

void bf16_encode(uint16_t *restrict to, const float *restrict from, size_t count);
void bf16_decode(float *restrict to, const uint16_t *restrict from, size_t count);

#endif
