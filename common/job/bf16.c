#include "common/job/bf16.h"

#include "common/base/util.h"

VECTORISED static void encode(uint16_t *restrict to, const float *restrict from, size_t count)
{
    for (size_t i = 0; i < count; i++)
        to[i] = bf16_round(from[i]);
}

VECTORISED static void decode(float *restrict to, const uint16_t *restrict from, size_t count)
{
    for (size_t i = 0; i < count; i++)
        to[i] = bf16_widen(from[i]);
}

/* Compilers disagree on the symbol of a cloned function, so the clones stay static. */
void bf16_encode(uint16_t *restrict to, const float *restrict from, size_t count)
{
    encode(to, from, count);
}

void bf16_decode(float *restrict to, const uint16_t *restrict from, size_t count)
{
    decode(to, from, count);
}
