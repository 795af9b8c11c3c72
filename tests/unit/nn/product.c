#include <cblas.h>
#include <criterion/criterion.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "common/base/util.h"
#include "worker/nn/product.h"
#include "worker/nn/random.h"

enum { PADDING = 3 };

/* Whole numbers are small, so that every order of adding them gives the same. */
static float *numbers_new(size_t count, bool whole, uint64_t stream)
{
    float *values = malloc(count * sizeof *values);
    random_uniform(values, count, 4, 1, stream);
    for (size_t i = 0; whole && i < count; i++)
        values[i] = floorf(values[i]);
    return values;
}

static void compare(const size_t shape[3], bool whole, bool turns_a, bool turns_b, bool adds)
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
    struct factors factors = {{a, stride_a, turns_a}, {b, stride_b, turns_b}, height, depth, width};
    product_multiply_as("Cooperlake", 1, factors, adds, product);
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

static void compare_with_one_call(const size_t shape[3], bool whole)
{
    openblas_set_num_threads(1);
    for (int way = 0; way < 8; way++)
        compare(shape, whole, way & 1, way & 2, way & 4);
}

static bool suits(size_t height, size_t depth, size_t width, const char *kernel, int threads)
{
    struct factors factors = {.height = height, .depth = depth, .width = width};
    return product_suits_tiles(kernel, threads, factors);
}

static const size_t tiled_shapes[][3] = {{256, 784, 128}, {231, 128, 784}, {192, 320, 32},
                                         {97, 321, 41},   {33, 639, 63},   {200, 640, 16},
                                         {37, 1301, 80},  {4000, 33, 9}};

Test(product, tiles_cover_every_term_once)
{
    for (size_t i = 0; i < COUNT_OF(tiled_shapes); i++) {
        const size_t *shape = tiled_shapes[i];
        cr_assert(suits(shape[0], shape[1], shape[2], "Cooperlake", 1));
        compare_with_one_call(shape, true);
    }
}

Test(product, tiles_round_as_one_call_does)
{
    if (strcmp(openblas_get_corename(), "Cooperlake") != 0)
        cr_skip_test("OpenBLAS runs its %s kernel", openblas_get_corename());
    for (size_t i = 0; i < COUNT_OF(tiled_shapes); i++)
        compare_with_one_call(tiled_shapes[i], false);
}

Test(product, passes_end_where_those_of_one_call_do)
{
    static const size_t left_and_depth[][2] = {{784, 320}, {640, 320}, {639, 320}, {464, 240},
                                               {321, 160}, {320, 320}, {33, 33}};
    for (size_t i = 0; i < COUNT_OF(left_and_depth); i++)
        cr_assert_eq(product_pass_depth(left_and_depth[i][0]), left_and_depth[i][1]);
}

Test(product, other_shapes_are_one_call_and_may_be_empty)
{
    static const size_t shapes[][3] = {{256, 784, 86}, {10, 128, 128}, {0, 128, 784}, {128, 0, 64}};
    for (size_t i = 0; i < COUNT_OF(shapes); i++)
        compare_with_one_call(shapes[i], false);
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
