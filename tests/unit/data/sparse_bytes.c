#include "worker/data/sparse_bytes.h"

#include <criterion/criterion.h>
#include <string.h>

enum { ROWS = 40, WIDTH = 260 };

static unsigned char original[ROWS][WIDTH], bytes[ROWS][WIDTH];

TestSuite(sparse_bytes, .timeout = 60);

/* The first row is full and the second empty. */
static void fill(int one_in)
{
    for (int row = 0; row < ROWS; row++)
        for (int i = 0; i < WIDTH; i++)
            original[row][i] =
                row == 0 || (row > 1 && (row * 7 + i * i) % one_in == 0) ? 1 + i % 255 : 0;
    memcpy(bytes, original, sizeof bytes);
}

Test(sparse_bytes, sparse_rows_shrink_and_read_back_the_same)
{
    struct sparse_bytes sparse;
    fill(13);
    cr_assert(sparse_bytes_init(&sparse, bytes[0], ROWS, WIDTH));
    cr_expect_lt(sparse.starts[ROWS], sizeof bytes / 2);
    for (int row = 0; row < ROWS; row++) {
        unsigned char read[WIDTH];
        sparse_bytes_read(&sparse, (size_t)row, read);
        cr_assert_arr_eq(read, original[row], WIDTH);
    }
    sparse_bytes_fini(&sparse);
}

Test(sparse_bytes, dense_rows_and_odd_widths_are_left_alone)
{
    struct sparse_bytes sparse;
    fill(1);
    cr_expect_not(sparse_bytes_init(&sparse, bytes[0], ROWS, WIDTH));
    fill(13);
    cr_expect_not(sparse_bytes_init(&sparse, bytes[0], ROWS, WIDTH - 1));
    cr_expect_arr_eq(bytes, original, sizeof bytes);
}
