#include <math.h>
#include <stdlib.h>
#include <unistd.h>

#include "common/base/util.h"
#include "tests/unit/data/fixture.h"

static const unsigned char images[] = {0, 0, 8, 3, 0, 0, 0, 2,  0,   0,
                                       0, 1, 0, 0, 0, 2, 0, 51, 102, 255};
#define IMAGE_ROWS "0 0.2 > 7; 0.4 1 > 3"

static void enter(void)
{
    fixture_enter();
    job.data.train = (struct data_source){.features = "x", .labels = "y"};
    job.data.normalize = NORMALIZE_DEFAULT;
    put_bytes("x", images, sizeof images);
    put_bytes("y", (unsigned char[]){0, 0, 8, 1, 0, 0, 0, 2, 7, 3}, 10);
}

TestSuite(array, .init = enter, .fini = fixture_leave, .timeout = 60);

Test(array, bytes_are_divided_by_255_however_they_are_stored)
{
    struct data *plain = load();
    expect_rows(plain, SET_TRAIN, 2, IMAGE_ROWS);

    unlink("x");
    put_gzip("x", images, sizeof images);
    cr_expect_str_eq(data_digest(load()), data_digest(plain));
    unlink("x");
    put_gzip("x", images, 17);
    put_gzip("x", images + 17, sizeof images - 17);
    cr_expect_str_eq(data_digest(load()), data_digest(plain));
    put_npy("x", "|u1", true, "(2, 2)", (unsigned char[]){0, 102, 51, 255}, 4);
    expect_rows(load(), SET_TRAIN, 2, IMAGE_ROWS);
    cr_expect_str_eq(data_digest(load()), data_digest(plain));
}

Test(array, a_large_gzip_file_is_inflated_whole_and_checked)
{
    size_t size = 12 + (4 << 20);
    unsigned char *bytes = malloc(size);
    unsigned short state[3] = {1};
    cr_assert(bytes);
    memcpy(bytes, (unsigned char[]){0, 0, 8, 2, 0, 0, 0, 2, 0, 32, 0, 0}, 12);
    for (size_t i = 12; i < size; i++)
        bytes[i] = (unsigned char)nrand48(state);
    put_bytes("x", bytes, size);
    struct data *plain = load();
    unlink("x");
    put_gzip("x", bytes, size);
    free(bytes);
    cr_expect_str_eq(data_digest(load()), data_digest(plain));
    cr_assert_eq(truncate("x", 3 << 20), 0);
    expect_refusal("x: the gzip data is truncated");
}

Test(array, every_dtype_is_read_in_both_byte_orders)
{
    const struct {
        const char *type;
        const void *values;
        const char *rows;
    } cases[] = {
        {"b1", (uint8_t[]){1, 0}, "1 > 7; 0 > 3"},
        {"i1", (int8_t[]){-128, 5}, "-128 > 7; 5 > 3"},
        {"i2", (int16_t[]){-300, 5}, "-300 > 7; 5 > 3"},
        {"u2", (uint16_t[]){65535, 5}, "65535 > 7; 5 > 3"},
        {"i4", (int32_t[]){-70000, 5}, "-70000 > 7; 5 > 3"},
        {"u4", (uint32_t[]){4000000000, 5}, "4e+09 > 7; 5 > 3"},
        {"i8", (int64_t[]){-5000000000, 5}, "-5e+09 > 7; 5 > 3"},
        {"u8", (uint64_t[]){UINT64_C(10000000000000000000), 5}, "1e+19 > 7; 5 > 3"},
        {"f2", (uint16_t[]){0xbe00, 0x0001}, "-1.5 > 7; 5.96046e-08 > 3"},
        {"f4", (float[]){-1.5f, 0.1f}, "-1.5 > 7; 0.1 > 3"},
        {"f8", (double[]){-1.5, 0.1}, "-1.5 > 7; 0.1 > 3"},
    };
    for (size_t i = 0; i < 2 * COUNT_OF(cases); i++) {
        const char *type = cases[i / 2].type;
        size_t size = (size_t)(type[1] - '0');
        unsigned char bytes[16];
        for (size_t at = 0; at < 2 * size; at++)
            bytes[i % 2 ? at ^ (size - 1) : at] = ((const unsigned char *)cases[i / 2].values)[at];
        put_npy("x", (char[]){i % 2 ? '>' : '<', type[0], type[1], 0}, false, "(2,)", bytes,
                2 * size);
        expect_rows(load(), SET_TRAIN, 2, cases[i / 2].rows);
    }
    put_bytes("x", (unsigned char[]){0, 0, 0x0b, 1, 0, 0, 0, 2, 0xff, 0xfe, 1, 0}, 12);
    expect_rows(load(), SET_TRAIN, 2, "-2 > 7; 256 > 3");
}

Test(array, fortran_order_gives_the_rows_of_c_order)
{
    put_npy("x", "<f4", true, "(2, 2, 3)", (float[]){0, 6, 3, 9, 1, 7, 4, 10, 2, 8, 5, 11}, 48);
    expect_rows(load(), SET_TRAIN, 2, "0 1 2 3 4 5 > 7; 6 7 8 9 10 11 > 3");
}

Test(array, labels_may_have_several_columns_except_for_cross_entropy)
{
    put_npy("y", "<f8", false, "(2, 2)", (double[]){0, 10, 14, 12}, 32);
    job.data.normalize = NORMALIZE_STANDARD;
    struct data *data = load();
    cr_expect_eq(data_schema(data)->output_width, 2);
    expect_rows(data, SET_TRAIN, 2, "-1 -1 > -1.4 -0.2; 1 1 > 1.4 0.2");
    cr_expect_eq(schema_unscale(data_schema(data), 1, 1), 16);
    job.model.loss = LOSS_BINARY_CROSS_ENTROPY;
    expect_refusal("y: row 0 (counting from 0): value 1 is 10, not from 0 to 1");
    job.model.loss = LOSS_CROSS_ENTROPY;
    expect_refusal("expected one class");
}

Test(array, a_label_out_of_range_names_its_row)
{
    job.model.loss = LOSS_CROSS_ENTROPY;
    last_layer.units = 2;
    put_npy("x", "<f4", false, "(3,)", (float[]){1, 2, 3}, 12);
    put_npy("y", "<i8", false, "(3,)", (int64_t[]){0, -1, 1}, 24);
    expect_refusal("y: row 1 (counting from 0): the label \"-1\" is out of range");
}

Test(array, nan_is_a_gap_and_infinity_an_error)
{
    put_npy("x", "<f4", false, "(2,)", (float[]){NAN, 2}, 8);
    expect_refusal("x: row 0 (counting from 0): value 0 is nan, a missing value");
    job.data.missing = MISSING_DROP;
    expect_rows(load(), SET_TRAIN, 1, "2 > 3");
    job.data.missing = MISSING_MEAN;
    expect_rows(load(), SET_TRAIN, 2, "2 > 7; 2 > 3");
    put_npy("x", "<f8", false, "(2,)", (double[]){1, 1e300}, 16);
    expect_refusal("1e+300, beyond float32's range");
}

Test(array, a_test_set_must_be_on_the_scale_of_the_training_bytes)
{
    job.data.test.features = "test.csv";
    put_text("test.csv", "0.5,1,7\n");
    expect_rows(load(), SET_TEST, 1, "0.5 1 > 7");
    put_text("test.csv", "128,255,7\n");
    expect_refusal("values divided by 255");
}

Test(array, bad_files_are_refused)
{
    static const char *const cases[][3] = {
        {"|O", "(2,)", "the dtype '|O' is not"},
        {"<c8", "(2,)", "the dtype '<c8' is not"},
        {"<f4", "()", "a single number"},
        {"<f4", "(2 2)", "malformed"},
        {"<f4", "(-2,)", "malformed"},
        {"<f4", "(2, 0)", "must have 1 to"},
        {"<f4", "(2, 4294967296, 4294967296)", "must have 1 to"},
        {"<f4", "(99999999999999999999999,)", "rows; the limit is"},
        {"<f4", "(1,1,1,1,1,1,1,1,1)", "more than 8 dimensions"},
        {"<f4", "(3,)", "x is truncated"},
        {"<f4", "(1,)", "x holds more than"},
        {"<f8", "(1,)", "x has 1 rows, but y has labels for 2"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        put_npy("x", cases[i][0], false, cases[i][1], (float[]){1, 2}, 8);
        expect_refusal(cases[i][2]);
    }
    for (size_t size = 3; size < sizeof images; size++) {
        put_bytes("x", images, size);
        expect_refusal("truncated");
        unlink("x");
        put_gzip("x", images, size);
        expect_refusal("truncated");
    }
    put_bytes("x", images, sizeof images);
    job.data.train.labels = NULL;
    expect_refusal("needs a second file of labels");
}

Test(array, label_and_ignore_apply_to_a_table_beside_training_arrays)
{
    put_npy("x.npy", "<f4", false, "(2, 2)", (float[]){1, 2, 3, 4}, 16);
    put_npy("y.npy", "<f4", false, "(2,)", (float[]){5, 6}, 8);
    job.data.train = (struct data_source){.features = "x.npy", .labels = "y.npy"};
    job.data.label = "y";
    expect_refusal("every set is an array");

    put_text("test.csv", "y,a,id,b\n9,7,first,8\n6,4,second,5\n");
    job.data.test.features = "test.csv";
    expect_refusal("has 3 columns beside its label");
    job.data.ignore = (struct names){(char *[]){"id"}, 1};
    expect_rows(load(), SET_TEST, 2, "7 8 > 9; 4 5 > 6");
    job.data.categorical = (struct names){(char *[]){"a"}, 1};
    expect_refusal("names no categories");
}
