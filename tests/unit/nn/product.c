#include <cblas.h>
#include <criterion/criterion.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "common/base/util.h"
#include "worker/nn/product.h"
#include "worker/nn/random.h"

enum { PADDING = 3 };

typedef void multiplier(struct factors factors, bool adds, float *product);

/* Whole numbers are small, so that every order of adding them gives the same. */
static float *numbers_new(size_t count, bool whole, uint64_t stream)
{
    float *values = malloc(count * sizeof *values);
    random_uniform(values, count, 4, 1, stream);
    for (size_t i = 0; whole && i < count; i++)
        values[i] = floorf(values[i]);
    return values;
}

static void compare(multiplier *multiply, const size_t shape[3], bool whole, bool turns_a,
                    bool turns_b, bool adds)
{
    size_t height = shape[0], depth = shape[1], width = shape[2], count = height * width + PADDING;
    size_t stride_a = (turns_a ? height : depth) + PADDING;
    size_t stride_b = (turns_b ? depth : width) + PADDING;
    float *a = numbers_new(stride_a * (turns_a ? depth : height) + 1, whole, 1);
    float *b = numbers_new(stride_b * (turns_b ? width : depth) + 1, whole, 2);
    float *expected = numbers_new(count, whole, 3), *product = numbers_new(count, whole, 3);
    for (size_t i = 0; !adds && i < height * width; i++) {
        expected[i] = 0;
        product[i] = NAN;
    }
    cblas_sgemm(CblasRowMajor, turns_a ? CblasTrans : CblasNoTrans,
                turns_b ? CblasTrans : CblasNoTrans, (int)height, (int)width, (int)depth, 1, a,
                (int)stride_a, b, (int)stride_b, 1, expected, (int)width);
    multiply((struct factors){{a, stride_a, turns_a}, {b, stride_b, turns_b}, height, depth, width},
             adds, product);
    size_t same = 0;
    while (same < count && product[same] == expected[same])
        same++;
    cr_assert_eq(same, count, "%zu x %zu x %zu (transposed %d %d, adds %d) differs at %zu", height,
                 depth, width, turns_a, turns_b, adds, same);
    free(a);
    free(b);
    free(expected);
    free(product);
}

static void compare_with_one_call(multiplier *multiply, const size_t shape[3], bool whole)
{
    openblas_set_num_threads(1);
    for (int way = 0; way < 8; way++)
        compare(multiply, shape, whole, way & 1, way & 2, way & 4);
}

Test(product, tiles_cover_every_term_once)
{
    static const size_t shapes[][3] = {{1, 1, 1},    {96, 320, 32},  {97, 320, 33}, {7, 321, 64},
                                       {5, 639, 31}, {200, 640, 70}, {9, 1301, 45}, {990, 33, 5}};
    for (size_t i = 0; i < COUNT_OF(shapes); i++)
        compare_with_one_call(product_multiply_in_tiles, shapes[i], true);
}

/* Only the kernel of a processor with AVX-512 takes any of these in tiles. */
Test(product, rounds_as_one_call_does)
{
    static const size_t shapes[][3] = {{256, 784, 128}, {231, 128, 784}, {97, 321, 41},
                                       {37, 1301, 80},  {256, 784, 86},  {10, 128, 128},
                                       {0, 128, 784},   {128, 0, 64}};
    for (size_t i = 0; i < COUNT_OF(shapes); i++)
        compare_with_one_call(product_multiply, shapes[i], false);
}

static bool suits(size_t height, size_t depth, size_t width, const char *kernel, int threads)
{
    struct factors factors = {.height = height, .depth = depth, .width = width};
    return product_suits_tiles(factors, kernel, threads);
}

Test(product, takes_tiles_only_where_they_pay_and_keep_the_bits)
{
    cr_assert(suits(256, 784, 128, "Cooperlake", 1));
    cr_assert(suits(256, 128, 784, "Cooperlake", 1));
    cr_assert(suits(64, 100000, 41, "Cooperlake", 1));
    cr_assert_not(suits(256, 784, 128, "Haswell", 1), "it would pack every tile");
    cr_assert_not(suits(256, 784, 128, "Cooperlake", 2), "tiles run on one thread");
    cr_assert_not(suits(64, 64, 128, "Cooperlake", 1), "it is small already");
    cr_assert_not(suits(2048, 784, 16, "Cooperlake", 1), "a does not stay in the cache");
    cr_assert_not(suits(512, 32, 2048, "Cooperlake", 1), "nor does the product");
    cr_assert_not(suits(256, 784, 40, "Cooperlake", 1), "8 columns would round differently");
    cr_assert_not(suits(256, 10, 1024, "Cooperlake", 1), "it is too shallow");
    cr_assert_not(suits(10, 2048, 256, "Cooperlake", 1), "it is too low");
}
