/* What the lead remembers stays bounded: recent writes and the history. */
#include <criterion/criterion.h>
#include <math.h>

#include "daemon/core/lead/progress.h"
#include "daemon/core/lead/variables.h"

static struct variables shared;
static json_t *journal;

static void store(void *context, const char *key, const json_t *value)
{
    if (value)
        json_object_set(context, key, (json_t *)value);
    else
        json_object_del(context, key);
}

static void start(void)
{
    double first = 8;
    journal = journal ? journal : json_object();
    variables_init(&shared,
                   &(struct config){.variables = &(struct shared_config){"a", &first, 1, false},
                                    .variable_count = 1},
                   store, journal);
    for (void *at = json_object_iter(journal); at; at = json_object_iter_next(journal, at))
        cr_assert(variables_recall(&shared, json_object_iter_key(at), json_object_iter_value(at)));
    variables_finish_recall(&shared);
}

static void finish(void)
{
    variables_fini(&shared);
    json_decref(journal);
}

/* Returns the sum, or minus the status. */
static double add(int64_t client, double amount, bool resent, int64_t since)
{
    struct message request = {.op = OP_ADD,
                              .name = "a",
                              .id = 1,
                              .strict = resent,
                              .since = since,
                              .payload = &amount,
                              .size = sizeof amount};
    const json_t *result;
    struct error err;
    enum status status = variables_request(&shared, client, &request, &result, &err);
    return status == STATUS_OK ? json_number_value(result) : -(double)status;
}

TestSuite(shared, .init = start, .fini = finish, .timeout = 120);
TestSuite(history, .timeout = 120);

Test(shared, a_write_resent_after_a_restart_gets_its_first_answer)
{
    cr_expect_eq(add(1, 5, false, 0), 13);
    cr_expect_eq(add(2, 5, false, 1), 18);
    variables_fini(&shared);
    start();
    cr_expect_eq(add(1, 5, true, 0), 13);
    cr_expect_eq(add(3, 5, true, 2), 23);
}

Test(shared, a_write_resent_after_it_was_forgotten_is_not_applied_again)
{
    enum { CLIENTS = SHARED_CLIENTS_REMEMBERED + 10 };
    for (int client = 1; client <= CLIENTS; client++)
        add(client, 1, false, client - 1);
    cr_expect_eq(json_object_size(journal), SHARED_CLIENTS_REMEMBERED + 2);
    variables_fini(&shared);
    start();
    cr_expect_eq(add(10, 1, true, 9), -STATUS_TIMEOUT);
    cr_expect_eq(add(11, 1, true, 10), 8 + 11);
    cr_expect_eq(add(CLIENTS + 1, 1, true, CLIENTS), 8 + CLIENTS + 1);
}

Test(shared, a_sum_that_overflows_changes_nothing)
{
    cr_expect_eq(add(1, 1.5e308, false, 0), 1.5e308);
    cr_expect_eq(add(2, 1.5e308, false, 1), -STATUS_INVALID);
    cr_expect_eq(add(3, 0, false, 1), 1.5e308);
}

Test(history, very_many_epochs_are_thinned_evenly_and_survive_a_checkpoint)
{
    enum { EPOCHS = 3 * HISTORY_ROWS_MAX + 1 };
    struct progress progress, restored = {0};
    progress_start(&progress);
    for (int epoch = 1; epoch <= EPOCHS; epoch++) {
        progress.loss_sum = 1.0 / epoch;
        progress.rows = 1;
        progress_end_epoch(&progress, epoch, 2 * epoch, 0.1);
        struct measures validation = {.loss = epoch == 7 ? 0.5 : epoch == 8 ? NAN : 1};
        progress_validate(&progress, &validation, STOP_ON_LOSS);
    }
    json_t *json = progress_to_json(&progress);
    cr_assert(progress_from_json(&restored, json));
    struct history history = progress_history(&restored, &restored.last, NULL);
    cr_expect_eq(history.count, EPOCHS / 4 + 1);
    cr_expect(history.rows[1].epoch == 8 && history.rows[1].loss == 0.125 &&
              isnan(history.rows[1].validation.loss));
    cr_expect_eq(history.rows[history.count - 1].epoch, EPOCHS);
    cr_expect_eq(restored.best.epoch, 7);
    free(history.rows);
    json_decref(json);
    progress_fini(&restored);
    progress_fini(&progress);
}
