#include "worker/nn/uniform.h"

#include <string.h>

#include "common/base/util.h"

/* The sums of this many units and rows stay in registers... */
#define TILE_UNITS 4
#define TILE_ROWS 16
/* ...while this many of the rows' inputs stay in the L1 cache. */
#define PANEL_INPUTS 256

struct panel {
    float values[PANEL_INPUTS][TILE_ROWS];
    size_t inputs, rows;
};

static void fill_panel(struct panel *panel, struct operand input, size_t first_input,
                       size_t first_row)
{
    size_t input_step = input.transposed ? 1 : input.stride;
    size_t row_step = input.transposed ? input.stride : 1;
    const float *values = operand_from(input, first_input, first_row).values;
    if (panel->rows < TILE_ROWS)
        memset(panel->values, 0, panel->inputs * sizeof *panel->values);
    for (size_t at = 0; at < panel->inputs; at++)
        for (size_t row = 0; row < panel->rows; row++)
            panel->values[at][row] = values[at * input_step + row * row_step];
}

/* A short last tile repeats its last unit. */
VECTORISED static void add_panel(const struct panel *panel, const float *weights, size_t units,
                                 size_t inputs, size_t rows, float *outputs)
{
    for (size_t first = 0; first < units; first += TILE_UNITS) {
        const float *own[TILE_UNITS];
        for (size_t unit = 0; unit < TILE_UNITS; unit++)
            own[unit] = weights + MIN_OF(first + unit, units - 1) * inputs;
        float sums[TILE_UNITS][TILE_ROWS] = {{0}};
        for (size_t at = 0; at < panel->inputs; at++) {
#pragma GCC unroll 1
            for (size_t row = 0; row < TILE_ROWS; row++)
                for (size_t unit = 0; unit < TILE_UNITS; unit++)
                    sums[unit][row] += own[unit][at] * panel->values[at][row];
        }
        for (size_t unit = 0; unit < MIN_OF(TILE_UNITS, units - first); unit++)
            for (size_t row = 0; row < panel->rows; row++)
                outputs[(first + unit) * rows + row] += sums[unit][row];
    }
}

void uniform_multiply(const float *weights, struct operand input, size_t units, size_t inputs,
                      size_t rows, float *outputs)
{
    struct panel panel;
    for (size_t at = 0; at < inputs; at += PANEL_INPUTS) {
        for (size_t row = 0; row < rows; row += TILE_ROWS) {
            panel.inputs = MIN_OF(inputs - at, PANEL_INPUTS);
            panel.rows = MIN_OF(rows - row, TILE_ROWS);
            fill_panel(&panel, input, at, row);
            add_panel(&panel, weights + at, units, inputs, rows, outputs + row);
        }
    }
}
