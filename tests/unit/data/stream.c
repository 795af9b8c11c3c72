/* A stored schema, and files read under it. */
#include "worker/data/stream.h"

#include <jansson.h>
#include <stdio.h>
#include <stdlib.h>

#include "common/base/text.h"
#include "common/base/util.h"
#include "tests/unit/data/fixture.h"
#include "worker/data/cell.h"

/* The fixture is what training on this makes. */
#define TRAINING "id,y,x,hue\nk1,dog,2,red\nk2,cat,6,blue\n"
#define TRAINING_INPUTS "-1 0 1; 1 1 0"

static char stored[1024], stored_2[1024];
static struct schema *schema;
static struct stream_options options = {.features = "in", .batch_rows = 2};
static struct stream_counts counts;
static char rows[1024], kept[1024];
static struct error err;

static void read_fixture(const char *path, char text[1024])
{
    FILE *file = fopen(path, "r");
    cr_assert(file);
    cr_expect(fgets(text, 1024, file));
    fclose(file);
    text[strcspn(text, "\n")] = '\0';
}

static void enter(void)
{
    read_fixture("tests/fixtures/schema-v1.json", stored);
    read_fixture("tests/fixtures/schema-v2.json", stored_2);
    cr_assert_eq(schema_from_json(stored, NULL, &schema, &err), STATUS_OK, "%s", err.text);
    fixture_enter();
}

static void leave(void)
{
    schema_free(schema);
    fixture_leave();
}

TestSuite(stream, .init = enter, .fini = leave, .timeout = 60);

/* Replaces the schema with that of the job, by way of its JSON. */
static void train(void)
{
    const struct schema *trained = data_schema(load());
    char *text = schema_to_json(trained), *hint = schema_hint(trained);
    schema_free(schema);
    schema = NULL;
    cr_expect_eq(schema_from_json(text, hint, &schema, &err), STATUS_OK, "%s", err.text);
    free(text);
    free(hint);
}

static enum status read_all(const char *text)
{
    if (text)
        put_text("in", text);
    rows[0] = kept[0] = '\0';
    struct stream *stream;
    struct batch batch;
    enum status status = stream_open(schema, &options, &stream, &err);
    if (status != STATUS_OK)
        return status;
    while ((status = stream_next(stream, &batch, &err)) == STATUS_OK && batch.rows) {
        for (size_t i = 0; i < batch.rows; i++)
            text_append(rows, sizeof rows, "%s%s", *rows ? "; " : "",
                        batch.usable[i] ? show_rows(schema, batch.inputs + i * schema->input_width,
                                                    batch.targets ? batch.targets + i : NULL, 1)
                                        : "unusable");
        for (size_t i = 0; i < batch.rows * options.keep_count; i++)
            text_append(kept, sizeof kept, "[%s]", batch.kept[i]);
    }
    counts = stream_counts(stream);
    stream_free(stream);
    return status;
}

static void expect_read(const char *text, const char *expected)
{
    cr_assert_eq(read_all(text), STATUS_OK, "%s", err.text);
    cr_expect_str_eq(rows, expected);
}

Test(stream, training_writes_the_stored_format)
{
    job.model.loss = LOSS_CROSS_ENTROPY;
    job.data.label = "y";
    job.data.ignore = (struct names){(char *[]){"id"}, 1};
    job.data.categorical = (struct names){(char *[]){"hue"}, 1};
    job.data.missing = MISSING_DROP;
    job.data.normalize = NORMALIZE_DEFAULT;
    char *text = schema_to_json(data_schema(load_text(TRAINING)));
    cr_expect_str_eq(text, stored);
    free(text);
}

Test(stream, a_damaged_schema_is_refused)
{
    static const char *const changes[][3] = {
        {"version", "4", "use a newer one"},
        {"loss", "\"hinge\"", "\"loss\""},
        {"loss", "\"mse\"", "\"classes\""},
        {"columns", "{\"width\": 0}", "\"columns\""},
        {"columns",
         "{\"width\": 1, \"features\": [{\"position\": 1, \"categorical\": false}], "
         "\"label\": {\"position\": 0, \"categorical\": false}}",
         "\"columns\""},
        {"format", "{\"delimiter\": \"ab\", \"missing_values\": []}", "\"format\""},
        {"means", "[1]", "\"means\""},
        {"deviations", "[0, 1]", "\"deviations\""},
        {"categories", "[[]]", "\"categories\""},
        {"classes", "[\"cat\", \"cat\", \"dog\"]", "\"classes\""},
        {"target_means", "[0, 0]", "\"classes\""},
        {"target_deviation", "null", "\"target_deviation\""},
    };
    struct schema *damaged;
    for (size_t i = 0; i < COUNT_OF(changes); i++) {
        json_t *json = json_loads(stored, 0, NULL);
        json_object_set_new(json, changes[i][0], json_loads(changes[i][1], JSON_DECODE_ANY, NULL));
        char *text = json_dumps(json, 0);
        expect_error(schema_from_json(text, NULL, &damaged, &err), &err, changes[i][2]);
        free(text);
        json_decref(json);
    }
    expect_error(schema_from_json("{", NULL, &damaged, &err), &err, "not JSON");
}

Test(stream, columns_are_matched_by_name_or_else_by_position)
{
    expect_read(TRAINING, TRAINING_INPUTS);
    expect_read("Hue;note;X\nred;hi;2,0\nblue;;6\n", TRAINING_INPUTS);
    expect_read("k1,unknown,2,red\nk2,,6,blue\n", TRAINING_INPUTS);
    expect_read("k1,2,red\nk2,6,blue\n", TRAINING_INPUTS);
    expect_read("2,red\n6,blue\n", TRAINING_INPUTS);
    expect_read("x,hue\n", "");
    expect_error(read_all("x,colour\n2,red\n"), &err, "no column is named \"hue\"");
    expect_error(read_all("a,b,2,red,5\n"), &err, "has 5 columns, but the training data had 4");
    expect_error(read_all("k1,2,red,\n"), &err, "unclear whether it holds the label");
}

Test(stream, a_single_row_of_words_is_not_taken_for_a_header)
{
    job.data.categorical = (struct names){(char *[]){"0", "1"}, 2};
    put_text("t.csv", "a,c,1\nb,d,2\n");
    train();
    expect_read("b,c\n", "0 1 1 0");
}

Test(stream, predict_has_a_row_for_each_row_and_eval_leaves_gaps_out)
{
    const char *text = "x,hue,y\n2,pink,dog\n,red,cat\n6,blue,\n8,red,cat\n";
    expect_read(text, "-1 0 0; unusable; 1 1 0; 2 0 1");
    cr_expect_eq(counts.unusable_rows, 1);
    cr_expect_eq(counts.unknown_categories, 1);
    options.labelled = true;
    expect_read(text, "-1 0 0 > 1; 2 0 1 > 0");
    cr_expect_eq(counts.unusable_rows, 2);
    expect_error(read_all("x,hue,y\n2,red,cow\n"), &err, "in:2: the label \"cow\"");
    expect_error(read_all("x,hue,y\n"), &err, "in has no rows");
    expect_error(read_all("x,hue\n2,red\n"), &err, "no column is named \"y\"");
}

Test(stream, kept_cells_come_through_from_standard_input)
{
    options.keep = (const char *[]){"id", "1"};
    options.keep_count = 2;
    options.features = "-";
    put_text("in", "id,x,hue\n\"caf\351, 1\",2.0,red\n007,,red\nNA,6,blue\n");
    cr_assert(freopen("in", "r", stdin));
    expect_read(NULL, "-1 0 1; unusable; 1 1 0");
    cr_expect_str_eq(kept, "[caf\303\251, 1][2.0][007][][NA][6]");
}

Test(stream, a_kept_column_has_the_name_in_the_header)
{
    options.keep = (const char *[]){"1", "0"};
    options.keep_count = 2;
    put_text("in", ",id,x,hue\n0,a,2,red\n1,b,6,blue\n");
    struct stream *stream;
    cr_assert_eq(stream_open(schema, &options, &stream, &err), STATUS_OK, "%s", err.text);
    cr_expect_str_eq(stream_kept_name(stream, 0), "id");
    cr_expect_str_eq(stream_kept_name(stream, 1), "0");
    stream_free(stream);
}

Test(stream, a_doubtful_decimal_mark_stops_the_first_batch)
{
    expect_error(read_all("x;hue\n1.234;red\n"), &err, "decimals or thousands");
    cr_expect_str_empty(rows);
}

Test(stream, arrays_are_scaled_as_in_training)
{
    job.data.normalize = NORMALIZE_STANDARD;
    put_text("t.csv", "x,y\n2,10\n6,30\n");
    train();
    put_npy("in", "<f8", false, "(3,)", (double[]){2, 4, 8}, 24);
    put_npy("labels", "<i4", false, "(3,)", (int32_t[]){20, 30, 40}, 12);
    expect_read(NULL, "-1; 0; 2");
    options.labelled = true;
    options.labels = "labels";
    expect_read(NULL, "-1 > 0; 0 > 1; 2 > 2");
    put_npy("in", "<f4", false, "(3, 2)", (float[6]){0}, 24);
    expect_error(read_all(NULL), &err, "has 2 values a row, but the model takes 1");
}

Test(stream, a_written_cell_stays_text_in_a_spreadsheet)
{
    static const char *const cases[][2] = {
        {"plain", "plain"},   {"", ""},
        {"-1.5", "-1.5"},     {"=1+1", "'=1+1"},
        {" @x", "' @x"},      {"-2+3", "'-2+3"},
        {"+A1", "'+A1"},      {"\tx", "\"'\tx\""},
        {"a;=1", "\"a;=1\""}, {"=\"a\",b", "\"'=\"\"a\"\",b\""},
        {"+", "+"},           {"--", "--"},
        {"+/-", "+/-"},       {"-ve", "'-ve"},
        {"a\nb", "\"a\nb\""},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        char text[32] = "";
        FILE *file = fmemopen(text, sizeof text, "w");
        cr_assert(file);
        cell_write(file, cases[i][0]);
        fclose(file);
        cr_expect_str_eq(text, cases[i][1]);
    }
}

Test(stream, a_record_of_gaps_is_a_row)
{
    expect_read("x,hue\n2,red\n,\n\n6,blue\n", "-1 0 1; unusable; 1 1 0");
    put_text("t.csv", "x,y\n2,1\n6,1\n");
    train();
    expect_read("x\n1\n\"\"\n\n3\n", "1; 4; 3");
    expect_read("\"\"\n1\n", "4; 1");
    job.data.missing = MISSING_ERROR;
    train();
    expect_read("x,y\n1,1\n,\n", "1; unusable");
    expect_error(read_all("x,y\n,1\n"), &err, "a missing value");
}

Test(stream, a_near_class_is_pointed_out)
{
    options.labelled = true;
    expect_error(read_all("x,hue,y\n2,red,dog.\n"), &err,
                 "classes, \"cat\", \"dog\"; if it means \"dog\"");
}

/* Training on this, with these keys, makes the fixture. */
Test(stream, version_2_keeps_dates_origins_codes_and_the_format)
{
    job.model.loss = LOSS_CROSS_ENTROPY;
    job.data.normalize = NORMALIZE_DEFAULT;
    job.data.format = (struct format_config){
        .delimiter = "!", .encoding = "cp1251", .missing_values = {(char *[]){"-"}, 1}};
    const char *text =
        "day!time!y\n13/01/1970!1760000001!4.1\n15/01/1970!1760000003!4.10\n-!-!4.1\n";
    char *written = schema_to_json(data_schema(load_text(text)));
    cr_expect_str_eq(written, stored_2);
    free(written);

    schema_free(schema);
    cr_assert_eq(schema_from_json(stored_2, NULL, &schema, &err), STATUS_OK, "%s", err.text);
    options.labelled = true;
    char trained[1024];
    text_copy(trained, sizeof trained, show(load(), SET_TRAIN, 3));
    expect_read(text, trained);
    expect_read("time,y,day\n1760000001,4.1,1970-01-13\n1760000003,4.10,15 Jan 1970\n,4.1,\n",
                trained);
    expect_error(read_all("day,time,y\n01/13/1970,1,4.1\n"), &err, "does not have its day first");
    expect_error(read_all("day,time,y\nsoon,1,4.1\n"), &err,
                 "in:2: column \"day\" is \"soon\", which is not a date");
}
