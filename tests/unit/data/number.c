#include "worker/data/number.h"

#include <criterion/criterion.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/base/util.h"

TestSuite(number, .timeout = 120);

static uint32_t draw(void)
{
    static unsigned short state[3] = {1, 2, 3};
    return (uint32_t)jrand48(state);
}

static bool same_bits(float a, float b)
{
    return a == b && !signbit(a) == !signbit(b);
}

/* Checks both parsers, and returns whether the fast one took the text. Digits follow the cell, as
 * they may after a delimiter has been cut off. */
static bool check(const char *text)
{
    char padded[NUMBER_TEXT_MAX + CELL_PADDING + 1];
    snprintf(padded, sizeof padded, "%s77777777", text);
    struct cell cell = {padded, strlen(text)};
    struct number number;
    float expected = strtof(text, NULL), plain;
    if (!number_parse(cell.text, cell.size, &number) || !same_bits(number.value, expected))
        cr_assert_fail("%s is not read as %a", text, expected);
    bool taken = number_parse_plain(&cell, &(size_t){0}, 1, '.', &plain);
    if (taken && !same_bits(plain, expected + 0.0f))
        cr_assert_fail("%s is read as %a, not %a", text, plain, expected);
    return taken;
}

Test(number, hard_cases_match_strtof)
{
    static const char *const cases[] = {
        "0",
        "-0",
        "+1",
        ".5",
        "5.",
        "-.5e1",
        "1E+2",
        "007",
        "0.000",
        "16777217",
        "16777219",
        "99999999.99999999",
        "8388608.5",
        "8388609.5",
        "0.1",
        "3.4028235e38",
        "3.4028236e38",
        "340282356779733661637539395458142568447",
        "340282356779733661637539395458142568448",
        "1.17549435e-38",
        "1.1754942e-38",
        "1e-45",
        "7e-46",
        "7.1e-46",
        "1e-400",
        "1e400",
        "0e999",
        "1e99999999999999999999",
        "18446744073709551616",
        "9999999999999999999",
        "1.000000059604644775390625",
        "1.00000005960464477539062500000000001",
        "0.00000000000000000000000000000000000001",
        "0.0000000000000000000000000",
        "7.038531e-26",
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        check(cases[i]);
}

Test(number, floats_and_the_points_between_them_match_strtof)
{
    for (int i = 0; i < 150000; i++) {
        uint32_t bits = draw() % 0x7f7fffff;
        float value;
        memcpy(&value, &bits, sizeof value);
        double middle = ((double)value + nextafterf(value, INFINITY)) / 2;
        char text[NUMBER_TEXT_MAX];
        snprintf(text, sizeof text, "%.*g", 1 + i % 9, -value);
        check(text);
        snprintf(text, sizeof text, "%.*e", 7 + i % 16, middle);
        check(text);
        snprintf(text, sizeof text, "%.*f", i % 160, middle);
        check(text);
    }
}

Test(number, plain_decimals_match_strtof_and_take_the_fast_road)
{
    int taken = 0, count = 500000;
    for (int i = 0; i < count; i++) {
        char text[24], *to = text;
        if (i & 1)
            *to++ = '-';
        for (uint32_t digits = 1 + draw() % 7; digits--;)
            *to++ = (char)('0' + draw() % 10);
        if (i & 6)
            *to++ = '.';
        for (uint32_t digits = i & 6 ? draw() % 9 : 0; digits--;)
            *to++ = (char)('0' + draw() % 10);
        *to = '\0';
        taken += check(text);
    }
    cr_expect_gt(taken, count / 100 * 99);
}

Test(number, other_text_is_not_a_number)
{
    static const char *const cases[] = {
        "",    "-",   ".",   "-.", "e5", "1e", "1e+", "1.2.3", "1,2.3", "0x10",    "inf",
        "nan", "1 2", "--1", "1-", "1f", "5%", "1:",  "1/",    "1\xb0", "1.5\xff", "1e5.0"};
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        char padded[32] = "";
        struct cell cell = {padded, (size_t)snprintf(padded, sizeof padded, "%s", cases[i])};
        struct number number;
        cr_expect_not(number_parse(cell.text, cell.size, &number), "%s", cases[i]);
        cr_expect_not(number_parse_plain(&cell, &(size_t){0}, 1, '.', &number.value), "%s",
                      cases[i]);
    }
}

Test(number, only_one_to_three_digits_and_three_more_could_be_thousands)
{
    static const char *const grouped[] = {"1,234", "-12.500", "999.000"};
    static const char *const plain[] = {"0,234", "1234,567", "1,23", "1,2345",
                                        ",234",  "1,2e3",    "12345"};
    for (size_t i = 0; i < COUNT_OF(grouped); i++)
        cr_expect(number_could_be_grouped(grouped[i], strlen(grouped[i])), "%s", grouped[i]);
    for (size_t i = 0; i < COUNT_OF(plain); i++)
        cr_expect_not(number_could_be_grouped(plain[i], strlen(plain[i])), "%s", plain[i]);
}
