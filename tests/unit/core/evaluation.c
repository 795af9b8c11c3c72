/* An evaluation of four rows in two slots. */
#include <criterion/criterion.h>

#include "daemon/core/lead/round.h"

static struct round evaluation;
static struct error err;

static void open_evaluation(void)
{
    static const struct row_counts rows[SET_COUNT] = {[SET_VALIDATION] = {.total = 4}};
    round_reset(&evaluation, 2);
    round_open(&evaluation, &(struct config){0},
               &(struct plan){.rows = rows, .batch_size = 1, .evaluation_slots = 2},
               WORK_VALIDATION, VIEW_EXACT, 0, 0);
}

static void close_evaluation(void)
{
    round_fini(&evaluation);
}

TestSuite(evaluation, .init = open_evaluation, .fini = close_evaluation, .timeout = 30);

static const struct declaration classifier = {.metric = METRIC_ACCURACY};

/* Each is a negative row's key and then a positive one's. */
static const int32_t low[] = {0, 10, -1, 20, 1}, high[] = {0, 30, -1, 40, 1};

static enum status score(int slot, const int32_t ranking[5], int64_t only_class)
{
    struct message message = {.slot = slot,
                              .loss = 1,
                              .metric = 0.5,
                              .only_class = only_class,
                              .payload = ranking,
                              .size = ranking ? sizeof low : 0};
    return round_take_score(&evaluation, &classifier, 0, &message, &err);
}

Test(evaluation, a_slot_that_is_scored_twice_counts_once)
{
    score(0, low, 1);
    score(0, low, 1);
    score(1, high, 1);
    struct measures measures = round_measure(&evaluation, &classifier);
    cr_expect_eq(measures.auc, 0.75);
    cr_expect(measures.one_class);
}

Test(evaluation, slots_that_each_have_another_class_are_not_of_one_class)
{
    score(0, low, 1);
    score(1, high, 2);
    cr_expect(!round_measure(&evaluation, &classifier).one_class);
}

Test(evaluation, a_worker_without_rankings_leaves_only_the_auc_unknown)
{
    score(0, low, 1);
    score(1, NULL, 0);
    struct measures measures = round_measure(&evaluation, &classifier);
    cr_expect(isnan(measures.auc) && measures.is_ranked && !measures.one_class);
    cr_expect(measures.loss == 1 && measures.metric == 0.5);
}

Test(evaluation, a_ranking_of_other_rows_is_refused_and_leaves_its_slot_open)
{
    cr_expect_eq(score(0, (int32_t[]){0, 10, -1, 20, 2}, 0), STATUS_INVALID);
    cr_expect_eq(evaluation.scored, 0);
    score(0, low, 0);
    score(1, high, 0);
    cr_expect_eq(round_measure(&evaluation, &classifier).auc, 0.75);
}
