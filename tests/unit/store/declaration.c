#include "common/job/declaration.h"

#include "common/base/text.h"
#include "common/job/groups.h"
#include "tests/unit/store/support.h"

TestSuite(declaration, .timeout = 60);

/* JSON with ' for ". */
static json_t *load(const char *text)
{
    char copy[512];
    text_copy(copy, sizeof copy, text);
    for (char *at = copy; (at = strchr(at, '\''));)
        *at = '"';
    json_t *json = json_loads(copy, JSON_ALLOW_NUL, NULL);
    cr_assert(json, "%s", text);
    return json;
}

/* A valid declaration with some members replaced. Takes `changes`. */
static enum status declare(json_t *changes, struct declaration **out)
{
    json_t *json =
        load("{'variables': [{'name': 'w', 'shape': [2, 3]}, {'name': 'e', 'shape': [0]},"
             " {'name': 's', 'shape': []}], 'rows': {'train': 9, 'test': [0, 4]},"
             " 'metric': 'rmse', 'first_values': 'f', 'data': 'd',"
             " 'metadata': {'k': 'v'}}");
    json_object_update(json, changes);
    enum status status = declaration_new(json, out, &err);
    json_decref(changes);
    json_decref(json);
    return status;
}

struct variation {
    const char *changes, *words;
};

Test(declaration, lays_variables_end_to_end)
{
    struct declaration *declaration = NULL;
    ASSERT_OK(declare(NULL, &declaration));
    cr_expect_eq(declaration->total, 7);
    cr_expect_eq(declaration_find(declaration, "s")->first, 6);
    cr_expect_eq(declaration_find(declaration, "e")->count, 0);
    cr_expect_null(declaration_find(declaration, "x"));
    cr_expect_eq(declaration->metric, METRIC_RMSE);
    cr_expect_null(declaration->rows[SET_TRAIN].parts);
    cr_expect_eq(declaration->rows[SET_TEST].total, 4);
    cr_expect_eq(declaration->rows[SET_TEST].part_count, 2);
    declaration_free(declaration);
}

Test(declaration, refuses_what_cannot_be_trained_or_stored)
{
    static const struct variation cases[] = {
        {"{'variables': []}", "0 variables"},
        {"{'variables': [{'name': '', 'shape': []}]}", "needs a name"},
        {"{'variables': [{'name': 'a\\u0000b', 'shape': []}]}", "needs a name"},
        {"{'variables': [{'name': '__metadata__', 'shape': []}]}", "reserved"},
        {"{'variables': [{'name': 'a', 'shape': []}, {'name': 'a', 'shape': []}]}",
         "two variables"},
        {"{'variables': [{'name': 'a', 'shape': [0]}]}", "no parameters"},
        {"{'variables': [{'name': 'a', 'shape': [-1]}]}", "impossible"},
        {"{'variables': [{'name': 'a', 'shape': [1.5]}]}", "impossible"},
        {"{'variables': [{'name': 'a', 'shape': [4294967296, 4294967296]}]}", "impossible"},
        {"{'variables': [{'name': 'a', 'shape': [65536, 65537]}]}", "limit of 4294967296"},
        {"{'variables': [{'name': 'a', 'shape': [1, 1, 1, 1, 1, 1, 1, 1, 1]}]}", "up to 8"},
        {"{'variables': [{'name': 'a', 'shape': [], 'frozen': true}]}", "no parameters"},
        {"{'variables': [{'name': 'a', 'shape': [], 'frozen': true},"
         " {'name': 'b', 'shape': [], 'trained': false}]}",
         "before the frozen"},
        {"{'aliases': {'a': 'w'}}", "not a list"},
        {"{'aliases': [{'name': 's', 'of': 'w'}]}", "two variables"},
        {"{'aliases': [{'name': 'a', 'of': 'x'}]}", "not a variable"},
        {"{'aliases': [{'name': 'a', 'of': 'a'}]}", "not a variable"},
        {"{'aliases': [{'name': 'a'}]}", "not a variable"},
        {"{'rows': {'train': [0, 0]}}", "no training rows"},
        {"{'rows': {'train': []}}", "train set"},
        {"{'rows': {'train': 1, 'test': [1099511627776, 1]}}", "test set"},
        {"{'metric': 'f1'}", "metric"},
        {"{'data': 1}", "digest"},
        {"{'metadata': {'k': 1}}", "not a text"},
        {"{'metadata': {'psd.format': '1'}}", "reserved"},
    };
    struct declaration *declaration;
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        expect_error(declare(load(cases[i].changes), &declaration), STATUS_INVALID, cases[i].words);
}

Test(declaration, a_variable_is_in_the_first_group_that_matches_one_of_its_names)
{
    struct declaration *declaration = NULL;
    ASSERT_OK(declare(load("{'aliases': [{'name': 'tied[0]', 'of': 's'}]}"), &declaration));
    char *patterns[] = {"tied[0]", "[sw]", "w?"};
    struct optimizer_group groups[] = {{.match = {patterns, 1}}, {.match = {patterns + 1, 1}}};
    struct optimizer_config config = {.groups = groups, .group_count = 2};
    size_t found[3];
    ASSERT_OK(groups_check(&config, declaration, &err));
    groups_assign(&config, declaration, found);
    cr_expect_arr_eq(found, ((size_t[]){1, 2, 0}), sizeof found);
    groups[1].match.count = 2;
    expect_error(groups_check(&config, declaration, &err), STATUS_INVALID, "\"w?\"");
    declaration_free(declaration);
}

Test(declaration, takes_variables_up_to_the_limit)
{
    json_t *list = json_array();
    for (int i = 0; i < VARIABLES_MAX; i++)
        json_array_append_new(list,
                              json_pack("{s:o, s:[]}", "name", json_sprintf("%d", i), "shape"));
    struct declaration *declaration = NULL;
    ASSERT_OK(declare(json_pack("{s:O}", "variables", list), &declaration));
    declaration_free(declaration);
    json_array_append_new(list, json_null());
    expect_error(declare(json_pack("{s:o}", "variables", list), &declaration), STATUS_INVALID,
                 "expected 1 to 16384");
}

Test(declaration, mismatch_names_the_root_cause)
{
    static const struct variation cases[] = {
        {"{'rows': {'train': 8}, 'data': 'x'}", "training rows is 8, but the job has 9"},
        {"{'rows': {'train': 9, 'test': 4}}", "parts of the test rows"},
        {"{'rows': {'train': 9, 'test': [1, 3]}}", "test rows in part 0"},
        {"{'data': 'x', 'metadata': null}", "the data's content"},
        {"{'variables': [{'name': 'w', 'shape': [3, 2]}], 'first_values': 'x'}",
         "\"w\" is [3, 2], but the job has [2, 3]"},
        {"{'variables': [{'name': 'v', 'shape': [2, 3]}]}", "variable 0 is \"v\""},
        {"{'variables': [{'name': 'w', 'shape': [2, 3]}]}", "number of variables is 1"},
        {"{'aliases': [{'name': 'a', 'of': 'w'}]}", "number of aliases is 1"},
        {"{'metric': null}", "metric is none"},
        {"{'first_values': 'x'}", "train.seed or model.init"},
        {"{'metadata': null}", "metadata \"k\""},
        {"{'metadata': {'k': 'v', 'more': ''}}", "metadata \"more\""},
    };
    struct declaration *job = NULL, *other = NULL;
    ASSERT_OK(declare(NULL, &job));
    ASSERT_OK(declare(load("{'rows': {'test': [0, 4], 'validation': 0, 'train': 9}}"), &other));
    ASSERT_OK(declaration_match(job, other, &err));
    declaration_free(other);
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        ASSERT_OK(declare(load(cases[i].changes), &other));
        expect_error(declaration_match(job, other, &err), STATUS_REFUSED, cases[i].words);
        declaration_free(other);
    }
    declaration_free(job);
}
