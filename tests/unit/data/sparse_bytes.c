#include "worker/data/sparse_bytes.h"

#include <criterion/criterion.h>
#include <string.h>
#include <sys/mman.h>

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

/* The words move to the very end of their memory, so that reading past them faults. */
static void check_rows(struct sparse_bytes *sparse)
{
    enum { ROOM = 1 << 16 };
    unsigned char *memory =
        mmap(NULL, 2 * (size_t)ROOM, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    cr_assert(memory != MAP_FAILED && mprotect(memory + ROOM, ROOM, PROT_NONE) == 0);
    sparse->words = memcpy(memory + ROOM - sparse->size, sparse->words, sparse->size);
    for (int row = 0; row < ROWS; row++) {
        float read[WIDTH], expected[WIDTH];
        for (int i = 0; i < WIDTH; i++)
            expected[i] = (float)original[row][i] / 255;
        sparse_bytes_locate(sparse, (size_t)row);
        sparse_bytes_prefetch(sparse, (size_t)row);
        sparse_bytes_read(sparse, (size_t)row, 255, read);
        cr_assert_arr_eq(read, expected, sizeof read);
    }
    sparse_bytes_fini(sparse);
    munmap(memory, 2 * (size_t)ROOM);
}

Test(sparse_bytes, sparse_rows_shrink_and_read_back_the_same)
{
    struct sparse_bytes sparse;
    fill(13);
    cr_assert(sparse_bytes_init(&sparse, bytes[0], ROWS, WIDTH));
    cr_expect_lt(sparse.size, sizeof bytes / 2);
    check_rows(&sparse);
}

Test(sparse_bytes, every_pattern_of_words_and_every_byte_reads_back)
{
    struct sparse_bytes sparse;
    for (int row = 0; row < ROWS; row++)
        for (int i = 0; i < WIDTH; i++)
            original[row][i] = row % 16 >> i / 4 % 4 & 1 ? (unsigned char)(i + row) : 0;
    memcpy(bytes, original, sizeof bytes);
    cr_assert(sparse_bytes_init(&sparse, bytes[0], ROWS, WIDTH));
    check_rows(&sparse);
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
