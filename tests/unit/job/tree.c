#include "common/job/tree.h"

#include <criterion/criterion.h>
#include <math.h>
#include <string.h>

#include "common/job/bf16.h"

TestSuite(tree, .timeout = 60);

enum { SLOTS = 19, SIZE = 531 };

Test(tree, nodes_are_aligned_or_end_at_the_last_slot_and_are_never_the_root)
{
    for (int filled = 1; filled <= SLOTS; filled++) {
        for (int first = 0; first <= filled; first++) {
            for (int limit = 1; limit <= filled + 1; limit++) {
                int largest = 1;
                for (int span = 2; span < 2 * filled && first % span == 0; span *= 2) {
                    int slots = first + span <= filled ? span : filled - first;
                    largest = slots > 1 && slots <= limit && slots < filled ? slots : largest;
                }
                cr_assert_eq(tree_largest(filled, first, limit), largest, "%d, %d, %d", filled,
                             first, limit);
            }
        }
    }
}

/* Each worker in turn has `run` slots, and adds up what it can in the first one's place. */
static void add_by_runs(float *total, int filled, int run, bool is_bf16)
{
    static float floats[SLOTS][SIZE];
    static uint16_t halves[SLOTS][SIZE];
    struct term terms[SLOTS];
    for (int slot = 0; slot < filled; slot++) {
        for (int i = 0; i < SIZE; i++) /* Some sums are denormal, and some terms. */
            floats[slot][i] = ldexpf(sinf((float)(slot * SIZE + i)), i % 3 ? slot % 5 : -124);
        bf16_encode(halves[slot], floats[slot], SIZE);
        terms[slot] = (struct term){is_bf16 ? (void *)halves[slot] : (void *)floats[slot],
                                    tree_weight(slot < 3 ? 3 : 2, 41), 1, is_bf16};
    }
    for (int first = 0, slots; first < filled; first += slots) {
        if ((slots = tree_largest(filled, first, run - first % run)) == 1)
            continue;
        tree_add_in_place(floats[first], terms + first, slots, 100, SIZE);
        tree_add_in_place(floats[first], terms + first, slots, 0, 100);
        terms[first] = (struct term){floats[first], 1, slots, false};
    }
    tree_add_in_place(total, terms, filled, 0, SIZE);
}

Test(tree, any_cover_gives_the_same_bits)
{
    float single[SIZE], summed[SIZE];
    for (int variant = 2; variant < 2 * SLOTS + 2; variant++) {
        add_by_runs(single, variant / 2, 1, variant % 2);
        for (int run = 2; run <= variant / 2; run++) {
            add_by_runs(summed, variant / 2, run, variant % 2);
            cr_assert_arr_eq(single, summed, sizeof single, "variant %d, run %d", variant, run);
        }
    }
}

Test(tree, neighbours_are_added_first)
{
    float values[] = {1, 0x1p30f, -0x1p30f, 1, 3}, sum;
    struct term terms[5];
    for (int slot = 0; slot < 5; slot++)
        terms[slot] = (struct term){&values[slot], 1, 1, false};
    tree_add_in_place(&sum, terms, 5, 0, 1);
    cr_expect_eq(sum, 3); /* From left to right it would be 4. */
}
