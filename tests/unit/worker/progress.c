#include <criterion/criterion.h>
#include <fcntl.h>
#include <math.h>
#include <string.h>
#include <unistd.h>

#include "common/base/util.h"
#include "worker/progress.h"

TestSuite(progress, .timeout = 30);

static const psd_progress halfway = {
    .step = 500, .steps = 1000, .epoch = 2, .epochs = 5, .loss = 0.31};

Test(progress, line_gives_the_loss_the_rate_and_the_time_left)
{
    char text[PROGRESS_COLUMNS_MAX + 1];
    progress_format(&halfway, 0.125, PROGRESS_COLUMNS_MAX, false, text);
    cr_expect_str_eq(text, "epoch 3/5, step 500/1000, loss 0.3100, 0.12 steps/s, 1:06:40 left");
}

Test(progress, what_is_unknown_is_left_out)
{
    char text[PROGRESS_COLUMNS_MAX + 1];
    progress_format(&(psd_progress){.steps = 10, .epochs = 1, .loss = NAN}, 0, 80, false, text);
    cr_expect_str_eq(text, "epoch 1/1, step 0/10");
}

Test(progress, bar_fits_every_width_and_keeps_what_matters_most)
{
    char text[PROGRESS_COLUMNS_MAX + 1];
    for (int columns = 0; columns < 300; columns++) {
        progress_format(&halfway, 100, columns, true, text);
        cr_assert_leq(strlen(text), (size_t)columns);
    }
    progress_format(&halfway, 100, 79, true, text);
    cr_expect_str_eq(text,
                     " 50% [#########---------] epoch 3/5  loss 0.3100  100 steps/s  0:05 left");
    progress_format(&halfway, 100, 30, true, text);
    cr_expect_str_eq(text, " 50% loss 0.3100  0:05 left");
}

static int ends[2];
static struct progress bar;

static void open_bar(void)
{
    cr_assert_eq(pipe2(ends, O_NONBLOCK), 0);
    progress_init(&bar, ends[1]);
}

/* Returns what was drawn. */
static const char *show(int64_t step, int64_t now_us)
{
    static char drawn[512];
    psd_progress job = halfway;
    job.step = step;
    progress_show(&bar, &job, now_us);
    ssize_t size = read(ends[0], drawn, sizeof drawn - 1);
    drawn[MAX_OF(size, 0)] = '\0';
    return drawn;
}

Test(progress, bar_is_redrawn_at_most_ten_times_a_second, .init = open_bar)
{
    int redraws = 0;
    for (int64_t step = 0; step <= 1000; step++)
        redraws += show(step, step * MILLISECOND)[0] != '\0';
    cr_expect_eq(redraws, 10);
}

Test(progress, rate_is_measured_afresh_after_a_rollback, .init = open_bar)
{
    show(400, 0);
    cr_expect_not_null(strstr(show(500, SECOND), " 100 steps/s"));
    cr_expect_null(strstr(show(450, 2 * SECOND), "steps/s"));
    cr_expect_not_null(strstr(show(470, 3 * SECOND), " 20 steps/s"));
}
