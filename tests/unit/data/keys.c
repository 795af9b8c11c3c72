/* The columns under model.embeddings. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "common/base/text.h"
#include "common/job/table_key.h"
#include "tests/unit/data/fixture.h"
#include "worker/data/stream.h"

/* The fixture is what training on this makes. */
#define RATINGS "user,age,item,rating\n7,20,100,1\n8,40,200,5\n"

static char stored[1024];

static void enter(void)
{
    FILE *file = fopen("tests/fixtures/schema-v3.json", "r");
    cr_assert(file && fgets(stored, sizeof stored, file));
    fclose(file);
    stored[strcspn(stored, "\n")] = '\0';
    fixture_enter();
}

TestSuite(keys, .init = enter, .fini = fixture_leave, .timeout = 60);

#define expect_keys(data, set, rows, text) cr_expect_str_eq(show_set_keys(data, set, rows), text)

static const char *names_of(const struct data *data)
{
    static char text[256];
    text[0] = '\0';
    for (size_t i = 0; i < data_schema(data)->key_count; i++)
        text_append(text, sizeof text, "%s%s", i ? " " : "", data_schema(data)->key_names[i]);
    return text;
}

/* The keys of each batch of two, as predict reads them under the fixture. */
static const char *predicted(const char *text)
{
    static char shown[256];
    struct schema *schema;
    struct stream *stream;
    struct batch batch;
    struct error err;
    put_text("in", text);
    cr_assert_eq(schema_from_json(stored, NULL, &schema, &err), STATUS_OK, "%s", err.text);
    shown[0] = '\0';
    if (stream_open(schema, &(struct stream_options){.features = "in", .batch_rows = 2}, &stream,
                    &err)) {
        text_copy(shown, sizeof shown, err.text);
    } else {
        while (stream_next(stream, &batch, &err) == STATUS_OK && batch.rows)
            text_append(shown, sizeof shown, "[%s | %s]", show_keys(schema, batch.keys, batch.rows),
                        show_rows(schema, batch.inputs, NULL, batch.rows));
        stream_free(stream);
    }
    schema_free(schema);
    return shown;
}

Test(keys, take_no_input_and_come_column_by_column)
{
    EMBED("item", "user");
    struct data *data = load_text(RATINGS);
    cr_expect_str_eq(names_of(data), "user item");
    expect_keys(data, SET_TRAIN, 2, "7 8; 100 200");
    expect_rows(data, SET_TRAIN, 2, "20 > 1; 40 > 5");
    cr_expect(describes(data, "1 input from 1 number; embeddings for 2 columns"));
    cr_expect(describes(data, "embeddings: \"user\", \"item\""));
    char *text = schema_to_json(data_schema(data));
    cr_expect_str_eq(text, stored);
    free(text);
}

Test(keys, any_cell_is_one_whatever_data_missing_says)
{
    static const char *const ids[] = {
        "", "", "42", "007", "a,b", "caf\xc3\xa9", "caf\xc3\xa9", "-5", "1e999"};
    EMBED("id");
    for (enum missing missing = MISSING_DEFAULT; missing <= MISSING_MEAN; missing++) {
        job.data.missing = missing;
        struct data *data = load_text("id,y\n,1\nNA,1\n 42.0 ,1\n007,1\n\"a,b\",1\ncafe\xcc\x81,1\n"
                                      "caf\xe9,1\n\xe2\x88\x92"
                                      "5,1\n1e999,1\n");
        cr_assert_eq(data_rows(data, SET_TRAIN).count, 9);
        cr_expect_eq(data_schema(data)->input_width, 0);
        for (int64_t row = 0, key; row < 9; row++) {
            data_gather_keys(data, SET_TRAIN, &row, 1, &key);
            cr_expect_eq(key, table_key_of(ids[row], strlen(ids[row])), "row %" PRId64, row);
        }
    }
    job.data.format.missing_values = NAMES("-1");
    int64_t keys[2];
    data_gather_keys(load_text("id,y\n-1,1\nNA,2\n"), SET_TRAIN, (int64_t[]){0, 1}, 2, keys);
    cr_expect(keys[0] == table_key_of("", 0) && keys[1] == table_key_of("NA", 2));
}

Test(keys, one_that_was_formatted_as_a_number_draws_a_warning)
{
    EMBED("id");
    cr_expect_not(describes(load_text("id,y\n12e45,1\nab+12,2\n10.0.0.123,3\n192.168.100.200,4\n"
                                      "12-345,5\n1234.567,6\n"),
                            "warning"));
    cr_expect(describes(
        load_text("id,y\n7,1\n1.23457E+15,2\n"),
        "t.csv:3: column \"id\" is \"1.23457E+15\", which looks like an id that was rounded"));
    cr_expect(describes(load_text("id,y\n7,1\n\"12,345\",2\n"), "or formatted as a number"));
}

static void put_many(const char *path, int first, int count)
{
    FILE *file = fopen(path, "w");
    cr_assert(file);
    fputs("id,name,same,y\n", file);
    for (int i = first; i < first + count; i++)
        fprintf(file, "%d,u%d,5,%d\n", i, i, i);
    fclose(file);
}

Test(keys, are_never_left_out_and_have_no_limit)
{
    put_many("t.csv", 0, 20000);
    EMBED("*");
    const char *shown = show_set_keys(load(), SET_TRAIN, 11);
    cr_expect(strstr(shown, "0 1 2 3 4 5 6 7 8 9 10; ") == shown &&
              strstr(shown, "; 5 5 5 5 5 5 5 5 5 5 5"));
    job.data.validation_split = 0.25;
    struct data *data = load();
    cr_expect_str_eq(names_of(data), "id name same");
    for (enum data_set set = SET_TRAIN; set <= SET_VALIDATION; set++) {
        int64_t row = 4999, keys[3];
        float label;
        data_gather(data, set, &row, 1, &label, &label);
        data_gather_keys(data, set, &row, 1, keys);
        cr_expect(keys[0] == (int64_t)label && keys[2] == 5, "keys stay with their row");
    }
}

Test(keys, columns_of_ids_are_pointed_to_them)
{
    put_many("t.csv", 0, 20000);
    cr_expect(describes(load(), "add to the model section: embeddings: {columns: [\"name\"]}"));
    job.data.ignore = NAMES("same");
    expect_refusal("ids, add to the model section: embeddings: {columns: [\"name\"]}");
    EMBED("id");
    job.data.categorical = NAMES("name");
    expect_refusal(
        "off data.categorical and put under model.embeddings: columns: [\"id\", \"name\"]");

    struct data *workers[2];
    struct error err;
    put_many("t0.csv", 0, 10000);
    put_many("t1.csv", 10000, 10000);
    job.data.train = (struct data_source){.features = "t{task}.csv", .per_task = true};
    expect_error(load_workers(workers, 2, &err), &err, "\"name\" is over the limit of 16384");
    cr_expect(strstr(err.text, "columns: [\"id\", \"name\"]"));
}

Test(keys, a_pattern_passes_over_other_roles)
{
    put_text("t.csv", ",y,C1,C2,C3,C[4],D\n0,1,2,3,4,5,6\n1,2,3,4,5,6,7\n");
    job.data.label = "y";
    job.data.ignore = NAMES("C2");
    job.data.weight = "C3";
    EMBED("*");
    cr_expect_str_eq(names_of(load()), "C1 C[4] D");
    EMBED("C[4]", "0", "C?", "c1");
    cr_expect_str_eq(names_of(load()), "0 C1 C[4]");
    job.data = (struct data_config){.train = job.data.train, .label = "0"};
    EMBED("[2-9]");
    cr_expect_str_eq(names_of(load_text("1,5,a,b\n0,4,c,b\n")), "2 3");
}

Test(keys, what_names_no_free_column_is_refused)
{
    put_text("t.csv", RATINGS);
    EMBED("U*");
    expect_refusal("\"U*\" matches no column of t.csv that has no other role; there are \"user\"");
    EMBED("film");
    expect_refusal("model.embeddings.columns: t.csv:1: no column is named \"film\"");
    EMBED("rating");
    expect_refusal("names \"rating\", which is the label");
    EMBED("[ir]*");
    expect_refusal("matches \"rating\", which is the label of t.csv as it comes last");
    EMBED("user");
    job.data.categorical = NAMES("0");
    expect_refusal("and data.categorical both name column \"user\"");
    job.data.ignore = NAMES("user");
    expect_refusal("and data.ignore both");
    job.data.weight = "user";
    expect_refusal("and data.weight both");

    char wide[2 * 258 + 1] = "";
    for (int i = 0; i < 258; i++)
        text_append(wide, sizeof wide, i < 257 ? "1," : "1\n");
    job.data = (struct data_config){.train = job.data.train};
    EMBED("*");
    expect_text_refusal(wide, "names 257 columns of t.csv; the limit is 256");
}

Test(keys, arrays_have_none)
{
    struct data_source arrays = {.features = "x.npy", .labels = "x.npy"};
    put_npy("x.npy", "<f4", false, "(2, 1)", (float[]){1, 2}, 8);
    put_text("t.csv", RATINGS);
    EMBED("user", "item");
    job.data.test = arrays;
    expect_refusal("x.npy is an array, but the model has embeddings");
    job.data.train = arrays;
    expect_refusal("model.embeddings names columns of a table, but x.npy is an array");
}

Test(keys, count_in_the_digest_as_they_are_understood)
{
    EMBED("user", "item");
    const char *digest = data_digest(load_text(RATINGS));
    cr_expect_str_eq(data_digest(load_text("user;age;item;rating\n7,0;20;\"100\";1\n8;40;200;5\n")),
                     digest);
    cr_expect_str_neq(data_digest(load_text("user,age,item,rating\n7,20,100,1\n8,40,201,5\n")),
                      digest);
}

Test(keys, are_found_in_every_file_and_part)
{
    struct data *workers[2];
    struct error err;
    put_text("t0a.csv", RATINGS);
    put_text("t0b.csv", "rating,item,user,age\n2,300,9,30\n");
    put_text("t1a.csv", "user,age,item,rating\n10,30,400,3\n");
    put_text("v.csv", "item,rating,age,user\n500,1,,11\n");
    EMBED("user", "item");
    job.data.train = (struct data_source){.features = "t{task}?.csv", .per_task = true};
    job.data.validation.features = "v.csv";
    cr_assert_eq(load_workers(workers, 2, &err), STATUS_OK, "%s", err.text);
    expect_keys(workers[0], SET_TRAIN, 3, "7 8 9; 100 200 300");
    expect_keys(workers[1], SET_TRAIN, 1, "10; 400");
    expect_keys(workers[1], SET_VALIDATION, 1, "11; 500");
    put_text("v.csv", "item,rating,age\n500,1,2\n");
    expect_refusal("v.csv:1: no column is named \"user\"");
}

Test(keys, are_those_of_model_init_in_its_order)
{
    base = strdup(stored);
    put_text("t.csv", "item,rating,user,age\n300,2,9,\n");
    EMBED("item", "user");
    struct data *data = load();
    cr_expect_str_eq(names_of(data), "user item");
    expect_keys(data, SET_TRAIN, 1, "9; 300");
    expect_rows(data, SET_TRAIN, 1, "30 > 2");
    EMBED("item", "age");
    expect_refusal("must name just the columns that model.init has there: \"user\", \"item\"");
    job.model.embeddings.columns.count = 0;
    expect_refusal("must name just the columns");

    free(base);
    base = NULL;
    base = schema_to_json(data_schema(load_text(RATINGS)));
    EMBED("user");
    expect_refusal("model.init has no embeddings");
}

Test(keys, a_model_without_other_inputs_is_stored_and_goes_on)
{
    EMBED("0", "1");
    job.data.normalize = NORMALIZE_DEFAULT;
    base = schema_to_json(data_schema(load_text("7\t100\t1\n8\t200\t5\n")));
    struct data *data = load_text("9\t300\t7\n");
    expect_keys(data, SET_TRAIN, 1, "9; 300");
    expect_rows(data, SET_TRAIN, 1, " > 2");
}

Test(keys, predict_finds_them_by_name_or_by_position)
{
    cr_expect_str_eq(predicted("item,age,user\n1,2,3\n4,,6\n7,8,9\n"),
                     "[3 6; 1 4 | 2; 30][9; 7 | 8]");
    cr_expect_str_eq(predicted("3,2,1\n"), "[3; 1 | 2]");
    cr_expect_str_eq(predicted("5,2,1,0\n"), "[5; 1 | 2]");
    cr_expect(strstr(predicted("age,item\n1,2\n"), "no column is named \"user\""));

    EMBED("user", "item");
    job.data.ignore = NAMES("a", "b");
    char *text = schema_to_json(data_schema(load_text("a,user,b,x,item,y\n0,1,2,3,4,5\n")));
    text_copy(stored, sizeof stored, text);
    free(text);
    cr_expect_str_eq(predicted("9,2,5\n"), "[9; 5 | 2]");
}

Test(keys, a_schema_whose_keys_overlap_is_refused)
{
    struct schema *schema;
    struct error err;
    for (const char *digit = "0134"; *digit; digit++) {
        strchr(strstr(stored, "\"item\""), ':')[1] = *digit;
        expect_error(schema_from_json(stored, NULL, &schema, &err), &err, "damaged at \"columns\"");
    }
}
