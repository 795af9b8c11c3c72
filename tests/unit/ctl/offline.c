#include <criterion/criterion.h>
#include <unistd.h>

#include "common/store/checkpoint.h"
#include "daemon/ctl/offline.h"

#define TOTAL 100

static char dir[] = "/tmp/psd-offline-XXXXXX";
static struct model_copy model;
static struct error err;

static void set_up(void)
{
    cr_assert(mkdtemp(dir));
}

static void tear_down(void)
{
    model_copy_fini(&model);
    checkpoint_prune(dir, 0, 1, NULL, 0, &err);
    rmdir(dir);
}

TestSuite(offline, .init = set_up, .fini = tear_down, .timeout = 30);

/* As one of two shards. Every value is the step, and every best value its negative. */
static void store(int64_t step, int shard, bool has_best)
{
    float values[TOTAL], best[TOTAL];
    for (size_t i = 0; i < TOTAL; i++)
        best[i] = -(values[i] = (float)step);
    struct snapshot snapshot = {
        .id = {1, step},
        .shard = shard,
        .shards = 2,
        .total = TOTAL,
        .arrays = {{"values", values}, {"best", best}},
        .array_count = has_best ? 2 : 1,
        .record = "{\"declaration\": {\"variables\": [{\"name\": \"w\", \"shape\": [100]}], "
                  "\"rows\": {\"train\": 1}}}"};
    cr_assert_eq(checkpoint_write(dir, &snapshot, &err), STATUS_OK, "%s", err.text);
}

Test(offline, the_newest_whole_checkpoint_is_taken)
{
    for (int shard = 0; shard < 2; shard++) {
        store(10, shard, false);
        store(20, shard, false);
    }
    store(30, 0, false);
    cr_assert_eq(offline_model(dir, NULL, &model, &err), STATUS_OK, "%s", err.text);
    cr_assert(model.step == 20 && model.values[0] == 20 && model.values[TOTAL - 1] == 20);
}

Test(offline, the_best_values_come_before_the_latest)
{
    store(10, 0, true);
    store(10, 1, true);
    cr_assert_eq(offline_model(dir, NULL, &model, &err), STATUS_OK, "%s", err.text);
    cr_assert_eq(model.values[TOTAL - 1], -10);
}

Test(offline, without_a_whole_checkpoint_it_fails)
{
    cr_assert_eq(offline_model(dir, NULL, &model, &err), STATUS_FAILED);
    store(10, 0, false);
    cr_assert_eq(offline_model(dir, NULL, &model, &err), STATUS_FAILED);
    cr_assert(strstr(err.text, "no checkpoint that can be read whole"), "%s", err.text);
}
