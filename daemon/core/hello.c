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
    int count = is_worker ? config_max_workers(node->config) : node->config->cluster.shards;
    enum status status = check_identity(node, hello, err);
    bool needs_place = is_worker && hello->any_task && node->options.task == 0;
    if (status == STATUS_OK && (status = check_settings(node, hello, err)) != STATUS_OK) {
        if (needs_place)
            error_prefix(err, "an extra worker does not match the job");
        else if (has_task)
            error_prefix(err, "%s %" PRId64 " does not match the job", role, hello->task);
    }
    if (status == STATUS_OK && needs_place)
        return count > node->config->cluster.workers
                   ? STATUS_OK
                   : error_set(err, STATUS_REFUSED,
                               "the job takes no extra workers; start psd with a "
                               "cluster.max_workers above %d",
                               count);
    if (status == STATUS_OK && has_task && (hello->task < !is_worker || hello->task >= count))
        return error_set(err, STATUS_REFUSED,
                         "there is no place for %s %" PRId64 ": the job has %d, numbered from 0",
                         role, hello->task, count);
    return status;
}

enum status hello_check_slots(const struct peer *peer, struct error *err)
{
    const struct node *node = peer->node;
    if (!peer->has_own_slots || node->slots == node->config->sync.slots)
        return STATUS_OK;
    return error_set(err, STATUS_REFUSED,
                     "sync.slots is %d for %s %d, but the stored state has %d; set it to that for "
                     "every process",
                     node->config->sync.slots, peer->role == ROLE_WORKER ? "worker" : "psd",
                     peer->task, node->slots);
}
