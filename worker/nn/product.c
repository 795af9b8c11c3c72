/* OpenBLAS copies both factors into a packed form, which for a layer of a few hundred units takes a
 * tenth of the time. With AVX-512 it also has kernels that multiply a small product where it lies.
 * Cut into tiles of that size, a product needs no clearing and its left factor no copy, so weights
 * that psd has just written on another core arrive during the arithmetic. The tiles add up their
 * terms in the order of one whole call, and so give its bits. */
#include "worker/nn/product.h"

#include <cblas.h>
#include <stdlib.h>
#include <string.h>

#include "common/base/util.h"

/* Of Zen 4 and later, and of some Xeons. The other kernels for AVX-512 have not been measured. */
#define TILED_KERNEL "Cooperlake"
#define SMALL_TERMS_MAX 1000000 /* Its limit on height times depth times width. */
#define KERNEL_ROWS 6
#define KERNEL_LANES 16

#define TILE_WIDTH 32
#define TILE_DEPTH_MAX 512
#define TILED_SIDE_MIN 32 /* Below it memory is the limit, and tiles stride through that. */
#define CACHED_FLOATS_MAX (1 << 18) /* A second-level cache. */

static void call_sgemm(struct factors factors, float scale_before, float *product, size_t stride)
{
    cblas_sgemm(CblasRowMajor, factors.a.transposed ? CblasTrans : CblasNoTrans,
                factors.b.transposed ? CblasTrans : CblasNoTrans, (int)factors.height,
                (int)factors.width, (int)factors.depth, 1, factors.a.values, (int)factors.a.stride,
                factors.b.values, (int)factors.b.stride, scale_before, product, (int)stride);
}

/* Element i of the trial's diagonal gets two terms, from i + 1 vectors apart. In one pass their sum
 * changes the large number that is there, but in two passes each is rounded away. */
size_t product_pass_depth(void)
{
    enum { ROWS = TILE_DEPTH_MAX / KERNEL_LANES, DEPTH = 4 * TILE_DEPTH_MAX };
    const float large = 0x1p25f, root_of_term = 1.25f;
    float product[ROWS][ROWS] = {0}, (*roots)[DEPTH] = calloc(ROWS, sizeof *roots);
    if (!roots)
        return 0;
    for (size_t row = 0; row < ROWS; row++) {
        roots[row][0] = roots[row][(row + 1) * KERNEL_LANES] = root_of_term;
        product[row][row] = large;
    }
    struct factors trial = {{*roots, DEPTH, false}, {*roots, DEPTH, true}, ROWS, DEPTH, ROWS};
    call_sgemm(trial, 1, *product, ROWS);
    free(roots);
    for (size_t row = 0; row < ROWS; row++)
        if (product[row][row] == large)
            return (row + 1) * KERNEL_LANES;
    return 0;
}

size_t product_tile_depth(void)
{
    bool pays =
        openblas_get_num_threads() == 1 && strcmp(openblas_get_corename(), TILED_KERNEL) == 0;
    return pays ? product_pass_depth() : 0;
}

/* OpenBLAS shares what is left between the last two passes. */
static size_t next_depth(size_t left, size_t tile_depth)
{
    if (left <= tile_depth || left >= 2 * tile_depth)
        return MIN_OF(left, tile_depth);
    return (left / 2 + KERNEL_LANES - 1) / KERNEL_LANES * KERNEL_LANES;
}

/* The kernels need `b` untransposed, and with a long stride its rows would evict one another. */
VECTORISED static void copy_panel(struct operand b, size_t depth, size_t width,
                                  float panel[][TILE_WIDTH])
{
    if (b.transposed)
        cblas_somatcopy(CblasRowMajor, CblasTrans, (int)width, (int)depth, 1, b.values,
                        (int)b.stride, *panel, TILE_WIDTH);
    else if (width == TILE_WIDTH) /* Of constant size, the copy is two instructions. */
        for (size_t row = 0; row < depth; row++)
            memcpy(panel[row], b.values + row * b.stride, sizeof *panel);
    else
        for (size_t row = 0; row < depth; row++)
            memcpy(panel[row], b.values + row * b.stride, width * sizeof **panel);
}

static void multiply_in_tiles(struct factors factors, size_t tile_depth, bool adds, float *product)
{
    _Alignas(CACHE_LINE_BYTES) float panel[TILE_DEPTH_MAX][TILE_WIDTH];
    struct factors tile = {.b = {*panel, TILE_WIDTH, false}};
    for (size_t done = 0; done < factors.depth; done += tile.depth) {
        tile.depth = next_depth(factors.depth - done, tile_depth);
        size_t rows = SMALL_TERMS_MAX / (tile.depth * TILE_WIDTH) / KERNEL_ROWS * KERNEL_ROWS;
        for (size_t column = 0; column < factors.width; column += TILE_WIDTH) {
            tile.width = MIN_OF(factors.width - column, TILE_WIDTH);
            copy_panel(operand_from(factors.b, done, column), tile.depth, tile.width, panel);
            for (size_t row = 0; row < factors.height; row += rows) {
                tile.a = operand_from(factors.a, row, done);
                tile.height = MIN_OF(factors.height - row, rows);
                call_sgemm(tile, adds || done > 0 ? 1 : 0, product + row * factors.width + column,
                           factors.width);
            }
        }
    }
}

bool product_suits_tiles(struct factors factors, size_t tile_depth)
{
    size_t height = factors.height, depth = MIN_OF(factors.depth, tile_depth);
    /* A pass reads its part of `a` once for each column of tiles, and the product once. */
    bool pays = MIN_OF(height, depth) >= TILED_SIDE_MIN &&
                height * MAX_OF(depth, factors.width) <= CACHED_FLOATS_MAX &&
                height * factors.depth * factors.width > SMALL_TERMS_MAX;
    /* The small kernels add up half a vector of columns or less in another order. */
    size_t loose_columns = factors.width % KERNEL_LANES;
    return pays && (loose_columns == 0 || loose_columns > KERNEL_LANES / 2);
}

void product_multiply(struct factors factors, size_t tile_depth, bool adds, float *product)
{
    if (product_suits_tiles(factors, tile_depth)) {
        multiply_in_tiles(factors, tile_depth, adds, product);
        return;
    }
    /* This is faster than OpenBLAS's clearing, and need not fetch lines that psd has just read. */
    if (!adds)
        memset(product, 0, factors.height * factors.width * sizeof *product);
    if (factors.height > 0 && factors.depth > 0)
        call_sgemm(factors, 1, product, factors.width);
}
