/* How tables may be written, and what is refused. */
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "common/base/util.h"
#include "tests/unit/data/fixture.h"
#include "worker/data/limits.h"

#define CLEAN "a,b,y\n1.5,-2,3\n4,5.25,6\n7,8,9.5\n"
#define CLEAN_ROWS "1.5 -2 > 3; 4 5.25 > 6; 7 8 > 9.5"

DATA_SUITE(table);

Test(table, every_spelling_gives_the_same_rows_and_digest)
{
    static const char *const spellings[] = {
        "1.5,-2,3\n4,5.25,6\n7,8,9.5",
        "a;b;y\n1.5;-2;3\n4;5.25;6\n7;8;9.5\n",
        "a;b;y\n1,5;-2;3\n4;5,25;6\n7;8;9,5\n",
        "1,5;-2,0;3,0\n4,0;5,25;6,0\n7,0;8,0;9,5\n",
        "a, cm\tb\ty\n1,5\t-2\t3\n4\t5,25\t6\n7\t8\t9,5\n",
        "a|b|y\n1.5|-2|3\n4|5.25|6\n7|8|9.5\n",
        "a,b,y\n\"1,5\",-2,3\n4,\"5,25\",6\n7,8,\"9,5\"\n",
        "\"a \"\"x\"\"\",\"b\nc\",\"y\"\n\"1.5\", \"-2\" ,\"3\"\n4,5.25,6\n7,8,\"9.5\"",
        "\357\273\2771.5,-2,3\r\n4,5.25,6\r\n7,8,9.5\r\n",
        "a,b,y\r1.5,-2,3\r4,5.25,6\n7,8,9.5\r",
        "\n\na,b,y\n\n1.5,-2,3\n  \n4,5.25,6\n7,8,9.5\n,,\n,,\n\n",
        " a , b , y \n 1.5 ,\t-2, 3\302\240\n4,5.25,6\n7,8,9.5\n",
        "a,b,y,\n1.5,-2,3,\n4,5.25,6,\n7,8,9.5,\n",
        "a,b,y\n1.5,-2,3,\n4,5.25,6,\n7,8,9.5,\n",
        "a,b,y\n+15e-1,\342\210\2222,3.\n4.0,5.250,6\n007,8E0,9.5\n",
        ("Results, final\n\n" CLEAN),
        ("\"Spring\" results\n" CLEAN),
        ("Results,,\nExported,2026-01-02,\nRows,3,\n,,\n" CLEAN),
        ("Inputs,,Output\n" CLEAN),
        "sep=;\na;b;y\n1,5;-2;3\n4;5,25;6\n7;8;9,5\n",
        "# made by hand\n1.5,-2,3\n4,5.25,6\n7,8,9.5\n",
        ",a,b,y\n0,1.5,-2,3\n1,4,5.25,6\n2,7,8,9.5\n",
        "size,2020,y\n1.5,-2,3\n4,5.25,6\n7,8,9.5\n",
    };
    const char *digest = data_digest(load_text(CLEAN));
    for (size_t i = 0; i < COUNT_OF(spellings); i++) {
        struct data *data = load_text(spellings[i]);
        cr_assert_eq(data_rows(data, SET_TRAIN).count, 3, "%s", spellings[i]);
        cr_expect_str_eq(show(data, SET_TRAIN, 3), CLEAN_ROWS, "%s", spellings[i]);
        cr_expect_str_eq(data_digest(data), digest, "%s", spellings[i]);
    }
    cr_expect_str_neq(data_digest(load_text("a,b,y\n1.5,-2,3\n4,5.25,6\n7,8,9.25\n")), digest);
}

Test(table, utf16_is_read_in_both_orders_with_or_without_a_mark)
{
    for (int variant = 0; variant < 4; variant++) {
        int big = variant & 1, skipped = variant & 2;
        unsigned char bytes[2 * sizeof CLEAN] = {big ? 0xfe : 0xff, big ? 0xff : 0xfe};
        for (size_t i = 0; CLEAN[i]; i++)
            bytes[2 + 2 * i + big] = CLEAN[i];
        put_bytes("t.csv", bytes + skipped, sizeof bytes - skipped);
        expect_rows(load(), SET_TRAIN, 3, CLEAN_ROWS);
        put_bytes("t.csv", bytes, sizeof bytes - 1);
        expect_refusal("UTF-16 text is truncated");
    }
}

Test(table, a_name_is_the_same_in_windows_1252_and_with_separate_accents)
{
    job.model.loss = LOSS_CROSS_ENTROPY;
    job.data.label = "qualit\303\251";
    struct data *data =
        load_text("x,qualit\351\n1,caf\351\n2,cafe\314\201\n3,caf\303\251\n4,\200\201\n");
    expect_rows(data, SET_TRAIN, 4, "1 > 0; 2 > 0; 3 > 0; 4 > 1");
    cr_expect_str_eq(data_schema(data)->class_names[0], "caf\303\251");
    cr_expect_str_eq(data_schema(data)->class_names[1], "\342\202\254\302\201");
}

Test(table, gzip_is_known_by_content_and_checked)
{
    put_gzip("t.csv", CLEAN, 9);
    put_gzip("t.csv", &CLEAN[9], strlen(CLEAN) - 9);
    expect_rows(load(), SET_TRAIN, 3, CLEAN_ROWS);
    cr_assert_eq(truncate("t.csv", 60), 0);
    expect_refusal("gzip data is truncated");

    job.data.train.features = "plain.csv.gz";
    put_text("plain.csv.gz", CLEAN);
    expect_rows(load(), SET_TRAIN, 3, CLEAN_ROWS);
}

/* Rows have an odd length, so the reader's buffer comes to end at each of a row's bytes. */
Test(table, quotes_and_line_ends_survive_buffer_boundaries)
{
    static const char row[] = "\"1\",\"a\"\"\r\nb\",20\r\n";
    _Static_assert(sizeof row % 2 == 0, "an odd length");
    job.data.ignore = (struct names){(char *[]){"note"}, 1};
    FILE *file = fopen("t.csv", "w");
    cr_assert(file);
    fputs("x,note,y\r\n", file);
    for (int i = 0; i < 70000; i++)
        fputs(row, file);
    fflush(file);
    cr_expect_eq(data_rows(load(), SET_TRAIN).count, 70000);
    fputs("oops,,2\r\n", file);
    fclose(file);
    expect_refusal("t.csv:140002: column \"x\" is \"oops\"");
}

Test(table, faults_are_named_with_their_place)
{
    static const char *const cases[][2] = {
        {"", "t.csv is empty"},
        {"\n \n", "only blank rows"},
        {"a,b,y\n", "t.csv has no rows"},
        {CLEAN "1,two,3\n", "t.csv:5: column \"b\" is \"two\", which is not a number"},
        {CLEAN "1,two,3\n", "data.categorical or data.ignore"},
        {"1,two,3\n4,5,6\n7,8,9\n", "t.csv:1: column 1 (counting from 0) is \"two\""},
        {CLEAN "1,inf,3\n", "t.csv:5: column \"b\" is \"inf\""},
        {CLEAN "1,4e38,3\n", "beyond float32's range"},
        {CLEAN "1,,3\n", "t.csv:5: column \"b\" is \"\", a missing value"},
        {CLEAN "1,2,cat\n", "`loss: cross_entropy`"},
        {CLEAN "1,2\n4,5,6\n", "t.csv:5: the row has 2 cells, but the table has 3"},
        {CLEAN "1,2,3,4\n", "t.csv:5: the row has 4 cells"},
        {CLEAN "1,5,2,\n", "t.csv:5: the row has 4 cells"},
        {CLEAN "1,2", "is the file truncated?"},
        {"2,3\n4,5,6\n7,8,9\n", "t.csv:1: the row has 2 cells"},
        {"a,y\n1,5,2,5\n3,5,4,5\n", "t.csv:1: the row has 2 cells"},
        {CLEAN "1,\"2,3\n4,5,6\n", "t.csv:5: column 1 (counting from 0) opens a quote"},
        {CLEAN "1,\"2\"5,3\n", "after its closing quote"},
        {CLEAN CLEAN, "t.csv:5: column \"a\" is \"a\""},
        {"a,a,y\n1,2,3\n", "several columns are named \"a\""},
        {"1 2 3\n4 5 6\n", "has one column"},
        {"PK\3\4rest", "a zip archive"},
        {"[{\"a\": 1}]", "is JSON"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        expect_text_refusal(cases[i][0], cases[i][1]);
    job.data.train.features = "absent.csv";
    expect_refusal("cannot open absent.csv");
    job.data.train.features = ".";
    expect_refusal("cannot read .: Is a directory");
}

Test(table, a_mark_that_could_separate_thousands_is_never_guessed)
{
    expect_text_refusal("a,y\n\"1,234\",1\n999,2\n",
                        "t.csv:2: column \"a\" is \"1,234\", and no number shows");
    expect_text_refusal("a\ty\n1,234\t1\n", "marks decimals or thousands");
    expect_text_refusal("a;y\n1.234;1\n999;2\n", "marks decimals or thousands");
    expect_text_refusal("a;y\n0,5;1\n1.234;2\n", "t.csv:3: column \"a\" is \"1.234\", but line 2");
    expect_text_refusal("a,y\n\"1,234\",0.5\n", "use one decimal mark");
    expect_text_refusal("a;y\n1;2\n1.234,5;1\n", "remove any thousands separators");
    expect_rows(load_text("a;y\n1.234;1\n0.5;2\n"), SET_TRAIN, 2, "1.234 > 1; 0.5 > 2");
    expect_rows(load_text("a;y\n1,234;1\n"), SET_TRAIN, 1, "1.234 > 1");
    expect_rows(load_text("a,y\n1.234,1\n"), SET_TRAIN, 1, "1.234 > 1");
}

Test(table, a_header_of_numbers_is_recognised_or_refused)
{
#define BODY "0.5,3,1\n1.5,2,8\n2.5,9,4\n"
    expect_rows(load_text("0,1,2\n" BODY), SET_TRAIN, 1, "0.5 3 > 1");
    expect_text_refusal("2019,2020,2021\n" BODY, "could be column names or values");
    expect_rows(load_text("1,2,3,4\n5,6,7,8\n"), SET_TRAIN, 2, "1 2 3 > 4; 5 6 7 > 8");
    job.data.label = "y";
    expect_rows(load_text("400,431,y\n" BODY), SET_TRAIN, 1, "0.5 3 > 1");
}

Test(table, a_table_of_words_has_a_header_only_if_its_first_row_is_unique)
{
    job.model.loss = LOSS_CROSS_ENTROPY;
    job.data.categorical = (struct names){(char *[]){"0"}, 1};
    cr_expect_eq(data_rows(load_text("red,no\nblue,yes\nred,yes\n"), SET_TRAIN).count, 3);
    cr_expect_eq(data_rows(load_text("hue,ripe\nblue,yes\nred,no\n"), SET_TRAIN).count, 2);
}

Test(table, a_last_row_without_a_line_end_is_pointed_out)
{
    cr_expect(describes(load_text(CLEAN "1,2,3"), "no line end"));
    cr_expect_not(describes(load_text(CLEAN), "no line end"));
}

static void put_repeated(const char *start, const char *format, int count)
{
    FILE *file = fopen("t.csv", "w");
    cr_assert(file);
    fputs(start, file);
    for (int i = 0; i < count; i++)
        fprintf(file, format, i);
    fclose(file);
}

Test(table, limits_hold_exactly)
{
    put_repeated("1", ",1", DATA_COLUMNS_MAX - 1);
    cr_expect_eq(data_schema(load())->input_width, DATA_COLUMNS_MAX - 1);
    put_repeated("1", ",1", DATA_COLUMNS_MAX);
    expect_refusal("limit of 65536 columns");
    put_repeated(CLEAN "1,2,3", " ", DATA_LINE_MAX - 5);
    cr_expect_eq(data_rows(load(), SET_TRAIN).count, 4);
    put_repeated(CLEAN "1,2,3", " ", DATA_LINE_MAX - 4);
    expect_refusal("t.csv:5: the row is longer than the limit");

    job.data.categorical = (struct names){(char *[]){"id"}, 1};
    put_repeated("id,y\n", "n%d,1\n", DATA_CATEGORIES_MAX);
    cr_expect_eq(data_schema(load())->input_width, DATA_CATEGORIES_MAX);
    put_repeated("id,y\n", "n%d,1\n", DATA_CATEGORIES_MAX + 1);
    expect_refusal("limit of 16384 categories");
    put_repeated("y,id\n1,", "x", DATA_NAME_MAX + 1);
    job.data.label = "y";
    expect_refusal("limit of 1024 bytes");
}
