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
enum fractions { NOWHERE, IN_PRODUCT, EVERYWHERE };

struct trial {
    size_t height, depth, width, tile_depth;
    enum fractions fractions;
};

static void use_one_thread(void)
{
    openblas_set_num_threads(1);
}

TestSuite(product, .init = use_one_thread, .timeout = 60);

static float *numbers_new(size_t count, bool whole, uint64_t stream)
{
    float *values = malloc(count * sizeof *values);
    random_uniform(values, count, 4, 1, stream);
    for (size_t i = 0; whole && i < count; i++)
        values[i] = floorf(values[i]);
    return values;
}

static void compare(struct trial trial, bool turns_a, bool turns_b, bool adds)
{
    size_t height = trial.height, depth = trial.depth, width = trial.width;
    size_t count = height * width + PADDING;
    bool whole = trial.fractions != EVERYWHERE, starts_whole = trial.fractions == NOWHERE;
    size_t stride_a = (turns_a ? height : depth) + PADDING;
    size_t stride_b = (turns_b ? depth : width) + PADDING;
    float *a = numbers_new(stride_a * (turns_a ? depth : height) + 1, whole, 1);
    float *b = numbers_new(stride_b * (turns_b ? width : depth) + 1, whole, 2);
    float *expected = numbers_new(count, starts_whole, 3);
    float *product = numbers_new(count, starts_whole, 3);
    for (size_t i = 0; !adds && i < height * width; i++) {
        expected[i] = 0;
        product[i] = NAN;
    }
    cblas_sgemm(CblasRowMajor, turns_a ? CblasTrans : CblasNoTrans,
                turns_b ? CblasTrans : CblasNoTrans, (int)height, (int)width, (int)depth, 1, a,
                (int)stride_a, b, (int)stride_b, 1, expected, (int)width);
    struct factors factors = {{a, stride_a, turns_a}, {b, stride_b, turns_b}, height, depth, width};
    product_multiply(factors, trial.tile_depth, adds, product);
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

static void compare_with_one_call(struct trial trial)
{
    for (int way = 0; way < 8; way++)
        compare(trial, way & 1, way & 2, way & 4);
}

static bool suits(size_t height, size_t depth, size_t width, size_t tile_depth)
{
    struct factors factors = {.height = height, .depth = depth, .width = width};
    return product_suits_tiles(factors, tile_depth);
}

static void compare_tiles(size_t tile_depth, enum fractions fractions)
{
    static const size_t shapes[][3] = {{256, 784, 128}, {231, 128, 784}, {192, 320, 32},
                                       {97, 321, 41},   {33, 639, 63},   {200, 640, 16},
                                       {37, 1301, 80},  {4000, 33, 9}};
    for (size_t i = 0; i < COUNT_OF(shapes); i++) {
        const size_t *shape = shapes[i];
        cr_assert(suits(shape[0], shape[1], shape[2], tile_depth));
        compare_with_one_call((struct trial){shape[0], shape[1], shape[2], tile_depth, fractions});
    }
}

Test(product, tiles_cover_every_term_once)
{
    compare_tiles(320, NOWHERE);
    compare_tiles(512, NOWHERE);
}

Test(product, tiles_round_as_one_call_does)
{
    if (product_tile_depth() == 0)
        cr_skip_test("OpenBLAS's %s kernel takes no tiles", openblas_get_corename());
    compare_tiles(product_tile_depth(), EVERYWHERE);
}

/* A pass's sum is exact, but adding it to the product rounds. */
Test(product, passes_end_where_those_of_one_call_do)
{
    const char *kernel = openblas_get_corename();
    if (!strstr("Haswell Zen Cooperlake", kernel))
        cr_skip_test("the passes of OpenBLAS's %s kernel are not known", kernel);
    size_t pass = product_pass_depth(), depth = 3 * pass - 32;
    cr_assert(suits(64, depth, 64, pass));
    compare_with_one_call((struct trial){64, depth, 64, pass, IN_PRODUCT});
}

Test(product, other_shapes_are_one_call_and_may_be_empty)
{
    compare_with_one_call((struct trial){256, 784, 128, 0, EVERYWHERE});
    compare_with_one_call((struct trial){256, 784, 86, 320, EVERYWHERE});
    compare_with_one_call((struct trial){0, 128, 784, 320, EVERYWHERE});
    compare_with_one_call((struct trial){128, 0, 64, 320, EVERYWHERE});
}

Test(product, takes_tiles_only_where_they_pay_and_keep_the_bits)
{
    cr_assert(suits(64, 100000, 41, 320));
    cr_assert_not(suits(256, 784, 128, 0));
    cr_assert_not(suits(64, 64, 128, 320), "it is small already");
    cr_assert_not(suits(2048, 784, 16, 320), "a does not stay in the cache");
    cr_assert_not(suits(512, 32, 2048, 320), "nor does the product");
    cr_assert_not(suits(256, 784, 40, 320), "8 columns would round differently");
    cr_assert_not(suits(256, 10, 1024, 320), "it is too shallow");
    cr_assert_not(suits(10, 2048, 256, 320), "it is too low");
}

Test(product, only_one_kernel_takes_tiles_and_on_one_thread)
{
    cr_assert_eq(product_tile_depth() > 0, strcmp(openblas_get_corename(), "Cooperlake") == 0);
    openblas_set_num_threads(2);
    cr_assert(openblas_get_num_threads() == 1 || product_tile_depth() == 0);
}
