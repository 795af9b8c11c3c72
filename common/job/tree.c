#include "common/job/tree.h"

#include <string.h>

#include "common/base/util.h"
#include "common/job/bf16.h"
#include "common/job/denormals.h"

#define BLOCK 512 /* Elements: the sums of every level stay in the first-level cache. */

int tree_largest(int filled, int first, int limit)
{
    int start = 0, slots = filled;
    while (slots > 1 && (start < first || slots > limit || slots == filled)) {
        int left = tree_left(slots);
        bool goes_right = first >= start + left;
        start += goes_right ? left : 0;
        slots = goes_right ? slots - left : left;
    }
    return MAX_OF(slots, 1);
}

static inline float element(const void *elements, bool is_bf16, size_t i)
{
    return is_bf16 ? bf16_widen(((const uint16_t *)elements)[i]) : ((const float *)elements)[i];
}

/* The formats are constants wherever this is inlined. */
static inline __attribute__((always_inline)) void add_as(float *restrict sum, struct term a,
                                                         bool a_is_bf16, struct term b,
                                                         bool b_is_bf16, size_t count)
{
    for (size_t i = 0; i < count; i++)
        sum[i] = 0 + a.weight * element(a.elements, a_is_bf16, i) +
                 b.weight * element(b.elements, b_is_bf16, i);
}

/* A lone slot is a left child only beside another, so `a` is never the only one in bf16. */
VECTORISED static void add(float *restrict sum, struct term a, struct term b, size_t count)
{
    if (a.is_bf16)
        add_as(sum, a, true, b, true, count);
    else if (b.is_bf16)
        add_as(sum, a, false, b, true, count);
    else
        add_as(sum, a, false, b, false, count);
}

static void add_block(float *sum, const struct term *terms, int slots, size_t first, size_t count);

/* A block of the node, where it lies or else added up in `room`. */
static struct term block_of(const struct term *terms, int slots, size_t first, size_t count,
                            float *room)
{
    if (terms->slots < slots) {
        add_block(room, terms, slots, first, count);
        return (struct term){room, 1, slots, false};
    }
    struct term term = *terms;
    term.elements =
        (const char *)term.elements + first * (term.is_bf16 ? sizeof(uint16_t) : sizeof(float));
    return term;
}

/* A lone term is paired with itself at weight 0, which changes no finite sum. */
static void add_block(float *sum, const struct term *terms, int slots, size_t first, size_t count)
{
    _Alignas(CACHE_LINE_BYTES) float rooms[2][BLOCK];
    int left = terms->slots == slots ? slots : tree_left(slots);
    struct term a = block_of(terms, left, first, count, rooms[0]), b = a;
    if (left < slots)
        b = block_of(terms + left, slots - left, first, count, rooms[1]);
    else
        b.weight = 0;
    add(sum, a, b, count);
}

__attribute__((noinline)) void tree_add(float *sum, const struct term *terms, int slots,
                                        size_t first, size_t count)
{
    for (size_t done = 0; done < count; done += BLOCK)
        add_block(sum + done, terms, slots, first + done, MIN_OF(count - done, BLOCK));
}

void tree_add_in_place(float *sum, const struct term *terms, int slots, size_t first, size_t end)
{
    _Alignas(CACHE_LINE_BYTES) float block[BLOCK];
    uint64_t mode = denormals_flush();
    for (; first < end; first += BLOCK) {
        size_t count = MIN_OF(end - first, BLOCK);
        tree_add(block, terms, slots, first, count);
        memcpy(sum + first, block, count * sizeof *block);
    }
    denormals_restore(mode);
}
