/* OpenBLAS copies both factors into a packed form, which for a layer of a few hundred units takes a
 * tenth of the time. With AVX-512 it also has kernels that multiply a small product where it lies.
 * Cut into tiles of that size, a product needs no clearing and its left factor no copy, so weights
 * that psd has just written on another core arrive during the arithmetic. The tiles add up their
 * terms in the order of one whole call, and so give its bits. */
#include "worker/nn/product.h"

#include <cblas.h>
#include <string.h>

#include "common/base/util.h"

/* Of Zen 4 and later, and of some Xeons. The other kernels for AVX-512 have not been measured. */
#define TILED_KERNEL "Cooperlake"

/* That kernel in OpenBLAS 0.3.21. Should one change, only the speed or the last bits do. */
#define SMALL_TERMS_MAX 1000000 /* Height times depth times width. */
#define KERNEL_ROWS 6
#define KERNEL_LANES 16
#define DEPTH_MAX 320 /* It adds up this many terms before it adds them to the product. */

#define TILE_WIDTH 32
#define TILED_SIDE_MIN 32 /* Below it memory is the limit, and tiles stride through that. */
#define CACHED_FLOATS_MAX (1 << 18) /* A second-level cache. */

static void call_sgemm(struct factors factors, float scale_before, float *product, size_t stride)
{
    cblas_sgemm(CblasRowMajor, factors.a.transposed ? CblasTrans : CblasNoTrans,
                factors.b.transposed ? CblasTrans : CblasNoTrans, (int)factors.height,
                (int)factors.width, (int)factors.depth, 1, factors.a.values, (int)factors.a.stride,
                factors.b.values, (int)factors.b.stride, scale_before, product, (int)stride);
}

static struct operand starting_at(struct operand matrix, size_t row, size_t column)
{
    matrix.values +=
        matrix.transposed ? column * matrix.stride + row : row * matrix.stride + column;
    return matrix;
}

/* OpenBLAS shares what is left between the last two passes. */
size_t product_pass_depth(size_t left)
{
    if (left <= DEPTH_MAX || left >= 2 * (size_t)DEPTH_MAX)
        return MIN_OF(left, DEPTH_MAX);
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

static void multiply_in_tiles(struct factors factors, bool adds, float *product)
{
    _Alignas(CACHE_LINE_BYTES) float panel[DEPTH_MAX][TILE_WIDTH];
    struct factors tile = {.b = {*panel, TILE_WIDTH, false}};
    for (size_t done = 0; done < factors.depth; done += tile.depth) {
        tile.depth = product_pass_depth(factors.depth - done);
        size_t rows = SMALL_TERMS_MAX / (tile.depth * TILE_WIDTH) / KERNEL_ROWS * KERNEL_ROWS;
        for (size_t column = 0; column < factors.width; column += TILE_WIDTH) {
            tile.width = MIN_OF(factors.width - column, TILE_WIDTH);
            copy_panel(starting_at(factors.b, done, column), tile.depth, tile.width, panel);
            for (size_t row = 0; row < factors.height; row += rows) {
                tile.a = starting_at(factors.a, row, done);
                tile.height = MIN_OF(factors.height - row, rows);
                call_sgemm(tile, adds || done > 0 ? 1 : 0, product + row * factors.width + column,
                           factors.width);
            }
        }
    }
}

/* A pass reads its part of `a` once for each column of tiles, and every pass reads the product. */
static bool gains_by_tiles(size_t height, size_t depth, size_t width)
{
    return MIN_OF(height, depth) >= TILED_SIDE_MIN &&
           height * MAX_OF(MIN_OF(depth, DEPTH_MAX), width) <= CACHED_FLOATS_MAX &&
           height * depth * width > SMALL_TERMS_MAX;
}

bool product_suits_tiles(const char *kernel, int threads, struct factors factors)
{
    /* The small kernels add up half a vector of columns or less in another order. */
    size_t loose_columns = factors.width % KERNEL_LANES;
    bool rounds_alike = loose_columns == 0 || loose_columns > KERNEL_LANES / 2;
    return threads == 1 && strcmp(kernel, TILED_KERNEL) == 0 && rounds_alike &&
           gains_by_tiles(factors.height, factors.depth, factors.width);
}

void product_multiply_as(const char *kernel, int threads, struct factors factors, bool adds,
                         float *product)
{
    if (product_suits_tiles(kernel, threads, factors)) {
        multiply_in_tiles(factors, adds, product);
        return;
    }
    /* This is faster than OpenBLAS's clearing, and need not fetch lines that psd has just read. */
    if (!adds)
        memset(product, 0, factors.height * factors.width * sizeof *product);
    if (factors.height > 0 && factors.depth > 0)
        call_sgemm(factors, 1, product, factors.width);
}

void product_multiply(struct factors factors, bool adds, float *product)
{
    product_multiply_as(openblas_get_corename(), openblas_get_num_threads(), factors, adds,
                        product);
}
