/* gemm MILLISECONDS ROWS LEARNT WIDTH WIDTH...
 * Repeats the matrix products of a dense net's training step, and nothing else, and prints how
 * many steps a second that makes. LEARNT of the inputs come from embedding tables, and so need a
 * gradient. */
#include <cblas.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>

#include "common/base/system.h"

#define LAYERS_MAX 16

/* Laid out as in psd-worker: weights [units, inputs], outputs [units, rows], and the first layer's
 * inputs [rows, inputs]. A layer's outputs are the next one's inputs. */
struct layer {
    int inputs, units;
    float *x, *dx, *w, *dw, *y, *dy;
};

/* Never freed. */
static float *matrix_new(int height, int width)
{
    size_t count = (size_t)height * (size_t)width;
    float *values = aligned_alloc(64, (count * sizeof *values + 63) / 64 * 64);
    if (!values)
        abort();
    for (size_t i = 0; i < count; i++)
        values[i] = 0.01F + (float)(i % 97) * 0.001F;
    return values;
}

static void step(const struct layer *layers, int count, int rows, int learnt)
{
    for (int i = 0; i < count; i++) {
        const struct layer *l = &layers[i];
        cblas_sgemm(CblasRowMajor, CblasNoTrans, i ? CblasNoTrans : CblasTrans, l->units, rows,
                    l->inputs, 1, l->w, l->inputs, l->x, i ? rows : l->inputs, 0, l->y, rows);
    }
    for (int i = count - 1; i >= 0; i--) {
        const struct layer *l = &layers[i];
        cblas_sgemm(CblasRowMajor, CblasNoTrans, i ? CblasTrans : CblasNoTrans, l->units, l->inputs,
                    rows, 1, l->dy, rows, l->x, i ? rows : l->inputs, 0, l->dw, l->inputs);
        if (i)
            cblas_sgemm(CblasRowMajor, CblasTrans, CblasNoTrans, l->inputs, rows, l->units, 1, l->w,
                        l->inputs, l->dy, rows, 0, l->dx, rows);
        else if (learnt)
            cblas_sgemm(CblasRowMajor, CblasTrans, CblasNoTrans, rows, learnt, l->units, 1, l->dy,
                        rows, l->w, l->inputs, 0, l->dx, learnt);
    }
}

int main(int argc, char **argv)
{
    int numbers[4 + LAYERS_MAX] = {0}, count = argc - 5;
    bool valid = count >= 1 && count <= LAYERS_MAX;
    for (int i = 1; valid && i < argc; i++)
        valid = (numbers[i - 1] = (int)strtol(argv[i], NULL, 10)) >= (i == 3 ? 0 : 1);
    int milliseconds = numbers[0], rows = numbers[1], learnt = numbers[2];
    const int *widths = numbers + 3;
    if (!valid || learnt > widths[0]) {
        fputs("usage: gemm MILLISECONDS ROWS LEARNT WIDTH WIDTH...\n", stderr);
        return 2;
    }

    static struct layer layers[LAYERS_MAX];
    for (int i = 0; i < count; i++) {
        int inputs = widths[i], units = widths[i + 1];
        layers[i] = (struct layer){.inputs = inputs,
                                   .units = units,
                                   .x = i ? layers[i - 1].y : matrix_new(rows, inputs),
                                   .dx = i ? layers[i - 1].dy : matrix_new(rows, inputs),
                                   .w = matrix_new(units, inputs),
                                   .dw = matrix_new(units, inputs),
                                   .y = matrix_new(rows, units),
                                   .dy = matrix_new(rows, units)};
    }

    step(layers, count, rows, learnt);
    int64_t start_us = system_now_us(), elapsed_us = 0, steps = 0;
    for (; elapsed_us < milliseconds * INT64_C(1000);
         elapsed_us = system_now_us() - start_us, steps++)
        step(layers, count, rows, learnt);
    char version[32] = "";
    sscanf(openblas_get_config(), "OpenBLAS %31s", version);
    printf("{\"rate\": %.3f, \"blas\": \"%s (%s)\"}\n", 1e6 * (double)steps / (double)elapsed_us,
           version, openblas_get_corename());
    return 0;
}
