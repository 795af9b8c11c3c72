/* model.embeddings, optimizer.embeddings and data.cache_dir in the cluster file. */
#include <stdlib.h>
#include <string.h>

#include "common/base/util.h"
#include "common/config/describe.h"
#include "tests/unit/config/fixture.h"

#define EMBEDDED_JOB                                                                     \
    CLIENT_JOB                                                                           \
    "model: {layers: [{units: 1}], loss: mse, embeddings: {columns: [user, 'C*', 3]}}\n" \
    "data: {train: train.csv}\n"

SCRATCH_SUITE(embeddings);

Test(embeddings, have_defaults)
{
    const struct config *config = load(EMBEDDED_JOB, PLAIN);
    const struct embeddings_config *model = &config->model.embeddings;
    cr_assert_eq(model->columns.count, 3);
    cr_expect_str_eq(model->columns.items[1], "C*");
    cr_expect_str_eq(model->columns.items[2], "3");
    cr_expect(model->dim == 16 && model->interaction == INTERACTION_NONE && model->scale == 0.01);
    cr_expect(model->min_count == 1 && model->expire_steps == 0);
    cr_expect(config->optimizer.embeddings.kind == ROWS_ADAGRAD &&
              config->optimizer.embeddings.learning_rate == 0.02);
}

Test(embeddings, are_settings_and_survive_being_written_out)
{
    struct config_source changes =
        SET("model.embeddings.interaction=fm", "model.embeddings.expire_steps=50",
            "optimizer.embeddings={name: adam, lr: 0.5, beta2: 0.9}");
    const json_t *settings = settings_of(EMBEDDED_JOB, changes);
    cr_expect_str_eq(json_string_value(json_object_get(settings, "model.embeddings.expire_steps")),
                     "50");
    cr_expect_str_eq(
        json_string_value(json_object_get(settings, "optimizer.embeddings.learning_rate")), "0.5");
    char *text = config_to_yaml(load(EMBEDDED_JOB, changes));
    cr_expect(json_equal(settings, settings_of(text, PLAIN)), "%s", text);
    free(text);

    struct error err;
    cr_expect_eq(settings_match_state(settings_of(EMBEDDED_JOB, SET("model.embeddings.dim=8")),
                                      settings_of(EMBEDDED_JOB, PLAIN), true, &err),
                 STATUS_REFUSED);
}

Test(embeddings, a_job_without_them_has_the_settings_that_it_had)
{
    static const char *const jobs[] = {CLIENT_JOB, WHOLE_JOB};
    for (size_t i = 0; i < COUNT_OF(jobs); i++) {
        char *text = json_dumps(settings_of(jobs[i], PLAIN), 0);
        cr_expect_null(strstr(text, "embeddings"), "%s", text);
        free(text);
    }
    cr_expect(
        json_equal(settings_of(WHOLE_JOB, PLAIN), settings_of(WHOLE_JOB, SET("data.cache_dir=c"))));
    cr_expect(
        json_equal(settings_of(CLIENT_JOB, PLAIN),
                   settings_of(CLIENT_JOB, SET("optimizer.embeddings={name: adagrad, lr: 0.02}"))));
}

Test(embeddings, async_mode_and_backup_workers_are_refused)
{
    static const char *const modes[] = {"sync.mode=async", "sync.backup_workers=1"};
    for (size_t i = 0; i < COUNT_OF(modes); i++) {
        expect_refusal(EMBEDDED_JOB, SET(modes[i]),
                       "model.embeddings needs sync.mode sync without backup");
        expect_refusal(CLIENT_JOB, SET("optimizer.embeddings.name=sgd", modes[i]),
                       "optimizer.embeddings needs sync.mode sync without backup");
    }
}

Test(embeddings, slips_are_named)
{
    expect_refusal(WHOLE_JOB, SET("model.embeddings.dim=8"), "model.embeddings.columns is missing");
    expect_refusal(WHOLE_JOB, SET("model.embeddings.columns=[]"),
                   "model.embeddings.columns is empty");
    expect_refusal(WHOLE_JOB, SET("optimizer.embeddings.lr=1"), "only with model.embeddings");
    expect_refusal(EMBEDDED_JOB, SET("model.embeddings.dim=4097"), "4096");
    expect_refusal(EMBEDDED_JOB, SET("model.embeddings.min_count=0"), "model.embeddings.min_count");
    expect_refusal(EMBEDDED_JOB, SET("model.embeddings.expire_steps=0"), "never");
    expect_refusal(EMBEDDED_JOB, SET("optimizer.embeddings.name=rmsprop"), "rowwise_adagrad");
    expect_refusal(EMBEDDED_JOB, SET("optimizer.embeddings.beta1=0.5"), "only to adam");
    expect_refusal(EMBEDDED_JOB, SET("optimizer.embeddings={name: sgd, epsilon: 1}"),
                   "only to adagrad");
}

Test(embeddings, the_cache_starts_at_the_run_directory_if_there_is_one)
{
    const char *job = CLIENT_JOB "model: {layers: [{units: 1}], loss: mse}\n"
                                 "data: {train: train.csv, cache_dir: cache}\n";
    cr_expect_str_eq(load(job, PLAIN)->data.cache_dir, in_scratch("jobs/cache"));
    cr_expect_str_eq(load(job, (struct config_source){.run_dir = "run"})->data.cache_dir,
                     in_scratch("run/cache"));
}
