#include "daemon/core/hello.h"

#include <inttypes.h>
#include <string.h>

#include "daemon/core/documents.h"

static enum status check_identity(const struct node *node, const struct message *hello,
                                  struct error *err)
{
    bool needs_lead = hello->role != ROLE_WORKER && node->options.task != 0;
    if (strcmp(hello->magic, WIRE_MAGIC) != 0)
        return error_set(err, STATUS_REFUSED, "hello lacks psd's magic string");
    if (hello->version != WIRE_VERSION)
        return error_set(err, STATUS_REFUSED,
                         "protocol version %" PRId64
                         " is not spoken here; this psd speaks version %d",
                         hello->version, WIRE_VERSION);
    if (strcmp(hello->job, node->config->job) != 0)
        return error_set(err, STATUS_REFUSED, "job differs: this psd serves \"%s\", not \"%s\"",
                         node->config->job, hello->job);
    if (hello->shard != node->options.task || needs_lead)
        return error_set(err, STATUS_REFUSED,
                         "this is psd %d, not psd %" PRId64 "; check the order of cluster.ps",
                         node->options.task, needs_lead ? 0 : hello->shard);
    return STATUS_OK;
}

static enum status check_settings(const struct node *node, const struct message *hello,
                                  struct error *err)
{
    if (hello->size == 0 && hello->role != ROLE_SHARD)
        return STATUS_OK;
    json_t *settings;
    enum status status = parse_payload(hello, &settings, err);
    if (status == STATUS_OK)
        status = settings_match_peer(node->settings, settings,
                                     hello->strict || hello->role == ROLE_SHARD, err);
    json_decref(settings);
    return status;
}

enum status hello_check(const struct node *node, const struct message *hello, struct error *err)
{
    bool is_worker = hello->role == ROLE_WORKER, has_task = hello->role != ROLE_CONTROL;
    const char *role = is_worker ? "worker" : "psd";
    int count = is_worker ? node->config->cluster.workers : node->config->cluster.shards;
    enum status status = check_identity(node, hello, err);
    if (status == STATUS_OK && (status = check_settings(node, hello, err)) != STATUS_OK && has_task)
        error_prefix(err, "%s %" PRId64 " does not match the job", role, hello->task);
    if (status == STATUS_OK && has_task && (hello->task < !is_worker || hello->task >= count))
        return error_set(err, STATUS_REFUSED,
                         "there is no place for %s %" PRId64 ": the job has %d, numbered from 0",
                         role, hello->task, count);
    return status;
}
