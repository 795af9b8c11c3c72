/* Clipping, groups and schedules in the cluster file. */
#include <string.h>

#include "common/base/util.h"
#include "tests/unit/config/fixture.h"

#define GROUPS                                                                             \
    CLIENT_JOB "optimizer: {name: adamw, lr: 0.5, groups: [{match: ['*.bias', '*norm*'], " \
               "weight_decay: 0}, "                                                        \
               "{match: head.*, lr: 2}]}\n"

SCRATCH_SUITE(optimizer);

Test(optimizer, a_group_inherits_what_it_does_not_set)
{
    const struct optimizer_config *optimizer = &load(GROUPS, PLAIN)->optimizer;
    const struct optimizer_group *groups = optimizer->groups;
    cr_assert_eq(optimizer->group_count, 2);
    cr_expect_str_eq(groups[0].match.items[1], "*norm*");
    cr_expect(groups[0].learning_rate == 0.5 && groups[0].weight_decay == 0);
    cr_expect(groups[1].learning_rate == 2 && groups[1].weight_decay == 0.01);
}

Test(optimizer, groups_are_settings_and_can_be_set_by_a_flag)
{
    const json_t *settings = settings_of(GROUPS, SET("optimizer.groups.1.weight_decay=0.25"));
    cr_expect_str_eq(
        json_string_value(json_object_get(settings, "optimizer.groups.1.weight_decay")), "0.25");
    cr_expect_str_eq(json_string_value(json_object_get(settings, "optimizer.groups.1.match")),
                     "[\"head.*\"]");
}

Test(optimizer, keys_at_their_defaults_leave_the_settings_as_they_were)
{
    const json_t *plain = settings_of(CLIENT_JOB "optimizer: {name: adagrad}", PLAIN);
    cr_expect(json_equal(
        plain,
        settings_of(CLIENT_JOB "optimizer: {name: adagrad, groups: [], initial_accumulator: 0}",
                    SET("train.drop_last=false"))));
    cr_expect_null(json_object_get(plain, "optimizer.clip_norm"));
}

Test(optimizer, async_mode_and_backup_workers_are_refused)
{
    static const char *const features[] = {
        "optimizer.clip_norm=1",      "optimizer.groups=[{match: a}]",
        "optimizer.schedule=linear",  "optimizer.schedule=one_cycle",
        "optimizer.schedule=plateau", "optimizer.initial_accumulator=0.1",
        "train.drop_last=true"};
    for (size_t i = 0; i < COUNT_OF(features); i++) {
        const char *job = CLIENT_JOB "optimizer: {name: adagrad}",
                   *why = "needs sync.mode sync without backup workers";
        cr_expect_not_null(load(job, SET(features[i])));
        expect_refusal(job, SET(features[i], "sync.mode=async"), why);
        expect_refusal(job, SET(features[i], "sync.backup_workers=1"), why);
    }
}

Test(optimizer, slips_are_named)
{
    expect_refusal(CLIENT_JOB "optimizer: {groups: [{weight_decay: 0}]}", PLAIN,
                   "optimizer.groups.0.match is missing");
    expect_refusal(CLIENT_JOB "optimizer: {groups: [{match: a, momentum: 0}]}", PLAIN,
                   "unknown key \"momentum\" in optimizer.groups.0");
    expect_refusal(CLIENT_JOB "optimizer: {groups: {match: a}}", PLAIN, "expected a list");
    expect_refusal(CLIENT_JOB "optimizer: {clip_norm: 0}", PLAIN, "above 0");
    expect_refusal(CLIENT_JOB "optimizer: {schedule: one_cycle, warmup_steps: 5}", PLAIN,
                   "pct_start");
    expect_refusal(CLIENT_JOB "optimizer: {factor: 0.5}", PLAIN,
                   "only with optimizer.schedule plateau");
    expect_refusal(WHOLE_JOB "optimizer: {schedule: plateau}", PLAIN, "needs validation data");
}
