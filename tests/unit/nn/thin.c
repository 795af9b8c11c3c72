#include <criterion/criterion.h>

#include "worker/nn/thin.h"

enum { UNITS = 7, ROWS = 37, WIDTH = 83 }; /* Each has whole blocks, and some of every remainder. */

/* Small whole numbers, so that every order of adding gives the same. */
static void fill(float *values, size_t count, size_t salt)
{
    for (size_t i = 0; i < count; i++)
        values[i] = (float)((i * salt + i / 5) % 7) - 3;
}

Test(thin, products_match_their_definitions)
{
    float weights[UNITS][WIDTH], features[ROWS][WIDTH], deltas[UNITS][ROWS];
    float outputs[UNITS][ROWS] = {0}, of_weights[UNITS][WIDTH], of_features[ROWS][WIDTH];
    fill(*weights, sizeof weights / sizeof(float), 3);
    fill(*features, sizeof features / sizeof(float), 5);
    fill(*deltas, sizeof deltas / sizeof(float), 2);
    fill(*of_weights, sizeof of_weights / sizeof(float), 1);
    fill(*of_features, sizeof of_features / sizeof(float), 5);
    thin_forward(*weights, *features, UNITS, WIDTH, ROWS, *outputs);
    thin_multiply(
        (struct factors){{*deltas, ROWS, false}, {*features, WIDTH, false}, UNITS, ROWS, WIDTH},
        false, *of_weights);
    thin_multiply(
        (struct factors){{*deltas, ROWS, true}, {*weights, WIDTH, false}, ROWS, UNITS, WIDTH}, true,
        *of_features);
    for (int unit = 0; unit < UNITS; unit++) {
        for (int row = 0; row < ROWS; row++) {
            for (int at = 0; at < WIDTH; at++) {
                outputs[unit][row] -= weights[unit][at] * features[row][at];
                of_weights[unit][at] -= deltas[unit][row] * features[row][at];
                of_features[row][at] -= deltas[unit][row] * weights[unit][at];
            }
        }
    }
    static const float zeros[UNITS * WIDTH];
    cr_assert_arr_eq(outputs, zeros, sizeof outputs);
    cr_assert_arr_eq(of_weights, zeros, sizeof of_weights);
    cr_assert_arr_eq(of_features, features, sizeof features);
}
