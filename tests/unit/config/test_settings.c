#include <string.h>

#include "tests/unit/config/fixture.h"

SCRATCH_SUITE(settings);

/* Checkpoints hold this object, so a change here would stop old jobs from resuming. */
Test(settings, have_a_fixed_spelling)
{
    json_t *stored = json_loads(
        "{\"cluster.ps\": \"1\", \"cluster.worker\": \"4\", \"cluster.compression\": \"none\","
        " \"sync.mode\": \"sync\", \"sync.slots\": \"4\", \"sync.backup_workers\": \"0\","
        " \"model.layers.0.units\": \"8\", \"model.layers.0.activation\": \"linear\","
        " \"model.layers.1.units\": \"3\", \"model.layers.1.activation\": \"linear\","
        " \"model.loss\": \"mse\", \"optimizer.name\": \"adam\","
        " \"optimizer.learning_rate\": \"0.001\", \"optimizer.weight_decay\": \"0\","
        " \"optimizer.beta1\": \"0.9\", \"optimizer.beta2\": \"0.999\","
        " \"optimizer.epsilon\": \"1e-08\", \"optimizer.schedule\": \"constant\","
        " \"optimizer.warmup_steps\": \"0\","
        " \"data.ignore\": \"[\\\"a\\\", \\\"b\\\"]\", \"train.epochs\": \"2\","
        " \"train.batch_size\": \"32\", \"train.shuffle\": \"true\", \"train.seed\": \"1\"}",
        0, NULL);
    cr_expect(json_equal(stored, settings_of(WHOLE_JOB, SET("data.ignore=[a, b]"))));
    json_decref(stored);
}

Test(settings, leave_out_what_cannot_change_the_result)
{
    cr_expect(json_equal(
        settings_of(WHOLE_JOB, PLAIN),
        settings_of(WHOLE_JOB, SET("cluster.ps=b:1", "cluster.transport=tcp", "data.train=x",
                                   "train.threads=2", "timeouts.worker=1", "optimizer.lr=1e-3"))));
    cr_expect_null(json_object_get(settings_of(WHOLE_JOB, SET("sync.mode=async")), "sync.slots"));
}

Test(settings, a_peer_is_refused_with_the_first_difference)
{
    struct error err;
    const json_t *ours = settings_of(WHOLE_JOB, PLAIN);
    const json_t *other = settings_of(WHOLE_JOB, SET("train.seed=2", "model.layers.0.units=9"));
    cr_expect_eq(settings_match_peer(ours, other, false, &err), STATUS_REFUSED);
    cr_expect(strstr(err.text, "model.layers.0.units is 8 for the job but 9"), "%s", err.text);

    const json_t *fewer = settings_of(CLIENT_JOB, PLAIN);
    cr_expect_eq(settings_match_peer(ours, fewer, false, &err), STATUS_OK);
    cr_expect_eq(settings_match_peer(ours, fewer, true, &err), STATUS_REFUSED);
    cr_expect_eq(settings_match_peer(fewer, ours, false, &err), STATUS_REFUSED);
}

static bool resumes(const char *text, struct config_source changes, bool allow_changes)
{
    struct error err;
    return settings_match_state(settings_of(text, changes), settings_of(text, PLAIN), allow_changes,
                                &err) == STATUS_OK;
}

Test(settings, state_resumes_on_another_cluster_with_the_same_slots)
{
    cr_expect(
        resumes(WHOLE_JOB, SET("cluster={ps: [a:1, a:2], worker: 2}", "sync.slots=4"), false));
    cr_expect_not(resumes(WHOLE_JOB, SET("cluster.worker=2"), false));
}

Test(settings, a_job_may_be_lengthened_except_under_cosine)
{
    cr_expect(resumes(WHOLE_JOB, SET("train.epochs=9"), false));
    cr_expect_not(resumes(WHOLE_JOB "optimizer: {schedule: cosine}", SET("train.epochs=9"), false));
}

Test(settings, allow_changes_covers_only_the_optimizer)
{
    cr_expect_not(resumes(WHOLE_JOB, SET("optimizer.lr=1"), false));
    cr_expect(resumes(WHOLE_JOB, SET("optimizer.lr=1"), true));
    cr_expect_not(resumes(WHOLE_JOB, SET("train.seed=2"), true));
}

Test(settings, later_keys_are_absent_at_their_defaults)
{
    const char *job = CLIENT_JOB "model: {layers: [{units: 3}], loss: cross_entropy}\n"
                                 "data: {train: t.csv, validation_split: 0.1}\n";
    const json_t *plain = settings_of(job, SET("train.early_stopping.patience=3"));
    cr_assert(
        json_equal(plain, settings_of(job, SET("train.early_stopping={patience: 3, metric: loss}",
                                               "model.class_weight=none", "data.missing=auto",
                                               "data.delimiter=tab", "data.header=true"))));
    const json_t *set = settings_of(job, SET("train.early_stopping={patience: 3, metric: auc}",
                                             "model.class_weight={b: 2.5, a: 1}", "data.weight=w",
                                             "data.missing_values=[]"));
    cr_assert_eq(json_object_size(set), json_object_size(plain) + 4);
    cr_assert_str_eq(json_string_value(json_object_get(set, "model.class_weight")),
                     "{\"a\": 1, \"b\": 2.5}");
}

Test(settings, an_unset_data_missing_agrees_with_either_default)
{
    struct error err;
    const json_t *unset = settings_of(WHOLE_JOB, PLAIN);
    const json_t *error = settings_of(WHOLE_JOB, SET("data.missing=error"));
    const json_t *mean = settings_of(WHOLE_JOB, SET("data.missing=mean"));
    const json_t *drop = settings_of(WHOLE_JOB, SET("data.missing=drop"));
    cr_assert_eq(settings_match_peer(unset, error, true, &err), STATUS_OK);
    cr_assert_eq(settings_match_state(unset, error, false, &err), STATUS_OK);
    cr_assert_eq(settings_match_state(mean, unset, false, &err), STATUS_OK);
    cr_assert_eq(settings_match_state(mean, error, false, &err), STATUS_REFUSED);
    cr_assert_eq(settings_match_peer(unset, drop, true, &err), STATUS_REFUSED);
}

Test(settings, weights_metrics_and_formats_are_checked)
{
    expect_refusal(WHOLE_JOB, SET("model.class_weight=balanced"), "applies only to cross_entropy");
    expect_refusal(WHOLE_JOB, SET("model.loss=cross_entropy", "model.class_weight={a: -1}"),
                   "model.class_weight.a is \"-1\"; expected a weight");
    expect_refusal(WHOLE_JOB, SET("train.early_stopping={patience: 1, metric: auc}"),
                   "use loss or rmse");
    expect_refusal(WHOLE_JOB, SET("train.early_stopping.metric=rmse"), "needs train.early_stop");
    expect_refusal(WHOLE_JOB, SET("data.delimiter=ab"), "expected one mark");
    expect_refusal(WHOLE_JOB, SET("data.train=[a.csv, 'b{task}.csv']"), "only some of its paths");
    expect_refusal(WHOLE_JOB, SET("data.train=[a.csv, b.csv]", "train.output=b.csv"), "overwrite");
}
