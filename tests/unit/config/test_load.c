#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/base/util.h"
#include "common/config/describe.h"
#include "tests/unit/config/fixture.h"

SCRATCH_SUITE(load);

Test(load, a_cluster_section_alone_gets_the_defaults)
{
    const struct config *config = load(CLUSTER, PLAIN);
    cr_expect_str_eq(config->job, "job");
    cr_expect(config->cluster.shared_memory && !config->cluster.bf16 && !config->train.enabled);
    cr_expect(config->sync.slots == 4 && config->sync.min_workers == 4);
    cr_expect(!config->sync.async && config->sync.max_staleness == 0);
    cr_expect(config->state.every_us == 60 * SECOND && config->state.keep == 3);
    cr_expect(config->timeouts.connect_us == 300 * SECOND);
    cr_expect(config->timeouts.worker_us == 30 * SECOND);
}

Test(load, each_optimizer_has_pytorchs_defaults)
{
    const struct optimizer_config *adam = &load(CLIENT_JOB, PLAIN)->optimizer;
    cr_expect(adam->kind == OPTIMIZER_ADAM && adam->learning_rate == 1e-3 && adam->beta1 == 0.9 &&
              adam->beta2 == 0.999 && adam->epsilon == 1e-8 && adam->weight_decay == 0);
    cr_expect_eq(load(CLIENT_JOB, SET("optimizer.name=AdamW"))->optimizer.weight_decay, 0.01);
    const struct optimizer_config *other =
        &load(CLIENT_JOB, SET("optimizer.name=adagrad"))->optimizer;
    cr_expect(other->learning_rate == 0.01 && other->epsilon == 1e-10);
    other = &load(CLIENT_JOB, SET("optimizer.name=rmsprop"))->optimizer;
    cr_expect(other->learning_rate == 0.01 && other->alpha == 0.99 && other->epsilon == 1e-8);
}

Test(load, numbers_may_be_spelt_in_the_usual_ways)
{
    const struct config *config =
        load(CLUSTER "train: {steps: 1e3, epochs: '010', batch_size: 1_024, shuffle: No,\n"
                     "        seed: 9223372036854775807}\n"
                     "optimizer: {lr: \"1E-2\", eps: .5}\n",
             PLAIN);
    cr_expect(config->train.steps == 1000 && config->train.epochs == 10);
    cr_expect(config->train.batch_size == 1024 && config->train.seed == INT64_MAX);
    cr_expect(config->optimizer.learning_rate == 0.01 && config->optimizer.epsilon == 0.5);
    cr_expect_not(config->train.shuffle);
}

Test(load, an_address_may_be_lone_or_have_a_stray_space)
{
    const char *const texts[] = {
        "cluster: {ps: host:7}",          "cluster: {ps: [host: 7]}",
        "cluster:\n  ps:\n  - host: 7\n", "cluster:\n  ps:\n    host: 7\n",
        "cluster: {ps: [' host : 7 ']}",
    };
    for (size_t i = 0; i < COUNT_OF(texts); i++) {
        const struct config *config = load(texts[i], PLAIN);
        cr_expect(config->cluster.shards == 1 && config->cluster.ps[0].port == 7, "%s", texts[i]);
        cr_expect_str_eq(config->cluster.ps[0].host, "host");
    }
}

Test(load, only_the_length_of_a_worker_list_matters)
{
    cr_expect_eq(load("cluster: {ps: a:1, workers: [x:1, x: 1, y]}", PLAIN)->cluster.workers, 3);
    cr_expect_eq(load("cluster: {ps: a:1, worker: x:9}", PLAIN)->cluster.workers, 1);
}

Test(load, byte_order_marks_crlf_and_utf16_change_nothing)
{
    static const char text[] = "cluster:\r\n  ps: a:1\r\n  worker: 3\r\n";
    cr_expect_eq(load("\xef\xbb\xbf" CLUSTER, PLAIN)->cluster.workers, 4);
    for (size_t big_endian = 0; big_endian < 2; big_endian++) {
        char wide[2 * sizeof text] = {0};
        wide[big_endian] = '\xff';
        wide[!big_endian] = '\xfe';
        for (size_t i = 0; text[i]; i++)
            wide[2 + 2 * i + big_endian] = text[i];
        cr_expect_eq(load_bytes(wide, sizeof wide, PLAIN)->cluster.workers, 3);
        cr_expect_eq(load_bytes(wide + 2, sizeof wide - 2, PLAIN)->cluster.workers, 3);
    }
}

Test(load, replicas_to_aggregate_becomes_slots_or_backup_workers)
{
    const struct config *fewer = load(CLIENT_JOB, SET("sync.replicas_to_aggregate=3"));
    cr_expect(fewer->sync.slots == 4 && fewer->sync.backup_workers == 1);
    const struct config *more = load(CLIENT_JOB, SET("sync.replicas_to_aggregate=6"));
    cr_expect(more->sync.slots == 6 && more->sync.backup_workers == 0);
}

Test(load, async_staleness_defaults_to_the_workers_but_may_be_zero)
{
    cr_expect_eq(load(CLIENT_JOB, SET("sync.mode=async"))->sync.max_staleness, 4);
    cr_expect_eq(load(CLIENT_JOB, SET("sync={mode: async, max_staleness: 0}"))->sync.max_staleness,
                 0);
}

Test(load, paths_start_at_the_file_the_run_directory_or_the_current_folder)
{
    struct config_source source = SET("train.output=./out//model", "data.test=~/test.csv");
    source.run_dir = "run/";
    setenv("HOME", "/home/me", 1);
    const struct config *config = load(WHOLE_JOB "state: {dir: state}", source);
    cr_expect_str_eq(config->data.train.features, in_scratch("jobs/train.csv"));
    cr_expect_str_eq(config->state.dir, in_scratch("run/state"));
    cr_expect_str_eq(config->train.output, in_scratch("out/model"));
    cr_expect_str_eq(config->data.test.features, "/home/me/test.csv");
}

Test(load, port_zero_publishes_in_the_run_directory)
{
    struct config_source source = {.run_dir = "/run/x"};
    cr_expect_null(load(CLUSTER, source)->cluster.address_dir);
    source.ps = "a:1,[::1]:0";
    const struct config *config = load(CLUSTER, source);
    cr_expect_str_eq(config->cluster.address_dir, "/run/x");
    cr_expect_str_eq(config->cluster.ps[1].host, "::1");
}

Test(load, systemd_gives_the_run_directory_and_the_key)
{
    setenv("STATE_DIRECTORY", "/var/lib/a:/var/lib/b", 1);
    setenv("CREDENTIALS_DIRECTORY", in_scratch("jobs"), 1);
    const char *text = CLUSTER "state: {dir: s}\nsecurity: {key_file: /etc/psd/keys/job.key}";
    cr_expect_str_eq(load(text, PLAIN)->state.dir, "/var/lib/a/s");
    cr_expect_str_eq(load(text, PLAIN)->security.key_file, "/etc/psd/keys/job.key");
    cr_assert_eq(link(FILE_PATH, "jobs/keys_job.key"), 0);
    cr_expect_str_eq(load(text, PLAIN)->security.key_file, in_scratch("jobs/keys_job.key"));
}

Test(load, set_reaches_into_lists_and_null_unsets)
{
    const struct config *config =
        load(WHOLE_JOB "variables: {a: 1, b: 2}",
             SET("model.layers.2={units: auto}", "model.layers.1.units=5", "model.layers.0=null",
                 "train.epochs=null", "train.steps=9", "variables.a=null"));
    cr_assert_eq(config->model.layer_count, 2);
    cr_expect(config->model.layers[0].units == 5 && config->model.layers[1].units == 0);
    cr_expect(config->train.epochs == 0 && config->train.steps == 9);
    cr_assert_eq(config->variable_count, 1);
    cr_expect_str_eq(config->variables[0].name, "b");
}

Test(load, set_overrides_a_key_under_either_spelling)
{
    const char *text = CLIENT_JOB "optimizer: {lr: 1, epsilon: 1}";
    const struct config *config = load(text, SET("optimizer.learning_rate=2", "optimizer.eps=3"));
    cr_expect(config->optimizer.learning_rate == 2 && config->optimizer.epsilon == 3);
}

static const char every_key[] =
    "job: 'null'\n"
    "cluster: {ps: ['[::1]:1', b:0], worker: 3, address_dir: 'a #b', transport: tcp,\n"
    "          compression: bf16}\n"
    "sync: {slots: 5, backup_workers: 1, min_workers: 2, on_worker_loss: wait, start_delay: 0.1}\n"
    "model: {layers: [{units: 4, activation: gelu, dropout: 0.1}, {units: auto}],\n"
    "        loss: cross_entropy, init: \"it's: \\u00e9\"}\n"
    "optimizer: {name: sgd, lr: 0.30000000000000004, momentum: 0.9, nesterov: true,\n"
    "            weight_decay: 1e-300, schedule: step, step_epochs: 2, gamma: 0.5,\n"
    "            warmup_steps: 7}\n"
    "data: {train: {features: x, labels: y}, validation: v, test: t, label: '007',\n"
    "       ignore: [\"a\\nb\", '~', ''], categorical: c, missing: mean, normalize: none}\n"
    "train: {epochs: 1, steps: 2, batch_size: 3, shuffle: false, seed: 0, threads: 2,\n"
    "        early_stopping: {patience: 4}, output: o, history: h}\n"
    "state: {dir: s, every_steps: 5, every_seconds: never, keep: 2}\n"
    "variables: {a: 8, 'b: c': [5.0, -1.5e300], one: [1]}\n"
    "timeouts: {connect: never, worker: 0.25}\n"
    "shutdown: never\n"
    "security: {key_file: k}\n"
    "metrics: {listen: [a:1, a:2]}\n";

Test(load, the_resolved_yaml_is_the_same_job_from_another_folder)
{
    const struct config *first = load(every_key, PLAIN);
    char *yaml = config_to_yaml(first);
    cr_assert(mkdir("other", 0700) == 0 && chdir("other") == 0);
    const struct config *second = load(yaml, (struct config_source){.path = "copy.yaml"});

    json_t *before = config_describe(first), *after = config_describe(second);
    cr_expect(json_equal(before, after), "%s", yaml);
    cr_expect_str_eq(second->job, "null");
    cr_expect_str_eq(second->model.init, in_scratch("jobs/it's: \xc3\xa9"));
    cr_expect_str_eq(second->data.train.labels, in_scratch("jobs/y"));
    cr_expect_str_eq(second->data.ignore.items[0], "a\nb");
    cr_expect_eq(second->optimizer.learning_rate, 0.30000000000000004);
    cr_expect(second->variables[2].is_array && second->variables[1].values[1] == -1.5e300);
    cr_expect(second->state.every_us == NEVER && second->timeouts.worker_us == SECOND / 4);
    cr_expect(second->never_shut_down && second->metrics[1].port == 2);
    json_decref(before);
    json_decref(after);
    free(yaml);
}
