#include "daemon/host/history_file.h"

#include <float.h>
#include <math.h>

#include "tests/unit/store/support.h"

SCRATCH_SUITE(history);

static const char *chart(const char *job, const struct history *history)
{
    ASSERT_OK(history_write(in_scratch("curve.csv"), job, history, &err));
    return read_file(in_scratch("curve.svg"), NULL);
}

Test(history, table_has_a_row_an_epoch_and_empty_cells_for_what_is_missing)
{
    struct history_row rows[] = {{1, 10, 0.001, 0.5, {.loss = 0.625, 0.75, NAN}, 0},
                                 {2, 15, 0.001, 0.25, MEASURES_NONE, 0}};
    const char *svg = chart("job", &(struct history){.rows = rows, 2, METRIC_ACCURACY, 1});
    cr_expect(strstr(svg, ">accuracy<") && strstr(svg, ">best epoch 1<"));
    cr_expect_str_eq(read_file(in_scratch("curve.csv"), NULL),
                     "epoch,step,learning_rate,loss,validation_loss,validation_accuracy\n"
                     "1,10,0.001,0.5,0.625,0.75\n2,15,0.001,0.25,,\n");
}

Test(history, auc_is_a_last_column_and_a_third_panel)
{
    struct history_row rows[] = {{1, 10, 0.1, 285626, {0.625, 0.75, NAN, .is_ranked = false}, 0},
                                 {2, 20, 0.1, 150000, {0.5, 0.8, 0.875, .is_ranked = true}, 0}};
    const char *svg = chart("job", &(struct history){.rows = rows, 2, METRIC_ACCURACY, 0});
    cr_expect(strstr(svg, ">auc<") && strstr(svg, "epoch 2: 0.875<"));
    cr_expect(strstr(svg, "epoch 1: 285,626<") && strstr(svg, ">100,000<"));
    cr_expect_str_eq(
        read_file(in_scratch("curve.csv"), NULL),
        "epoch,step,learning_rate,loss,validation_loss,validation_accuracy,"
        "validation_auc\n1,10,0.1,285626,0.625,0.75,\n2,20,0.1,150000,0.5,0.8,0.875\n");
}

Test(history, chart_without_validation_has_only_the_training_loss)
{
    struct history_row row = {1, 10, 0.1, 0.5, MEASURES_NONE, 0};
    const char *svg = chart("job", &(struct history){.rows = &row, 1, METRIC_RMSE, 0});
    cr_expect(strstr(svg, "epoch 1: 0.5<"));
    cr_expect(!strstr(svg, "validation") && !strstr(svg, "rmse") && !strstr(svg, "best"));
}

Test(history, job_name_stays_text)
{
    const char *svg = chart("<b>&\x01\xff\xef\xbf\xbf", &(struct history){0});
    cr_expect(strstr(svg, ">&#60;b&#62;&#38;\\x01\\xff&#xfffd;<"));
}

Test(history, any_two_values_give_finite_coordinates)
{
    static const double values[] = {0,    1,       1 + DBL_EPSILON, -3, 1e-320,
                                    1e99, DBL_MAX, INFINITY,        NAN};
    for (size_t i = 0; i < COUNT_OF(values); i++) {
        for (size_t j = i; j < COUNT_OF(values); j++) {
            struct history_row rows[] = {
                {1, 1, 0, values[i], {.loss = NAN, values[i], values[i]}, 0},
                {2, 2, 0, values[j], {.loss = NAN, values[j], values[j]}, 0}};
            const char *svg = chart("job", &(struct history){.rows = rows, 2, METRIC_ACCURACY, 0});
            cr_expect(!strstr(svg, "nan") && !strstr(svg, "inf"), "%g, %g", values[i], values[j]);
        }
    }
}

Test(history, a_long_run_gives_a_small_chart)
{
    static struct history_row rows[50000];
    for (int i = 0; i < (int)COUNT_OF(rows); i++)
        rows[i] = (struct history_row){i + 1, i + 1, 0.1, 1.0 / (i + 1), MEASURES_NONE, 0};
    const char *svg = chart("job", &(struct history){.rows = rows, COUNT_OF(rows), METRIC_NONE, 0});
    cr_expect_lt(strlen(svg), 20000);
    cr_expect(strstr(svg, "log scale"));
}

Test(history, chart_never_replaces_the_table)
{
    ASSERT_OK(history_write(in_scratch("a.svg"), "job", &(struct history){0}, &err));
    ASSERT_OK(history_write(in_scratch("v1.0/b"), "job", &(struct history){0}, &err));
    cr_expect(strstr(read_file(in_scratch("a.svg"), NULL), "epoch,step"));
    cr_expect(strstr(read_file(in_scratch("a.svg.svg"), NULL), "<svg"));
    cr_expect(strstr(read_file(in_scratch("v1.0/b.svg"), NULL), "<svg"));
}
