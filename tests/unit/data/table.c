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
        "  1.5  -2  3\n  4  5.25  6\n  7  8  9.5\n",
        "# a b y\n1.5e+00 -2 3\n4 5.25 6\n7 8 9.5\n",
        "a b y\n1,5 -2,0 3,0\n4,0 5,25 6,0\n7,0 8,0 9,5\n",
        "1.5   -2\t3\n4     5.25\t6\n7     8\t9.5\n",
        "1.5\t-2\t\t3\n4\t5.25\t6\n7\t8\t9.5\n",
        "\"a\" \"b\" \"y\"\n\"1\" 1.5 -2 3\n\"2\" 4 5.25 6\n\"3\" 7 8 9.5\n",
        "a,b,y\nr1,1.5,-2,3\nr2,4,5.25,6\nr3,7,8,9.5\n",
        "|held-out part\n1.5,-2,3\n4,5.25,6\n7,8,9.5\n",
        "a,b,y\n1.5,-2,3\n\357\273\277a,b,y\n4,5.25,6\n7,8,9.5\n",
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
        {CLEAN "1,2,cat\n", "`loss: cross_entropy`"},
        {CLEAN "1,2\n4,5,6\n", "t.csv:5: the row has 2 cells, but the table has 3"},
        {CLEAN "1,2,3,4\n", "t.csv:5: the row has 4 cells"},
        {CLEAN "1,5,2,\n", "t.csv:5: the row has 4 cells"},
        {CLEAN "1,2", "is the file truncated?"},
        {"2,3\n4,5,6\n7,8,9\n", "t.csv:1: the row has 2 cells"},
        {"a,y\n1,5,2,5\n3,5,4,5\n", "t.csv:1: the row has 2 cells"},
        {CLEAN "1,\"2,3\n4,5,6\n", "t.csv:5: column 1 (counting from 0) opens a quote"},
        {CLEAN "1,\"2\"5,3\n", "after its closing quote"},
        {"a,a,y\n1,2,3\n", "several columns are named \"a\""},
        {"1\n4\n", "has one column"},
        {"% notes\n\n@RELATION wells\n@data\n1,2\n", "is an ARFF file"},
        {"+1 1:0.5 7:1\n-1 2:0.25 3:1\n", "LIBSVM"},
        {"PAR1\25\4", "a Parquet file"},
        {"PK\3\4rest", "a zip archive"},
        {"[{\"a\": 1}]", "is JSON"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        expect_text_refusal(cases[i][0], cases[i][1]);
    job.data.missing = MISSING_ERROR;
    expect_text_refusal(CLEAN "1,,3\n", "t.csv:5: column \"b\" is \"\", a missing value");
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
#define TEN "0.5,3,1,0,0,0,0,0,0,7\n"
    expect_rows(load_text("2011,2012,2013,2014,2015,2016,2017,2018,2019,2020\n" TEN TEN TEN),
                SET_TRAIN, 1, "0.5 3 1 0 0 0 0 0 0 > 7");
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

Test(table, only_zeros_or_a_member_may_follow_a_gzip_member)
{
    static const struct {
        const char *bytes;
        size_t size;
        const char *words;
    } tails[] = {{"1,2,3\n", 6, "followed by bytes that are not gzipped"},
                 {"\37", 1, "gzip data is truncated"},
                 {"\37\212\10\0", 4, "gzip data is damaged"},
                 {"\0\0\0", 3, NULL}};
    for (size_t i = 0; i < COUNT_OF(tails); i++) {
        unlink("t.csv");
        put_gzip("t.csv", CLEAN, strlen(CLEAN));
        FILE *file = fopen("t.csv", "a");
        cr_assert(file);
        fwrite(tails[i].bytes, 1, tails[i].size, file);
        fclose(file);
        if (tails[i].words)
            expect_refusal(tails[i].words);
    }
    put_gzip("t.csv", "1,2,3\n", 6);
    cr_expect_eq(data_rows(load(), SET_TRAIN).count, 4);
}

Test(table, a_stray_quote_does_not_swallow_rows_unnoticed)
{
    job.data.ignore = (struct names){(char *[]){"note"}, 1};
    struct data *data =
        load_text("note\tx\ty\n\"odd\t1\t2\nplain\t3\t4\n5\"\t5\t6\n\"a\" b\t7\t8\n");
    expect_rows(data, SET_TRAIN, 4, "1 > 2; 3 > 4; 5 > 6; 7 > 8");
    cr_expect(describes(data, "warning: t.csv:2: a stray quote"));
    data = load_text("note,x,y\n\"odd,1,2\nplain,3,4\n\n5\",5,6\n");
    cr_expect(describes(data, "warning: t.csv:2: a quote joins this line"));
    data = load_text("note\tx\ty\n\"two\nlines\"\t1\t2\n");
    expect_rows(data, SET_TRAIN, 1, "1 > 2");
    cr_expect_not(describes(data, "warning"));
}

Test(table, a_last_row_of_totals_is_pointed_out)
{
    cr_expect(describes(load_text("town,x,y\nAyr,1,2\nBath,3,4\nTotal,4,6\n\n"),
                        "warning: t.csv:4: the last row looks like totals"));
    cr_expect_not(describes(load_text("kind,x,y\ntotal,1,2\nnet,3,4\ntotal,4,6\n"), "warning"));
}

Test(table, a_repeated_header_is_no_row)
{
#define SOME "blue,yes\nred,no\n"
    job.model.loss = LOSS_CROSS_ENTROPY;
    job.data.label = "y";
    struct data *data = load_text("hue,y\nred,no\nhue,y\n" SOME SOME SOME SOME);
    cr_expect(describes(data, "2 classes: no, yes"));
    cr_expect(describes(data, "warning: t.csv:3: the header comes again"));
}

Test(table, text_in_another_encoding_is_pointed_out_until_it_is_named)
{
    static const char *const no = "\320\275\320\265\321\202";
    job.model.loss = LOSS_CROSS_ENTROPY;
    cr_expect(describes(load_text("1,\344\340\n2,\355\345\362\n"),
                        "warning: t.csv:1: the text is not UTF-8"));
    job.data.format.encoding = "windows-1251";
    cr_expect_str_eq(data_schema(load())->class_names[1], no);
    cr_expect_not(describes(load(), "warning"));
    cr_expect_str_eq(data_schema(load_text("1,a\n2,\320\275\320\265\321\202\n"))->class_names[1],
                     no);
    job.data.format.encoding = "klingon";
    expect_refusal("the encoding \"klingon\" is unknown");
}

Test(table, keys_settle_what_cannot_be_guessed)
{
    job.data.format = (struct format_config){.delimiter = ":", .skip_rows = 2};
    expect_rows(load_text("1:2\n\n3:4:5\n"), SET_TRAIN, 1, "3 4 > 5");
    expect_text_refusal("a\nb\n3:4:5\n6:7\n3:4:5\n", "t.csv:4: the row has 2 cells");
    expect_text_refusal("a\n", "fewer lines than the 2 to skip");
    job.data.format = (struct format_config){.header = HEADER_TRUE};
    expect_rows(load_text("2019,2020,2021\n" BODY), SET_TRAIN, 1, "0.5 3 > 1");
    job.data.format.header = HEADER_FALSE;
    expect_rows(load(), SET_TRAIN, 1, "2019 2020 > 2021");
    job.data.format = (struct format_config){.missing_values = {(char *[]){"-", "-999"}, 2}};
    expect_rows(load_text("x,y\n1,1\n-,2\n-999.0,3\n3,4\n,5\n"), SET_TRAIN, 5,
                "1 > 1; 2 > 2; 2 > 3; 3 > 4; 2 > 5");
}

Test(table, patterns_and_lists_are_one_table_in_sorted_order)
{
    put_text("b.csv", "y;x\n4;3\n");
    put_text("a.csv", "x,y\n1,2\n");
    put_text("c.txt", "5,6\n");
    put_text("history.csv", "epoch,loss\n1,0.5\n");
    job.train.history = "history.csv";
    job.data.train =
        (struct data_source){.features = "c.txt", .further = {(char *[]){"*.csv", "a.csv"}, 2}};
    struct data *data = load();
    cr_expect_eq(data_rows(data, SET_TRAIN).count, 3);
    expect_rows(data, SET_TRAIN, 3, "1 > 2; 3 > 4; 5 > 6");
    put_text("b.csv", "y,z\n4,3\n");
    expect_refusal("b.csv:1: no column is named \"x\"");
    job.data.train.features = "*.tsv";
    expect_refusal("no file matches *.tsv");
}
