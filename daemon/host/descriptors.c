#include "daemon/host/descriptors.h"

#include <sys/resource.h>

#include "common/base/util.h"

#define DESCRIPTORS_RESERVED 96 /* For files, shared memory and metrics. */

static size_t raised_limit(void)
{
    struct rlimit limit = {1024, 1024};
    getrlimit(RLIMIT_NOFILE, &limit);
    struct rlimit raised = {MIN_OF(limit.rlim_max, CONNECTIONS_MAX + DESCRIPTORS_RESERVED),
                            limit.rlim_max};
    if (raised.rlim_cur > limit.rlim_cur && setrlimit(RLIMIT_NOFILE, &raised) == 0)
        limit = raised;
    return limit.rlim_cur;
}

size_t descriptors_claim(void)
{
    size_t limit = raised_limit();
    return MIN_OF(limit - MIN_OF(limit * 2 / 3, DESCRIPTORS_RESERVED), CONNECTIONS_MAX);
}

enum status descriptors_check(const struct config *config, struct error *err)
{
    /* Every worker, every other shard, and one for requests, which can take turns. Without
     * training there are only requests. */
    size_t workers = (size_t)config_max_workers(config), shards = (size_t)config->cluster.shards;
    if (!config->train.enabled || descriptors_claim() >= workers + shards)
        return STATUS_OK;
    return error_set(err, STATUS_INVALID,
                     "the limit of %zu open files is too low for %zu workers; raise it to %zu with "
                     "`ulimit -n`, or LimitNOFILE= in a unit",
                     raised_limit(), workers, 2 * workers + shards + DESCRIPTORS_RESERVED);
}
