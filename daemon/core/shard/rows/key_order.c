#include "daemon/core/shard/rows/key_order.h"

#include "common/job/tables.h"
#include "daemon/core/alloc.h"

#define INSERTED_MAX 16

static void sort_by_insertion(struct keyed *items, size_t count)
{
    for (size_t i = 1; i < count; i++) {
        struct keyed item = items[i];
        size_t at = i;
        for (; at > 0 && items[at - 1].key > item.key; at--)
            items[at] = items[at - 1];
        items[at] = item;
    }
}

/* Returns the pivot's place. It is drawn by a hash, as keys often come in order. The loop has no
 * branch that depends on them. */
static size_t partition(struct keyed *items, size_t count)
{
    size_t chosen = table_mix(items[0].key ^ (int64_t)count) % count, lower = 0;
    struct keyed pivot = items[chosen];
    items[chosen] = items[count - 1];
    for (size_t i = 0; i < count - 1; i++) {
        struct keyed item = items[i];
        items[i] = items[lower];
        items[lower] = item;
        lower += item.key < pivot.key;
    }
    items[count - 1] = items[lower];
    items[lower] = pivot;
    return lower;
}

void key_order_sort_to(struct key_order *order, size_t count)
{
    while (order->sorted < count) {
        size_t end = order->pivot_count ? order->pivots[order->pivot_count - 1] : order->count;
        struct keyed *items = order->items + order->sorted;
        if (end - order->sorted > INSERTED_MAX) {
            RESERVE(order->pivots, order->pivot_count, order->pivot_capacity);
            order->pivots[order->pivot_count++] =
                order->sorted + partition(items, end - order->sorted);
            continue;
        }
        sort_by_insertion(items, end - order->sorted);
        order->sorted = end + (order->pivot_count > 0);
        order->pivot_count -= order->pivot_count > 0;
    }
}
