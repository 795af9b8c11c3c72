/* The order in which a step's gradients are added up: a binary tree over the slots that count. A
 * node's left child has the largest power of two of its slots that leaves the right child some.
 * Workers and shards share this code, so a node has the same bits whoever adds it up. */
#ifndef PSD_JOB_TREE_H
#define PSD_JOB_TREE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* One slot's gradient, or the sum of a node. In an array of terms each stands at its first slot,
 * and the places of a sum's other slots are never read. */
struct term {
    const void *elements;
    float weight; /* A slot's share of the rows, and 1 for a sum. */
    int slots;
    bool is_bf16;
};

static inline float tree_weight(int64_t rows, int64_t all_rows)
{
    return (float)((double)rows / (double)all_rows);
}

/* The slots in the left child of a node that has two or more. */
static inline int tree_left(int slots)
{
    return 1 << (31 - __builtin_clz((unsigned)slots - 1));
}

/* The slots in the largest node that begins at `first` and has at most `limit`, in a tree of
 * `filled` slots; at least 1. That is never the root, whose addition is part of the update. */
int tree_largest(int filled, int first, int limit);

/* Sets sum[0] onwards to `count` elements of the node, from element `first`. Call it with denormals
 * flushed. `sum` must not overlap a term. */
void tree_add(float *sum, const struct term *terms, int slots, size_t first, size_t count);

/* Sets elements `first` to `end` of `sum`, which may be a term's own, and flushes by itself. */
void tree_add_in_place(float *sum, const struct term *terms, int slots, size_t first, size_t end);

#endif
