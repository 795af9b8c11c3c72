#include <criterion/criterion.h>

#include "common/base/util.h"
#include "daemon/core/lead/stragglers.h"

#define USUAL_US (5 * MILLISECOND)

static struct stragglers stragglers;

static void set_up(void)
{
    stragglers_init(&stragglers, 2);
    stragglers_set_present(&stragglers, 0, true);
    stragglers_set_present(&stragglers, 1, true);
}

static void tear_down(void)
{
    stragglers_fini(&stragglers);
}

/* What a slot costs worker 1 after a step in which it took so many times as long as worker 0. */
static int64_t cost_after(int times)
{
    stragglers_note(&stragglers, 0, USUAL_US);
    stragglers_note(&stragglers, 1, times * USUAL_US);
    stragglers_review(&stragglers);
    return stragglers_cost(&stragglers, 1);
}

TestSuite(stragglers, .init = set_up, .fini = tear_down);

Test(stragglers, a_slow_first_slot_is_forgiven)
{
    cr_expect_eq(cost_after(100), 1);
    cr_expect_eq(cost_after(1), 1);
}

Test(stragglers, a_worker_that_stays_slow_loses_its_share_until_it_recovers)
{
    cost_after(20);
    cr_expect_geq(cost_after(20), 4);
    cost_after(1);
    cr_expect_eq(cost_after(1), 1);
}
