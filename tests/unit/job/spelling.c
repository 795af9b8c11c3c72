/* Numbers and text as they travel. */
#include <criterion/criterion.h>
#include <math.h>

#include "common/base/text.h"
#include "common/job/bf16.h"

TestSuite(bf16, .timeout = 60);
TestSuite(text, .timeout = 60);

Test(bf16, rounds_to_nearest_and_ties_to_even)
{
    cr_expect_eq(bf16_round(1.0f), 0x3f80);
    cr_expect_eq(bf16_round(1 + 0x1p-8f), 0x3f80);
    cr_expect_eq(bf16_round(1 + 0x1p-8f + 0x1p-20f), 0x3f81);
    cr_expect_eq(bf16_round(1 + 0x3p-8f), 0x3f82);
    cr_expect_eq(bf16_widen(0xc020), -2.5f);
}

Test(bf16, no_nan_becomes_a_number)
{
    static const uint32_t nans[] = {0x7f800001, 0x7fffffff, 0xffffffff, 0x7fc00000};
    for (size_t i = 0; i < sizeof nans / sizeof *nans; i++) {
        float value;
        memcpy(&value, &nans[i], sizeof value);
        cr_expect(isnan(bf16_widen(bf16_round(value))));
    }
}

Test(text, control_characters_and_bad_bytes_are_spelt_out)
{
    char out[64];
    text_printable(out, sizeof out, "a\n\033[K caf\xc3\xa9 \xc2\x9b \xff");
    cr_expect_str_eq(out, "a\\x0a\\x1b[K caf\xc3\xa9 \\xc2\\x9b \\xff");
}

Test(text, a_full_buffer_never_ends_inside_a_character)
{
    char out[5];
    text_printable(out, sizeof out, "caf\xc3\xa9");
    cr_expect_str_eq(out, "caf");
    cr_expect(text_is_printable("caf\xc3\xa9", 5));
    cr_expect_not(text_is_printable("caf\xc3\xa9", 4));
}
