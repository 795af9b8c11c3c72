#include <stdlib.h>
#include <string.h>

#include "common/base/util.h"
#include "common/config/document.h"
#include "tests/unit/config/fixture.h"

SCRATCH_SUITE(errors);

struct refusal {
    const char *input, *message_part;
};

Test(errors, a_bad_file_gets_its_line_and_advice)
{
    static const struct refusal cases[] = {
        {"", "job.yaml:1: cluster is missing"},
        {"a,b\n1,2\n", "not a cluster file"},
        {"cluster: {worker: 2}", "cluster.ps is missing"},
        {"\nclustr: {ps: a:1}", "job.yaml:2: unknown key \"clustr\"; did you mean \"cluster\"?"},
        {CLUSTER "epochs: 3", ":2: unknown key \"epochs\"; did you mean train.epochs?"},
        {CLUSTER "train: {epochs:3}", "put a space after the colon"},
        {CLIENT_JOB "optimizer: {lr: 0,01}", "without commas"},
        {CLIENT_JOB "optimizer: {lr: 1, learning_rate: 1}", "both learning_rate and lr"},
        {CLIENT_JOB "optimizer:\n  lr: -0.1",
         ":4: optimizer.learning_rate is \"-0.1\"; expected a number above 0, such as 0.001"},
        {CLIENT_JOB "train: {}", ":3: \"train\" is given twice"},
        {CLUSTER "---\n" CLUSTER, ":3: a second document"},
        {"cluster:\n\tps: a:1", "indent with spaces"},
        {"cluster:\n  ps: [::1]:2222", "IPv6 address in quotes"},
        {"cluster: {ps: [a:1 b:2]}", "put a comma between addresses"},
        {"cluster: {ps: [a:1, a:1]}", "has a:1 twice"},
        {"cluster: {ps: a:65536}", "ports go from 0 to 65535"},
        {"cluster: {ps: a}", "expected HOST:PORT"},
        {"cluster: {ps: a:1, worker: [3]}", "expected a count, or a list"},
        {"cluster: {ps: a:1, worker: [a:1 b:2]}", "expected a count, or a list"},
        {"cluster: &a {ps: *a}", "aliases are not supported"},
        {CLUSTER "job: \"a\\0b\"", "NUL"},
        {CLUSTER "# caf\xe9 \n", ":2: invalid"},
        {CLUSTER "variables: {a: , b: 1}", "variables.a is empty"},
        {CLUSTER "state:\n  dir:\n", ":3: state.dir is empty; give it a value"},
        {"cluster:\n  ps: a:1\n  worker:\xc2\xa0x\n\n", "no-break spaces"},
        {CLUSTER "optimizer: {name: sgd}", "optimizer applies only with a train section"},
        {CLIENT_JOB "data: {train: x}", "data applies only with a model section"},
        {CLIENT_JOB "model: {layers: [{units: 1}], loss: mse}", "data is missing"},
        {"a: [[[[[[[[[[[[[[[[[[[[", "may nest 16 deep"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        expect_refusal(cases[i].input, PLAIN, cases[i].message_part);
}

Test(errors, a_bad_value_is_named_with_what_would_work)
{
    static const struct refusal cases[] = {
        {"train.epochs", "--set train.epochs: expected KEY=VALUE"},
        {"train.seed=", "write null to unset"},
        {"trian.seed=null", "did you mean \"train\"?"},
        {"train.epochs=1.5", "expected a whole number from 1"},
        {"train.epochs=12abc", "expected a whole number"},
        {"train.seed=9223372036854775808", "expected a whole number"},
        {"train.epochs=null", "add epochs or steps"},
        {"train.shuffle=flase", "expected true or false"},
        {"train.output=jobs/train.csv", "would overwrite the input"},
        {"train.output=\"a\\nb\"", "printable"},
        {"train.early_stopping.patience=2", "needs validation data"},
        {"optimizer.lr=.nan", "expected a number above 0"},
        {"optimizer.lr=1e999", "expected a number above 0"},
        {"optimizer.momentum=0.9", "optimizer.momentum applies only to sgd and rmsprop"},
        {"optimizer={name: sgd, nesterov: true}", "needs a momentum"},
        {"optimizer.schedule=step", "optimizer.step_epochs is missing"},
        {"optimizer.beta1=1", "from 0 to below 1"},
        {"model.layers.3.units=1", "not a place in a list of 2"},
        {"model.layers.0.units=auto", "only the last layer"},
        {"model.layers.0={}", "model.layers.0.units is missing"},
        {"model.layers.1.dropout=0.5", "before the last"},
        {"model.layers.0.activation=rleu", "did you mean \"relu\"?"},
        {"model.loss=null", "expected mse, cross_entropy, binary_cross_entropy, mae or huber"},
        {"data.train={features: x}", "data.train.labels is missing"},
        {"data.train={features: 'x{task}', labels: y}", "only one of its paths"},
        {"data={train: a, validation: b, validation_split: 0.1}", "keep one"},
        {"sync.backup_workers=4", "less than sync.slots, which is 4"},
        {"sync={mode: async, backup_workers: 1}", "only with sync.mode sync"},
        {"sync={slots: 2, replicas_to_aggregate: 2}", "give it or them"},
        {"sync.max_staleness=1", "only with sync.mode async"},
        {"sync.min_workers=5", "at most cluster.worker"},
        {"state.keep=1", "from 2 to 100"},
        {"timeouts.worker=30s", "a number of seconds from 0.001, such as 30, or never"},
        {"variables.global_step=1", "kept by psd itself"},
        {"variables.a=[]", "expected 1 to 256"},
        {"security={key_file: k, insecure: true}", "keep one"},
        {"metrics.listen=[a:1, a:2]", "expected 1, found 2"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        expect_refusal(WHOLE_JOB, SET(cases[i].input), cases[i].message_part);
}

Test(errors, data_in_parts_pins_one_slot_to_each_worker)
{
    const char *parts = "data.train=part-{task}.csv";
    cr_expect(load(WHOLE_JOB, SET(parts))->data.train.per_task);
    expect_refusal(WHOLE_JOB, SET(parts, "sync.slots=8"), "set sync.slots to 4");
    expect_refusal(WHOLE_JOB, SET(parts, "sync.mode=async"), "needs sync.mode sync");
    expect_refusal(WHOLE_JOB, SET(parts, "sync.backup_workers=1"), "needs sync.backup_workers 0");
}

Test(errors, a_file_past_the_size_limit_is_refused)
{
    static char text[DOCUMENT_BYTES_MAX + 2];
    memset(text, '#', sizeof text - 1);
    expect_refusal(text, PLAIN, "longer than the 1048576 bytes");
}

Test(errors, a_missing_file_is_named)
{
    struct config *config;
    struct error err;
    cr_expect_eq(config_load(&PLAIN, &config, &err), STATUS_INVALID);
    cr_expect(strstr(err.text, "give -c FILE"));
    setenv("PSD_CONFIG", "absent.yaml", 1);
    cr_expect_eq(config_load(&PLAIN, &config, &err), STATUS_INVALID);
    cr_expect(strstr(err.text, "absent.yaml: No such file"));
}
