#include <criterion/criterion.h>
#include <string.h>

#include "common/cli/options.h"

static struct options options;
static struct error err;
static bool json;

static void release(void)
{
    options_fini(&options);
}

TestSuite(options, .fini = release, .timeout = 30);

static enum status parse(char **argv)
{
    int argc = 0;
    while (argv[argc])
        argc++;
    release();
    const struct flag flags[] = {{"json", .is_set = &json}, {0}};
    return options_parse(&options, "psctl", "", flags, argc, argv, &err);
}

#define PARSE(...) parse((char *[]){"psctl", __VA_ARGS__, NULL})

Test(options, flags_and_arguments_mix_and_negative_numbers_are_arguments)
{
    cr_assert_eq(PARSE("--set", "a=1", "add", "-c", "f", "-5", "--task=2", "-.5e3", "--json", "-",
                       "--set=b=2", "--", "--ps"),
                 STATUS_OK);
    cr_assert_eq(options.arguments.count, 5);
    cr_expect_str_eq(options.arguments.items[1], "-5");
    cr_expect_str_eq(options.arguments.items[4], "--ps");
    cr_expect_str_eq(options.source.path, "f");
    cr_assert_eq(options.source.override_count, 2);
    cr_expect_str_eq(options.source.overrides[1], "b=2");
    cr_expect(json && options.task == 2);
}

Test(options, a_bad_flag_is_refused_with_advice)
{
    static char *const cases[][2] = {
        {"--conf", "did you mean --config?"},
        {"-config", "did you mean --config?"},
        {"--run_dir=x", "did you mean --run-dir?"},
        {"-x", "see psctl --help"},
        {"--task", "needs a value"},
        {"--task=-1", "a whole number from 0"},
        {"--ps=", "it is empty"},
        {"--json=1", "--json takes no value"},
    };
    for (size_t i = 0; i < sizeof cases / sizeof cases[0]; i++) {
        cr_expect_eq(PARSE(cases[i][0]), STATUS_INVALID);
        cr_expect(strstr(err.text, cases[i][1]), "%s", err.text);
    }
}

Test(options, a_misspelt_command_gets_a_suggestion)
{
    int index;
    cr_assert_eq(PARSE("stauts"), STATUS_OK);
    cr_expect_eq(options_command(&options, (const char *[]){"stop", "status", NULL}, &index, &err),
                 STATUS_INVALID);
    cr_expect_str_eq(err.text, "unknown command \"stauts\"; did you mean \"status\"?");
}
