/* What columns are found to be when the job names none. */
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "common/base/text.h"
#include "common/base/util.h"
#include "tests/unit/data/fixture.h"

DATA_SUITE(kinds);

/* A table of `name`, a number and the label. Row i has the cell that `cell` prints for i % period,
 * but the last `odd_rows` have that of `odd`. */
#pragma GCC diagnostic ignored "-Wformat-nonliteral"
static void put_column(const char *path, const char *name, int rows, const char *cell, int period,
                       int odd_rows, const char *odd)
{
    FILE *file = fopen(path, "w");
    cr_assert(file);
    fprintf(file, "%s,x,y\n", name);
    for (int i = 0; i < rows; i++) {
        fprintf(file, i < rows - odd_rows ? cell : odd, i % period);
        fprintf(file, ",%d,1\n", i % 2);
    }
    fclose(file);
}

Test(kinds, text_and_flags_are_categories_and_gaps_are_filled)
{
    expect_rows(load_text("hue,wet,x,y\n,True,1,1\nred,False,NA,2\nblue,True,3,3\nred,,5,\n"),
                SET_TRAIN, 3, "0 0 0 1 1 > 1; 0 1 1 0 2 > 2; 1 0 0 1 3 > 3");
}

Test(kinds, all_rows_decide)
{
    static const struct {
        const char *name, *cell;
        int period, odd_rows;
        const char *odd, *words;
        bool refused;
    } cases[] = {
        {"doors", "%d", 3, 100, "more", "categories: \"doors\" (4)", false},
        {"kids", "%d", 3, 10, "3+", "categories: \"kids\" (4)", false},
        {"ticket", "%d", 400, 100, "PC %d", "left out: \"ticket\" (text that is mostly distinct)",
         false},
        {"boat", "%d", 20, 100, "B%d", "categories: \"boat\" (40)", false},
        {"name", "Ann %d", 400, 0, "", "left out: \"name\" (text", false},
        {"phone", "555-%04d", 400, 0, "", "left out: \"phone\" (text", false},
        {"Id", "%d", 400, 0, "", "left out: \"Id\" (row numbers)", false},
        {"Unnamed: 0", "%d", 7, 0, "", "left out: \"Unnamed: 0\" (row numbers)", false},
        {"orderid", "%d", 400, 0, "", "left out: \"orderid\" (row numbers)", false},
        {"orderId", "%d0", 400, 0, "", "left out: \"orderId\" (row numbers)", false},
        {"order_id", "%d0", 400, 0, "", "left out: \"order_id\" (row numbers)", false},
        {"paid", "%d0", 400, 0, "", "2 inputs from 2 numbers", false},
        {"COVID", "%d0", 400, 0, "", "2 inputs from 2 numbers", false},
        {"", "%d", 400, 0, "", "left out: 0 (it has no name", false},
        {"store_id", "%d", 4, 0, "", "2 inputs from 2 numbers", false},
        {"year", "%d", 400, 0, "", "column \"year\" counts up", false},
        {"late", "", 1, 1, "7", "2 inputs from 2 numbers", false},
        {"age", "%d", 90, 1, "old", "t.csv:401: column \"age\" is \"old\"", true},
        {"stars", "%d", 5, 20, "n.a.", "\"?\", \"n.a.\"]", true},
        {"age", "%d", 90, 300, "-", "(300 such cells of 400)", true},
        {"dose", "%d.5", 90, 100, "<%d", "ignore: [\"dose\"]", true},
        {"price", "\"$1,%03d\"", 400, 0, "", "is \"$1,000\", which is not a number", true},
        {"day", "2020-01-1%d", 9, 1, "never", "is \"never\", which is not a date", true},
        {"day", "01/0%d/2020", 9, 0, "", "which is not a date", true},
        {"day", "01/1%d/2020", 3, 0, "", "date_order: day_first", true},
        {"day", "01/1%d/2020", 4, 1, "13/01/2020", "some dates with the day first and some", true},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        put_column("t.csv", cases[i].name, 400, cases[i].cell, cases[i].period, cases[i].odd_rows,
                   cases[i].odd);
        if (cases[i].refused)
            expect_refusal(cases[i].words);
        else
            cr_expect(describes(load(), cases[i].words), "%s", cases[i].words);
    }
}

Test(kinds, the_description_counts_only_the_kinds_that_there_are)
{
    cr_expect(describes(load_text("day,y\n2024-01-31,1\n2024-02-01,2\n"), "5 inputs from 1 date"));
    cr_expect(describes(load_text("day,town,y\n2024-01-31,a,1\n2024-02-01,b,2\n"),
                        "7 inputs from 1 categorical column and 1 date"));
}

Test(kinds, one_refusal_has_every_problem_and_its_line_settles_them)
{
    put_text(
        "t.csv",
        "a,b,day,y\n1,2,01/02/2020,1\n-,3,03/02/2020,2\n4,none,04/02/2020,3\n5,6,05/02/2020,4\n");
    struct data *data;
    struct error err;
    expect_error(load_workers(&data, 1, &err), &err,
                 "3 problems above; see columns \"a\", \"b\", \"day\"");
    cr_expect(strstr(err.text, ": date_order: day_first, missing_values: [\"\", \"NA\", "), "%s",
              err.text);
    cr_expect(describes(data, "t.csv:3: column \"a\" is \"-\"") &&
              describes(data, "t.csv:4: column \"b\" is \"none\"") &&
              describes(data, "t.csv:2: column \"day\""));
    job.data.format = (struct format_config){.date_order = DATE_DAY_FIRST,
                                             .missing_values = {(char *[]){"-", "none"}, 2}};
    cr_expect_eq(data_rows(load(), SET_TRAIN).count, 4);
    expect_text_refusal("a,b,y\n1,2,3\n1,2\n1,x,3\n4,5,z\n1,2,3\n", "3 problems");
}

Test(kinds, a_date_is_a_trend_and_positions_in_its_cycles)
{
    float inputs[3][7], targets[3];
    struct data *data = load_text("t,y\n1970-01-01 00:00,1\n1970-01-08 06:00,1\n,1\n");
    cr_assert_eq(data_schema(data)->input_width, 7);
    data_gather(data, SET_TRAIN, (int64_t[]){0, 1, 2}, 3, inputs[0], targets);
    const float expected[3][7] = {
        {-1, 0, 1, 0, 1, 0, 1}, {1, 0.12440f, 0.99223f, 0.22252f, 0.97493f, 1, 0}, {0}};
    for (int i = 0; i < 21; i++)
        cr_expect_float_eq(inputs[i / 7][i % 7], expected[i / 7][i % 7], 1e-4);
}

Test(kinds, a_late_row_settles_the_order_of_all_dates)
{
    char expected[512];
    text_copy(expected, sizeof expected,
              show(load_text("t,y\n2020-02-01,1\n2020-03-02,1\n2020-03-13,1\n"), SET_TRAIN, 3));
    expect_rows(load_text("t,y\n02/01/2020,1\n03/02/2020,1\n03/13/2020,1\n"), SET_TRAIN, 3,
                expected);
    expect_rows(load_text("t,y\n01/02/2020,1\n02/03/2020,1\n13/03/2020,1\n"), SET_TRAIN, 3,
                expected);
}

Test(kinds, large_numbers_are_centred_before_they_are_rounded)
{
    job.data.normalize = NORMALIZE_DEFAULT;
    job.data.test.features = "test.csv";
    put_text("test.csv", "t,y\n1760000005,1\n");
    struct data *data = load_text("t,y\n1760000001,1\n1760000003,3\n");
    expect_rows(data, SET_TRAIN, 2, "-1 > -1; 1 > 1");
    expect_rows(data, SET_TEST, 1, "3 > -1");
    cr_expect(describes(load_text("t,y\n1,1760000001\n2,1760000003\n"),
                        "warning: the label varies too little"));
    cr_expect(describes(load_text("t,y\n47.60621,1\n47.60622,2\n"),
                        "warning: column \"t\" varies too little"));
}

Test(kinds, labels_that_may_be_misread_are_told_apart_or_pointed_out)
{
    job.model.loss = LOSS_CROSS_ENTROPY;
    cr_expect(describes(load_text("1,4.1\n2,4.10\n3,2\n4,2.0\n"), "3 classes: 2, 4.1, 4.10"));
    cr_expect(describes(load_text("1,NA\n2,EU\n3,US\n"),
                        "if it is a class, add to the data section: missing_values"));
    job.data.format.missing_values = (struct names){(char *[]){""}, 1};
    cr_expect(describes(load(), "3 classes: EU, NA, US"));
    cr_expect(describes(load_text("1,1.5\n2,2.5\n3,3.5\n4,4.5\n5,5.5\n6,6.5\n"),
                        "set model.loss to mse"));
    cr_expect_not(describes(load_text("1,'-1'\n2,'1'\n3,A\n4,A-\n"), "warning"));
}

Test(kinds, codes_that_are_merged_are_pointed_out)
{
    cr_expect(describes(
        load_text("v,y\n4.1,1\n4.2,1\n4.10,2\n"),
        "t.csv:4: column \"v\" is \"4.10\", and \"4.1\" above; they count as one number"));
    job.data.categorical = (struct names){(char *[]){"v"}, 1};
    cr_expect_eq(data_schema(load())->input_width, 3);
    job.data.train = (struct data_source){.features = "part-{task}.csv", .per_task = true};
    put_text("part-0.csv", "v,y\n4.1,1\n");
    put_text("part-1.csv", "v,y\n4.10,1\n");
    struct data *workers[2];
    struct error err;
    cr_assert_eq(load_workers(workers, 2, &err), STATUS_OK, "%s", err.text);
    cr_expect(describes(workers[0], "both \"4.1\" and \"4.10\""));
}

Test(kinds, a_last_column_of_names_is_not_the_label)
{
    char text[512] = "";
    for (int i = 0; i < 12; i++)
        text_append(text, sizeof text, "%d   %d.5\t\"car %d\"\n", i % 3, i, i);
    expect_rows(load_text(text), SET_TRAIN, 2, "0 > 0.5; 1 > 1.5");
    cr_expect(describes(load(), "warning: the last column is text"));
}

Test(kinds, gaps_in_a_column_that_is_left_out_cost_nothing)
{
    put_column("t.csv", "cabin", 100, "C%d", 100, 70, "");
    for (enum missing missing = MISSING_ERROR; missing <= MISSING_DROP; missing++) {
        job.data.missing = missing;
        job.data.test.features = "t.csv";
        cr_expect_eq(data_rows(load(), SET_TRAIN).count, 100);
        cr_expect_eq(data_rows(load(), SET_TEST).count, 100);
    }
    job.data.test.features = "test.csv";
    put_text("test.csv", "x,y\n5,6\n");
    expect_rows(load(), SET_TEST, 1, "5 > 6");
    put_text("test.csv", "x,y\nfive,6\n4,4\n");
    expect_refusal("test.csv:2: column \"x\" is \"five\"");
}

Test(kinds, parts_agree_on_what_none_could_tell_alone)
{
    static const char *const rows[] = {
        "2,01/02/2020,,1760000001,1\n3,02/02/2020,,1760000002,2\n", "",
        "more,13/02/2020,red,1760000003,3\nmore,,red,1760000004,3\nmore,,blue,1760000005,3\n"};
    const char *header = "doors,day,hue,time,y\n";
    char text[1024], whole[1024], path[32];
    text_copy(whole, sizeof whole, header);
    for (int task = 0; task < 3; task++) {
        snprintf(path, sizeof path, "part-%d.csv", task);
        snprintf(text, sizeof text, "%s%s", header, rows[task]);
        put_text(path, text);
        text_append(whole, sizeof whole, "%s", rows[task]);
    }
    job.data.normalize = NORMALIZE_DEFAULT;
    text_copy(text, sizeof text, show(load_text(whole), SET_TRAIN, 5));

    job.data.train = (struct data_source){.features = "part-{task}.csv", .per_task = true};
    job.data.test.features = "t.csv";
    put_text("part-7.csv", header);
    put_text("part-7-old.csv", header);
    struct data *workers[3];
    struct error err;
    cr_assert_eq(load_workers(workers, 3, &err), STATUS_OK, "%s", err.text);
    text_copy(whole, sizeof whole, show(workers[0], SET_TRAIN, 2));
    text_append(whole, sizeof whole, "; %s", show(workers[2], SET_TRAIN, 3));
    cr_expect_str_eq(whole, text);
    expect_rows(workers[1], SET_TEST, 5, text);
    cr_expect(
        describes(workers[0], "warning: no worker reads 1 part of data.train, such as part-7.csv"));

    job.data.test.features = NULL;
    put_column("part-0.csv", "age", 100, "%d", 50, 0, "");
    put_column("part-1.csv", "age", 1, "old", 1, 0, "");
    expect_error(load_workers(workers, 2, &err), &err, "part-1.csv:2: column \"age\" is \"old\"");
}

Test(kinds, a_pipe_can_be_read_twice)
{
    cr_assert_eq(mkfifo("pipe", 0600), 0);
    pid_t writer = fork();
    if (writer == 0)
        _exit(execl("/bin/sh", "sh", "-c", "printf 'a,y\\n1,1\\nb,2\\nb,3\\n' >pipe", NULL));
    job.data.train.features = "pipe";
    expect_rows(load(), SET_TRAIN, 3, "1 0 > 1; 0 1 > 2; 0 1 > 3");
    waitpid(writer, NULL, 0);
}

Test(kinds, model_init_keeps_columns_categories_classes_and_scaling)
{
    job.model.loss = LOSS_CROSS_ENTROPY;
    job.data.normalize = NORMALIZE_DEFAULT;
    job.data.label = "y";
    base = schema_to_json(data_schema(load_text("y,city,x\nno,Berlin,2\nyes,London,6\n")));
    job.data.label = NULL;
    struct data *data = load_text("x,extra,y,city\n8,a,yes,London\n,b,yes,Paris\n");
    expect_rows(data, SET_TRAIN, 2, "0 1 2 > 1; 0 0 0 > 1");
    cr_expect(
        describes(data, "a new category, unknown to model.init and read as all zeros, in 1 cell"));
    expect_text_refusal(
        "y,city,x\nno,Berlin,2\nmaybe,Berlin,2\n",
        "t.csv:3: the label \"maybe\" is out of range: it is none of model.init's 2 classes");
    expect_text_refusal("y,x\nno,2\n", "no column is named \"city\"");

    free(base);
    base = NULL;
    job.model.loss = LOSS_MSE;
    base = schema_to_json(data_schema(load_text("x,y\n2,10\n6,30\n")));
    job.model.loss = LOSS_HUBER;
    expect_rows(load_text("x,y\n8,50\n"), SET_TRAIN, 1, "2 > 3");
}

static void expect_weights(const struct data *data, size_t count, const float *expected)
{
    float weights[4];
    cr_assert(data_is_weighted(data));
    data_gather_weights(data, (int64_t[]){0, 1, 2, 3}, count, weights);
    for (size_t i = 0; i < count; i++)
        cr_expect_float_eq(weights[i], expected[i], 1e-6);
}

Test(kinds, a_row_weighs_its_cell_times_its_class)
{
    job.model.loss = LOSS_CROSS_ENTROPY;
    cr_expect_not(data_is_weighted(load_text("x,w,y\n1,2,a\n2,1,a\n3,0,a\n4,3,b\n")));
    job.data.weight = "w";
    job.model.class_weight =
        (struct class_weights){.classes = {(char *[]){"b"}, 1}, .weights = (double[]){5}};
    expect_weights(load(), 4, (float[]){2, 1, 0, 15});
    cr_expect_eq(data_schema(load())->input_width, 1);
    expect_text_refusal("x,w,y\n1,1,a\n2,1,c\n",
                        "model.class_weight names \"b\", which is not a class");
    expect_text_refusal("x,w,y\n1,-1,a\n2,1,b\n",
                        "t.csv:2: column \"w\" is \"-1\"; data.weight needs");

    job.model.class_weight = (struct class_weights){.balanced = true};
    job.data.train = (struct data_source){.features = "part-{task}.csv", .per_task = true};
    put_text("part-0.csv", "x,w,y\n1,1,a\n2,3,a\n");
    put_text("part-1.csv", "x,w,y\n1,1,b\n2,1,a\n");
    struct data *workers[2];
    struct error err;
    cr_assert_eq(load_workers(workers, 2, &err), STATUS_OK, "%s", err.text);
    expect_weights(workers[0], 2, (float[]){4.0f / 6, 2});
    expect_weights(workers[1], 2, (float[]){2, 4.0f / 6});
}

Test(kinds, the_first_rules_keep_what_later_ones_mend)
{
    job.model.loss = LOSS_CROSS_ENTROPY;
    job.data.normalize = NORMALIZE_DEFAULT;
    cr_expect_not(data_departs_from_first_rules(load_text("x,y\n1,a\n2,b\n")));
    cr_expect(data_departs_from_first_rules(
        load_text("Unnamed: 0,t,y\n0,1760000001,4.1\n2,1760000003,4.10\n1,1760000002,5\n")));
    first_rules = true;
    expect_rows(load(), SET_TRAIN, 3, "-1.22474 0 > 0; 1.22474 0 > 0; 0 0 > 1");
}
