/* What the `data` section makes of a table's columns and labels. */
#include <stdio.h>

#include "common/base/text.h"
#include "tests/unit/data/fixture.h"

DATA_SUITE(columns);

Test(columns, label_ignore_and_categorical_go_by_name_or_index)
{
    job.data.label = "0";
    job.data.ignore = (struct names){(char *[]){"row_id"}, 1};
    job.data.categorical = (struct names){(char *[]){"hue", "4"}, 2};
    expect_rows(load_text("y,Row ID,hue,x,size\n1,k1,red,5,10\n2,,blue,6,9\n3,k3,red,7,9.0\n"),
                SET_TRAIN, 3, "0 1 5 0 1 > 1; 1 0 6 1 0 > 2; 0 1 7 1 0 > 3");
    job.data.label = "why";
    expect_refusal("data.label: t.csv:1: no column is named \"why\"; there are \"y\", \"Row ID\"");
    job.data.label = "1";
    expect_refusal("data.ignore names \"row_id\", which is the label");
}

Test(columns, gaps_are_dropped_or_filled)
{
    job.data.categorical = (struct names){(char *[]){"hue"}, 1};
    put_text("t.csv", "x,hue,y\n1,red,1\nNA,blue,2\n5,,3\n9,green,?\n");
    job.data.missing = MISSING_DROP;
    struct data *data = load();
    cr_expect_eq(data_rows(data, SET_TRAIN).count, 1);
    expect_rows(data, SET_TRAIN, 1, "1 1 > 1");
    cr_expect(describes(data, "3 left out"));

    job.data.missing = MISSING_MEAN;
    expect_rows(load(), SET_TRAIN, 3, "1 0 1 > 1; 3 1 0 > 2; 5 0 0 > 3");
    cr_expect(describes(load_text("x,hue,y\n,red,1\n,red,2\n"), "left out: \"x\" (empty)"));
    expect_text_refusal("x,hue,y\n,,1\n,,2\n", "has no column to learn from");
}

Test(columns, numbers_and_targets_are_standardised_but_one_hot_inputs_are_not)
{
    job.data.normalize = NORMALIZE_DEFAULT;
    job.data.categorical = (struct names){(char *[]){"hue"}, 1};
    job.data.test.features = "test.csv";
    put_text("test.csv", "y,same,hue,x\n50,8,pink,1000005\n");
    struct data *data = load_text("x,hue,same,y\n1000001,a,7,10\n1000003,b,7,30\n");
    expect_rows(data, SET_TRAIN, 2, "-1 1 0 0 > -1; 1 0 1 0 > 1");
    expect_rows(data, SET_TEST, 1, "3 0 0 1 > 3");
    cr_expect_eq(schema_unscale(data_schema(data), 0, 3), 50);
    cr_expect(describes(data, "a category unknown to training"));
}

static void put_counting(const char *path, int first, int count)
{
    char text[4096] = "x,y\n";
    for (int i = first; i < first + count; i++)
        text_append(text, sizeof text, "%d,%d\n", i, i);
    put_text(path, text);
}

/* Counts how often each row of put_counting occurs in the set, and returns the inputs' sum. */
static double tally(const struct data *data, enum data_set set, int64_t count, int *seen)
{
    double sum = 0;
    for (int64_t row = 0; row < count; row++) {
        float input, target;
        data_gather(data, set, &row, 1, &input, &target);
        seen[(int)(schema_unscale(data_schema(data), 0, target) + 0.5)]++;
        sum += input;
    }
    return sum;
}

Test(columns, the_split_is_seeded_and_statistics_come_from_the_training_rows)
{
    job.data.normalize = NORMALIZE_STANDARD;
    job.data.validation_split = 0.25;
    put_counting("t.csv", 0, 100);
    struct data *data = load();
    cr_assert_eq(data_rows(data, SET_TRAIN).count, 75);
    cr_assert_eq(data_rows(data, SET_VALIDATION).count, 25);
    int seen[100] = {0}, again[100] = {0}, other[100] = {0};
    tally(data, SET_VALIDATION, 25, seen);
    tally(load(), SET_VALIDATION, 25, again);
    job.train.seed = 2;
    tally(load(), SET_VALIDATION, 25, other);
    cr_expect_arr_eq(seen, again, sizeof seen);
    cr_expect_arr_neq(seen, other, sizeof seen);

    double sum = tally(data, SET_TRAIN, 75, seen);
    cr_expect_float_eq(sum, 0, 1e-4);
    for (int i = 0; i < 100; i++)
        cr_expect_eq(seen[i], 1);
    expect_text_refusal("x,y\n1,2\n", "too few rows for data.validation_split");
}

Test(columns, labels_are_class_numbers_or_are_sorted)
{
    job.model.loss = LOSS_CROSS_ENTROPY;
    expect_rows(load_text("1,pear\n2,apple\n3,fig\n"), SET_TRAIN, 3, "1 > 2; 2 > 0; 3 > 1");
    expect_rows(load_text("1,10\n2,-1\n3,9.0\n"), SET_TRAIN, 3, "1 > 2; 2 > 0; 3 > 1");
    last_layer.units = 5;
    struct data *data = load_text("1,4\n2,1\n");
    expect_rows(data, SET_TRAIN, 2, "1 > 4; 2 > 1");
    cr_expect_eq(data_schema(data)->output_width, 5);

    last_layer.units = 0;
    job.model.loss = LOSS_BINARY_CROSS_ENTROPY;
    data = load_text("1,yes\n2,no\n");
    expect_rows(data, SET_TRAIN, 2, "1 > 1; 2 > 0");
    cr_expect_eq(data_schema(data)->output_width, 1);
}

Test(columns, labels_must_suit_the_last_layer)
{
    last_layer.units = 3;
    expect_text_refusal("1,2\n", "the last layer has 3 units, but a row's label is 1 number");
    job.model.loss = LOSS_CROSS_ENTROPY;
    expect_text_refusal("x,y\n1,0\n1,7\n1,1\n1,2\n", "t.csv:3: the label \"7\" is out of range");
    expect_text_refusal("1,a\n1,b\n", "has 2 classes, but the last layer has 3 units");
    expect_text_refusal("1,a\n1,a\n", "every training row has the label \"a\"");
    job.model.loss = LOSS_BINARY_CROSS_ENTROPY;
    expect_text_refusal("1,0\n1,1\n", "binary_cross_entropy needs 1");
    last_layer.units = 1;
    expect_text_refusal("1,0\n1,2\n1,1\n", "t.csv:2: the label \"2\" is out of range");
    job.data.test.features = "test.csv";
    put_text("test.csv", "1,a\n2,c\n");
    expect_text_refusal("1,a\n1,b\n", "test.csv:2: the label \"c\" is out of range");
}

Test(columns, names_that_differ_only_in_case_get_a_warning)
{
    job.model.loss = LOSS_CROSS_ENTROPY;
    cr_expect(describes(load_text("1,Cat\n2,cat\n3,dog\n"), "both \"Cat\" and \"cat\""));
    cr_expect_not(describes(load_text("1,-1\n2,1\n"), "warning"));
}

Test(columns, parts_of_any_size_share_statistics_and_use_each_row_once)
{
    static const int sizes[] = {10, 0, 1, 150}, held[] = {2, 0, 0, 30};
    job.data.normalize = NORMALIZE_STANDARD;
    job.data.validation_split = 0.2;
    job.data.train = (struct data_source){.features = "part-{task}.csv", .per_task = true};
    for (int task = 0, first = 0; task < 4; first += sizes[task++]) {
        char path[32];
        snprintf(path, sizeof path, "part-%d.csv", task);
        put_counting(path, first, sizes[task]);
    }
    struct data *workers[4];
    struct error err;
    cr_assert_eq(load_workers(workers, 4, &err), STATUS_OK, "%s", err.text);

    int seen[161] = {0};
    double sum = 0;
    for (int task = 0; task < 4; task++) {
        cr_assert_eq(data_rows(workers[0], SET_TRAIN).parts[task], sizes[task] - held[task]);
        cr_assert_eq(data_rows(workers[3], SET_VALIDATION).parts[task], held[task]);
        sum += tally(workers[task], SET_TRAIN, sizes[task] - held[task], seen);
        tally(workers[task], SET_VALIDATION, held[task], seen);
        cr_expect_str_eq(data_digest(workers[task]), data_digest(workers[0]));
        cr_expect_eq(data_schema(workers[task])->target_deviation,
                     data_schema(workers[0])->target_deviation);
    }
    cr_expect_float_eq(sum, 0, 1e-4);
    for (int i = 0; i < 161; i++)
        cr_expect_eq(seen[i], 1);
}

Test(columns, parts_merge_their_categories_classes_and_deviations)
{
    job.model.loss = LOSS_CROSS_ENTROPY;
    job.data.normalize = NORMALIZE_STANDARD;
    job.data.categorical = (struct names){(char *[]){"hue"}, 1};
    job.data.train = (struct data_source){.features = "part-{task}.csv", .per_task = true};
    job.data.test.features = "test.csv";
    put_text("part-0.csv", "x,hue,y\n2,red,dog\n");
    put_text("part-1.csv", "x;hue;y\n6;blue;cat\n");
    put_text("test.csv", "x,hue,y\n8,blue,dog\n");
    struct data *workers[2];
    struct error err;
    cr_assert_eq(load_workers(workers, 2, &err), STATUS_OK, "%s", err.text);
    expect_rows(workers[0], SET_TRAIN, 1, "-1 0 1 > 1");
    expect_rows(workers[1], SET_TRAIN, 1, "1 1 0 > 0");
    expect_rows(workers[0], SET_TEST, 1, "2 1 0 > 1");
    cr_expect_eq(data_rows(workers[1], SET_TEST).count, 1);

    last_layer.units = 2;
    put_text("part-1.csv", "x,hue,y\n6,blue,cat\n6,blue,cat\n6,blue,cow\n");
    expect_error(load_workers(workers, 2, &err), &err, "part-1.csv:4: the label \"cow\"");
    put_text("part-1.csv", "hue,x,y\nblue,6,cat\n");
    expect_error(load_workers(workers, 2, &err), &err, "have different columns");
}

Test(columns, a_split_test_set_leaves_the_training_set_whole)
{
    job.data.test = (struct data_source){.features = "test-{task}.csv", .per_task = true};
    put_counting("t.csv", 0, 5);
    put_counting("test-0.csv", 0, 0);
    put_counting("test-1.csv", 0, 3);
    struct data *workers[2];
    struct error err;
    cr_assert_eq(load_workers(workers, 2, &err), STATUS_OK, "%s", err.text);
    cr_expect_eq(data_rows(workers[1], SET_TRAIN).count, 5);
    cr_expect_null(data_rows(workers[1], SET_TRAIN).parts);
    cr_expect_arr_eq(data_rows(workers[0], SET_TEST).parts, ((int64_t[]){0, 3}),
                     2 * sizeof(int64_t));
}

Test(columns, the_description_gives_the_rows_a_slot)
{
    job.sync.slots = 2;
    job.train.batch_size = 4;
    put_text("t.csv", "x,y\n1,1\n2,2\n3,3\n4,4\n5,5\n");
    cr_expect(describes(load(), "4 rows a step in 2 slots, 2 rows a slot"));
    job.train.batch_size = 100;
    cr_expect(describes(load(), "5 rows a step in 2 slots, 2 or 3 rows a slot"));
    job.sync.slots_by_default = true;
    job.state.dir = "state";
    cr_expect(describes(load(), "rows a slot; a resumed job keeps its stored slots"));
    job.sync.async = true;
    cr_expect(describes(load(), "in 1 slot, 5 rows a slot"));
}

Test(columns, a_padded_title_or_footnote_does_not_become_a_class)
{
    job.model.loss = LOSS_CROSS_ENTROPY;
    job.data.label = "0";
    job.data.missing = MISSING_MEAN;
    struct data *data = load_text("Pets,,\ncat,1,2\ndog,3,\ncat,5,4\ndog,2,3\nSource: a vet,,\n");
    cr_expect(describes(data, "2 classes: cat, dog"));
    cr_expect(describes(data, "2 left out"));
}
