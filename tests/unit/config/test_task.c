#include <stdlib.h>

#include "tests/unit/config/fixture.h"

SCRATCH_SUITE(task);

#define TF_WITH(task)                                                                          \
    "{\"cluster\": {\"ps\": [\"p:1\", \"p:2\"], \"chief\": [\"c:1\"], \"worker\": [\"w:1\"]}," \
    " \"task\": " task "}"
#define FAILED(status) (-100 - (int)(status))

static int task_of(enum role role, int given)
{
    struct error err;
    const char *origin;
    int task;
    enum status status = config_task(load(CLUSTER, PLAIN), role, given, &task, &origin, &err);
    return status == STATUS_OK ? task : FAILED(status);
}

Test(task, each_source_outranks_those_below_it)
{
    cr_expect_eq(task_of(ROLE_WORKER, TASK_UNSET), 0);
    setenv("JOB_COMPLETION_INDEX", "1", 1);
    cr_expect_eq(task_of(ROLE_WORKER, TASK_UNSET), 1);
    setenv("PMIX_RANK", "0", 1);
    cr_expect_eq(task_of(ROLE_WORKER, TASK_UNSET), 0);
    setenv("PMI_RANK", "2", 1);
    cr_expect_eq(task_of(ROLE_WORKER, TASK_UNSET), 2);
    setenv("RANK", "1", 1);
    setenv("SLURM_PROCID", "0", 1); /* As in a batch script. */
    cr_expect_eq(task_of(ROLE_WORKER, TASK_UNSET), 1);
    setenv("SLURM_PROCID", "3", 1);
    cr_expect_eq(task_of(ROLE_WORKER, TASK_UNSET), 3);
    setenv("OMPI_COMM_WORLD_RANK", "2", 1);
    cr_expect_eq(task_of(ROLE_WORKER, TASK_UNSET), 2);
    setenv("TF_CONFIG", "{\"task\": {\"type\": \"worker\", \"index\": 1}}", 1);
    cr_expect_eq(task_of(ROLE_WORKER, TASK_UNSET), 1);
    setenv("PSD_TASK", "0", 1);
    cr_expect_eq(task_of(ROLE_WORKER, TASK_UNSET), 0);
    cr_expect_eq(task_of(ROLE_WORKER, 3), 3);
}

Test(task, an_index_out_of_range_is_refused_and_a_word_is_invalid)
{
    cr_expect_eq(task_of(ROLE_WORKER, 4), FAILED(STATUS_REFUSED));
    cr_expect_eq(task_of(ROLE_SHARD, 1), FAILED(STATUS_REFUSED));
    setenv("PSD_TASK", "one", 1);
    cr_expect_eq(task_of(ROLE_WORKER, TASK_UNSET), FAILED(STATUS_INVALID));
}

Test(task, workers_follow_the_shards_in_a_launch_of_the_whole_cluster)
{
    setenv("OMPI_COMM_WORLD_SIZE", "5", 1);
    setenv("OMPI_COMM_WORLD_RANK", "4", 1);
    cr_expect_eq(task_of(ROLE_WORKER, TASK_UNSET), 3);
    setenv("OMPI_COMM_WORLD_RANK", "0", 1);
    cr_expect_eq(task_of(ROLE_SHARD, TASK_UNSET), 0);
    cr_expect_eq(task_of(ROLE_WORKER, TASK_UNSET), FAILED(STATUS_REFUSED));
}

Test(task, tf_config_counts_the_chief_as_worker_zero)
{
    setenv("TF_CONFIG", TF_WITH("{\"type\": \"chief\"}"), 1);
    cr_expect_eq(task_of(ROLE_WORKER, TASK_UNSET), 0);
    setenv("TF_CONFIG", TF_WITH("{\"type\": \"worker\", \"index\": \"0\"}"), 1);
    cr_expect_eq(task_of(ROLE_WORKER, TASK_UNSET), 1);
    setenv("TF_CONFIG", TF_WITH("{\"type\": \"evaluator\", \"index\": 0}"), 1);
    cr_expect_eq(task_of(ROLE_WORKER, TASK_UNSET), TASK_EVALUATOR);
    setenv("TF_CONFIG", TF_WITH("{\"type\": \"ps\", \"index\": 1}"), 1);
    cr_expect_eq(task_of(ROLE_SHARD, TASK_UNSET), 1);
    cr_expect_eq(task_of(ROLE_WORKER, TASK_UNSET), FAILED(STATUS_INVALID));
}

Test(task, tf_config_replaces_the_cluster_but_yields_to_flags)
{
    setenv("TF_CONFIG", TF_WITH("{}"), 1);
    const struct config *config = load(CLUSTER, PLAIN);
    cr_expect(config->cluster.shards == 2 && config->cluster.workers == 2);
    cr_expect_eq(load(CLUSTER, (struct config_source){.ps = "a:9"})->cluster.ps[0].port, 9);
    setenv("TF_CONFIG", "{'cluster': 1}", 1);
    expect_refusal(CLUSTER, PLAIN, "expected JSON");
    setenv("TF_CONFIG", "{\"cluster\": {\"ps\": [1]}}", 1);
    expect_refusal(CLUSTER, PLAIN, "TF_CONFIG: cluster.ps must list");
}

Test(task, a_pod_of_a_sweep_keeps_its_lone_shard)
{
    setenv("JOB_COMPLETION_INDEX", "7", 1);
    cr_expect_eq(task_of(ROLE_SHARD, TASK_UNSET), 0);
    cr_expect_eq(task_of(ROLE_WORKER, TASK_UNSET), FAILED(STATUS_REFUSED));
}

Test(task, a_sparse_cluster_takes_what_it_lacks_from_the_file)
{
    static const char two_shards[] = "cluster: {ps: [a:1, b:2], worker: 4}\n";

    setenv("TF_CONFIG",
           "{\"sparseCluster\": {\"ps\": [\"p:7\", \"p:8\"], \"worker\": {\"2\": \"w:1\"}},"
           " \"task\": {\"type\": \"worker\", \"index\": 2}}",
           1);
    const struct config *config = load(CLUSTER, PLAIN);
    cr_expect(config->cluster.shards == 2 && config->cluster.workers == 4);
    cr_expect_eq(task_of(ROLE_WORKER, TASK_UNSET), 2);

    setenv("TF_CONFIG", "{\"sparseCluster\": {\"ps\": null, \"worker\": {\"2\": \"w:1\"}}}", 1);
    cr_expect_eq(load(two_shards, PLAIN)->cluster.shards, 2);

    static const char *const second_shard[] = {
        "{\"sparseCluster\": {\"ps\": [\"p:8\"]}, \"task\": {\"type\": \"ps\", \"index\": 1}}",
        "{\"cluster\": {\"ps\": {\"1\": \"p:8\"}}, \"task\": {\"type\": \"ps\", \"index\": 1}}",
    };
    for (int i = 0; i < 2; i++) {
        setenv("TF_CONFIG", second_shard[i], 1);
        config = load(two_shards, PLAIN);
        cr_expect(config->cluster.ps[0].port == 1 && config->cluster.ps[1].port == 8);
        cr_expect_eq(task_of(ROLE_SHARD, TASK_UNSET), FAILED(STATUS_REFUSED)); /* One shard. */
    }
    setenv("TF_CONFIG", "{\"cluster\": {\"ps\": {\"first\": \"p:8\"}}}", 1);
    expect_refusal(CLUSTER, PLAIN, "a key of cluster.ps is \"first\"");
}
