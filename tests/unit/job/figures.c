#include <criterion/criterion.h>
#include <float.h>
#include <math.h>

#include "common/base/text.h"
#include "common/base/util.h"
#include "common/job/history.h"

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

static void expect_line(int64_t epochs, enum metric metric, struct measures validation,
                        const char *expected)
{
    char line[HISTORY_LINE_MAX + 1];
    history_describe(&(struct history_row){epochs, 1, 0.1, 0.031, validation, 0}, epochs, metric,
                     line);
    cr_expect_str_eq(line, expected);
}

Test(figures, an_epochs_line_says_as_much_as_fits)
{
    const struct measures ranked = {.loss = 0.05, 1, 1};
    expect_line(5, METRIC_RMSE, MEASURES_NONE, "epoch 5 of 5: loss 0.03100");
    expect_line(5, METRIC_RMSE, (struct measures){.loss = 0.5, 285626, NAN},
                "epoch 5 of 5: loss 0.03100, validation loss 0.5000, rmse 285,626");
    expect_line(100, METRIC_ACCURACY, ranked,
                "epoch 100 of 100: loss 0.03100, val loss 0.05000, acc 100.00%, auc 1.0000");
    expect_line(100000, METRIC_ACCURACY, ranked,
                "epoch 100000 of 100000: loss 0.03100, val acc 100.00%, auc 1.0000");
    expect_line(INT64_C(1) << 53, METRIC_ACCURACY, ranked,
                "epoch 9007199254740992 of 9007199254740992: loss 0.03100");
}

Test(figures, neither_rounding_nor_a_broken_model_is_an_improvement)
{
    const struct measures best = {.loss = 1, 0.7, 0.8};
    cr_expect(measures_improve(&best, &MEASURES_NONE, STOP_ON_AUC));
    cr_expect(measures_improve(&(struct measures){.loss = 2, 0.7001}, &best, STOP_ON_ACCURACY));
    cr_expect(!measures_improve(&(struct measures){.loss = 0, nextafter(0.7, 1)}, &best,
                                STOP_ON_ACCURACY));
    cr_expect(!measures_improve(&(struct measures){.loss = NAN, 1, 1}, &best, STOP_ON_AUC));
}
