/* Model files hold these keys, so no case may ever change. */
#include "common/job/table_key.h"

#include <criterion/criterion.h>
#include <string.h>

#include "common/base/util.h"

TestSuite(table_key, .timeout = 60);

struct known_key {
    const char *text;
    int64_t key;
};

static void expect_keys(const struct known_key *cases, size_t count)
{
    for (size_t i = 0; i < count; i++)
        cr_expect_eq(table_key_of(cases[i].text, strlen(cases[i].text)), cases[i].key, "[%s]",
                     cases[i].text);
}

Test(table_key, a_whole_number_is_its_own_key)
{
    static const struct known_key cases[] = {
        {"0", 0},
        {"0.0", 0},
        {"42", 42},
        {"42.0", 42},
        {"42,0", 42},
        {"-1", -1},
        {"-10.0", -10},
        {"9007199254740993", 9007199254740993},
        {"9223372036854775807", INT64_MAX},
        {"-9223372036854775808", INT64_MIN},
    };
    expect_keys(cases, COUNT_OF(cases));
    cr_expect_eq(table_key_of("4217", 2), 42);
}

Test(table_key, other_text_is_hashed_as_it_is_spelt)
{
    static const struct known_key cases[] = {
        {"", 3244421341483603138},
        {"007", 42849539300347266},
        {"-0", 8592051078255531568},
        {"+7", 1035460292488177608},
        {"1e3", -3095492953885792458},
        {"42.00", -6412170232120574839},
        {"4.5", 4307245789941263286},
        {"9223372036854775808", -5442973950710896500},
        {"-9223372036854775809", -7299669985559985973},
        {"18446744073709551658", 2925948203043046247},
        {"68fd1e64", 49613333376404301},
        {"00e4567890123456", -8651279596196863528},
        {"café", 5513492080776525439},
        {" 42", -1688337705510402819},
        {"-", -2436525662347849866},
        {".0", -3254176470955101532},
    };
    expect_keys(cases, COUNT_OF(cases));
}
