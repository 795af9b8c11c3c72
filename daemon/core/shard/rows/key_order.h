/* Puts keys in ascending order only as they are asked for, so that sorting a large table never
 * holds the event loop for longer than a few passes over it. It is a quicksort that puts off its
 * right halves. */
#ifndef PSD_CORE_KEY_ORDER_H
#define PSD_CORE_KEY_ORDER_H

#include <stddef.h>
#include <stdint.h>

struct __attribute__((packed, aligned(4))) keyed {
    int64_t key;
    uint32_t number;
};

/* Starts as zeros, but for the first two. */
struct key_order {
    struct keyed *items; /* With distinct keys. */
    size_t count;
    size_t sorted;  /* So many, the first, are in their places. */
    size_t *pivots; /* So are these later ones, the nearest last. */
    size_t pivot_count, pivot_capacity;
};

/* Puts at least the first `count` in their places. */
void key_order_sort_to(struct key_order *order, size_t count);

#endif
