#include <criterion/criterion.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "common/base/util.h"
#include "common/job/declaration.h"
#include "common/job/ranking.h"

TestSuite(ranking, .timeout = 60);

static struct error err;

struct row {
    float score;
    bool is_positive;
};

static int by_score(const void *left, const void *right)
{
    float a = ((const struct row *)left)->score, b = ((const struct row *)right)->score;
    return (a > b) - (a < b);
}

/* The Mann-Whitney statistic, from mean ranks. Sorts the rows. */
static double plain_auc(struct row *rows, size_t count)
{
    qsort(rows, count, sizeof *rows, by_score);
    double rank_sum = 0, positives = 0;
    for (size_t first = 0, end = 0; first < count; first = end) {
        double tied_positives = 0;
        for (; end < count && rows[end].score == rows[first].score; end++)
            tied_positives += rows[end].is_positive;
        rank_sum += tied_positives * (double)(first + 1 + end) / 2;
        positives += tied_positives;
    }
    return (rank_sum - positives * (positives + 1) / 2) / positives / ((double)count - positives);
}

/* As the lead gets it from that many workers. */
static double merged_auc(const struct row *rows, size_t count, size_t parts)
{
    struct ranking *whole = ranking_new((int64_t)count), *part = ranking_new((int64_t)count);
    for (size_t i = 0; i < parts; i++) {
        size_t first = count * i / parts, end = count * (i + 1) / parts, size;
        ranking_clear(part);
        for (size_t row = first; row < end; row++)
            ranking_add(part, rows[row].score, rows[row].is_positive);
        const void *bytes = ranking_encode(part, &size);
        cr_assert_eq(ranking_merge(whole, bytes, size, (int64_t)(end - first), &err), STATUS_OK);
    }
    double auc = ranking_auc(whole);
    ranking_free(whole);
    ranking_free(part);
    return auc;
}

struct scores {
    double positive_share, centre, spread;
};

static void draw(struct row *rows, size_t count, struct scores scores)
{
    unsigned short seed[3] = {1, 2, 3};
    for (size_t i = 0; i < count; i++) {
        bool is_positive = erand48(seed) < scores.positive_share;
        double noise = erand48(seed) - erand48(seed) + 0.5 * is_positive;
        rows[i] = (struct row){(float)(scores.centre + scores.spread * noise), is_positive};
    }
}

Test(ranking, is_exact_for_rare_tied_saturated_and_crowded_scores_however_they_are_split)
{
    static const struct scores kinds[] = {{0.5, 0, 1},     {0.002, -6, 1},  {0.3, 1, 2e-7},
                                          {0.3, 900, 100}, {0.3, 0, 1e-42}, {0.3, 0, 1e39},
                                          {0.3, -3, 1e-4}, {0.3, 5, 0}};
    static struct row rows[5000];
    for (size_t i = 0; i < COUNT_OF(kinds); i++) {
        draw(rows, COUNT_OF(rows), kinds[i]);
        double auc = merged_auc(rows, COUNT_OF(rows), 1);
        cr_expect_eq(merged_auc(rows, COUNT_OF(rows), 7), auc, "kind %zu", i);
        cr_expect_float_eq(auc, plain_auc(rows, COUNT_OF(rows)), 1e-12, "kind %zu", i);
    }
}

Test(ranking, past_its_limit_it_stays_close_and_the_same_for_any_split_and_order)
{
    const size_t count = 1300000, crowded = 300000;
    struct row *rows = calloc(count, sizeof *rows);
    draw(rows, count - crowded, (struct scores){0.05, 0, 20});
    draw(rows + count - crowded, crowded, (struct scores){0.5, -3, 0.003});
    double auc = merged_auc(rows, count, 1);
    cr_expect_eq(merged_auc(rows, count, 5), auc);
    double exact = plain_auc(rows, count);
    cr_expect_eq(merged_auc(rows, count, 2), auc);
    cr_expect_neq(auc, exact, "the test never passed the limit");
    cr_expect_float_eq(auc, exact, 2e-5);
    free(rows);
}

Test(ranking, the_two_zeros_tie)
{
    cr_expect_eq(merged_auc((struct row[]){{-0.0f, false}, {0.0f, true}}, 2, 1), 0.5);
}

Test(ranking, there_is_no_area_without_both_classes_or_with_a_nan)
{
    cr_expect(isnan(merged_auc((struct row[]){{1, true}, {2, true}}, 2, 1)));
    cr_expect(isnan(merged_auc((struct row[]){{1, false}, {2, true}, {-NAN, true}}, 3, 2)));
}

Test(ranking, counts_past_32_bits_survive_encoding)
{
    const int32_t words[] = {0, 5, INT32_MAX, 5, INT32_MAX, 5, INT32_MIN, 4, INT32_MIN};
    const int64_t rows = (INT64_C(1) << 33) - 2;
    struct ranking *part = ranking_new(ROWS_MAX), *whole = ranking_new(ROWS_MAX);
    cr_assert_eq(ranking_merge(part, words, sizeof words, rows, &err), STATUS_OK);
    size_t size;
    const void *bytes = ranking_encode(part, &size);
    cr_assert_eq(ranking_merge(whole, bytes, size, rows, &err), STATUS_OK);
    cr_expect_eq(ranking_auc(whole), 0.75);
    ranking_free(part);
    ranking_free(whole);
}

Test(ranking, a_malformed_encoding_is_refused_and_adds_nothing)
{
    struct ranking *ranking = ranking_new(2);
    const int32_t pair[] = {0, 1, -1, 2, 1}, too_coarse[] = {15, 1, -1, 2, 1};
    for (size_t size = 0; size < sizeof pair; size++)
        cr_expect_eq(ranking_merge(ranking, pair, size, 2, &err), STATUS_INVALID);
    cr_expect_eq(ranking_merge(ranking, too_coarse, sizeof too_coarse, 2, &err), STATUS_INVALID);
    cr_expect_eq(ranking_merge(ranking, pair, sizeof pair, 1, &err), STATUS_INVALID);
    cr_expect(isnan(ranking_auc(ranking)));

    const int32_t padded[] = {0, 7, 0, 8, 0, 9, 0, 10, 0, 1, -1, 2, 1};
    cr_expect_eq(ranking_merge(ranking, padded, sizeof padded, 2, &err), STATUS_OK);
    cr_expect_eq(ranking_auc(ranking), 1);
    ranking_free(ranking);
}
