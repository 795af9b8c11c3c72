#include <criterion/criterion.h>
#include <float.h>
#include <math.h>

#include "common/base/text.h"
#include "common/base/util.h"

TestSuite(figures, .timeout = 30);

Test(figures, numbers_read_as_people_write_them)
{
    static const struct {
        double value;
        const char *figure, *trimmed;
    } cases[] = {
        {285626.3, "285,626", "285,626"},
        {-285626.3, "-285,626", "-285,626"},
        {1000, "1,000", "1,000"},
        {999.96, "1,000", "1,000"},
        {120, "120.0", "120"},
        {9.9996, "10.00", "10"},
        {0.031, "0.03100", "0.031"},
        {-0.0, "0", "0"},
        {1.234e-6, "0.000001234", "0.000001234"},
        {1.234e-7, "1.234e-07", "1.234e-07"},
        {123456789012345, "123,456,789,012,345", "123,456,789,012,345"},
        {-DBL_MAX, "-1.798e+308", "-1.798e+308"},
        {INFINITY, "inf", "inf"},
        {-NAN, "nan", "nan"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct figure figure = text_figure(cases[i].value);
        struct figure trimmed = text_number(cases[i].value, 4);
        cr_expect_str_eq(figure.text, cases[i].figure);
        cr_expect_str_eq(trimmed.text, cases[i].trimmed);
    }
    struct figure tick = text_number(12345.678, 7);
    cr_expect_str_eq(tick.text, "12,345.68");
}
