#include "common/base/util.h"
#include "tests/unit/config/fixture.h"

SCRATCH_SUITE(document);

Test(document, a_tag_is_refused_wherever_it_stands)
{
    static const char *const cases[][2] = {
        {CLUSTER "job: !!str null\n", "job.yaml:2: tags such as !!str are not"},
        {CLUSTER "train: {epochs: 1, output: !ENV \"${OUT}/m\"}\n", "tags such as !ENV are not"},
        {CLUSTER "train: !include {epochs: 1}\n", "tags such as !include are not"},
        {"cluster: {ps: !!seq [localhost:1]}\n", "tags such as !!seq are not"},
        {CLUSTER "!key job: a\n", "tags such as !key are not"},
        {"--- !job\n" CLUSTER, "tags such as !job are not"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        expect_refusal(cases[i][0], PLAIN, cases[i][1]);
    expect_refusal(CLUSTER, SET("job=!a b"), "--set job: tags such as !a are not");
    cr_expect_str_eq(load(CLUSTER "job: '!a b'\n", PLAIN)->job, "!a b");
}

Test(document, a_path_or_a_name_in_a_flag_is_not_cut_at_a_comment)
{
    const struct config *config = load(
        WHOLE_JOB, SET("train.output= run #2/m ", "job=try #3", "data.train=2024 #1.csv",
                       "data.label=size #2", "train.history='h' # why", "train.epochs=3 # why"));
    cr_expect_str_eq(config->train.output, in_scratch("run #2/m"));
    cr_expect_str_eq(config->job, "try #3");
    cr_expect_str_eq(config->data.label, "size #2");
    cr_expect_str_eq(config->train.history, in_scratch("h"));
    cr_expect_eq(config->train.epochs, 3);
    cr_expect_str_eq(load(CLUSTER "job: a # why\n", PLAIN)->job, "a");
}
