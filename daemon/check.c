#include "daemon/check.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/base/log.h"
#include "common/base/system.h"
#include "common/base/util.h"
#include "common/config/describe.h"
#include "common/job/plan.h"
#include "common/transport/key.h"
#include "common/transport/listen.h"
#include "daemon/core/shard/optimizer.h"
#include "daemon/host/descriptors.h"
#include "daemon/host/journal.h"

#define RESOLVING_US SECOND                 /* For all of the shards' names. */
#define FIXED_BYTES (INT64_C(24) << 20)     /* Code, libraries, threads and the history. */
#define CONNECTION_BYTES (INT64_C(1) << 20) /* A chunk in flight, and a window of output. */

/* A shard needs at most fixed + per_shard_parameter * P / shards bytes for P parameters, and the
 * lead lead_per_parameter * P more. */
struct memory_bound {
    int64_t fixed, per_shard_parameter, lead_per_parameter;
};

static struct memory_bound memory_bound(const struct config *config)
{
    const char *names[OPTIMIZER_STATE_MAX];
    int64_t saved = 1 + (int64_t)optimizer_state_names(&config->optimizer, names) +
                    (config->train.patience > 0);
    int64_t gradients = config->sync.async ? config->sync.max_staleness + 1 : config->sync.slots;
    /* What a checkpoint holds, the previous version, a checkpoint's copy and the gradients. */
    int64_t arrays = saved + 1 + (config->state.dir ? saved : 0) + gradients + config->cluster.bf16;
    return (struct memory_bound){FIXED_BYTES + CONNECTION_BYTES * config_max_workers(config),
                                 arrays * (int64_t)sizeof(float), sizeof(float)};
}

static char *as_json(const struct config *config)
{
    struct memory_bound bound = memory_bound(config);
    json_t *job = config_describe(config);
    json_object_set_new(job, "memory",
                        json_pack("{sI sI sI}", "fixed_bytes", (json_int_t)bound.fixed,
                                  "bytes_per_shard_parameter",
                                  (json_int_t)bound.per_shard_parameter, "lead_bytes_per_parameter",
                                  (json_int_t)bound.lead_per_parameter));
    char *text = json_dumps(job, JSON_COMPACT | JSON_REAL_PRECISION(15));
    json_decref(job);
    return text;
}

/* `listen`, unless it is NULL, stands for the address of whichever shard is started. */
static void warn_of_open_address(const struct config *config, const struct address *listen)
{
    const struct patience patience = {.deadline_us = system_now_us() + RESOLVING_US,
                                      .cancel_fd = -1};
    for (int i = 0; i < (listen ? 1 : config->cluster.shards); i++) {
        const struct address *address = listen ? listen : &config->cluster.ps[i];
        struct endpoints endpoints;
        struct error why;
        bool is_known = endpoints_resolve(address, &patience, &endpoints, &why) == STATUS_OK;
        if (is_known && endpoints_are_loopback(&endpoints))
            continue;
        address_needs_security(address, &why);
        char name[24] = "psd";
        if (!listen)
            snprintf(name, sizeof name, "psd %d", i);
        log_line(LEVEL_WARNING, "%s will refuse to start%s: %s", name,
                 is_known ? "" : ", unless its name resolves to loopback there", why.text);
        return;
    }
}

/* Only warnings, as all of it may be otherwise where psd runs. */
static void warn(const struct config *config, const struct address *listen)
{
    struct error why;
    if (!config->security.key_file && !config->security.insecure)
        warn_of_open_address(config, listen);
    if (key_is_exposed(config->security.key_file, &why))
        log_line(LEVEL_WARNING, "%s", why.text);
    if (config->train.enabled && config->cluster.max_workers > config->cluster.workers &&
        plan_lacks_slots(config, config->sync.slots, &why))
        log_line(LEVEL_WARNING, "%s", why.text);
    if (descriptors_check(config, &why) != STATUS_OK)
        log_line(LEVEL_WARNING, "psd will refuse to start here: %s", why.text);
}

enum status check_print(const struct config *config, const char *listen, enum check_format format,
                        struct error *err)
{
    struct address address;
    if (listen && address_parse(listen, &address, err) != STATUS_OK) {
        error_prefix(err, "--listen");
        return err->status;
    }
    if (config->state.dir &&
        journal_check_path(config->state.dir, config->cluster.shards - 1, err) != STATUS_OK)
        return err->status = STATUS_INVALID;
    warn(config, listen ? &address : NULL);

    char *text = format == CHECK_JSON    ? as_json(config)
                 : format == CHECK_SHELL ? config_to_shell(config)
                                         : config_to_yaml(config);
    if (!text)
        return error_no_memory(err);
    printf("%s%s", text, format == CHECK_JSON ? "\n" : "");
    free(text);
    if (format == CHECK_YAML && config->train.enabled) {
        struct memory_bound bound = memory_bound(config);
        printf("# For a model of P parameters, a shard needs at most %" PRId64 " MiB + %" PRId64
               " * P / %d bytes,\n"
               "# beside what workers lend it after a takeover, and the lead %" PRId64
               " * P bytes more\n# while it writes or exports the model. P leaves out frozen "
               "parameters,\n"
               "# for each of which the lead needs 4 bytes, and 4 more at those times.\n",
               bound.fixed >> 20, bound.per_shard_parameter, config->cluster.shards,
               bound.lead_per_parameter);
    }
    if (fflush(stdout) != 0)
        return error_set(err, STATUS_FAILED, "cannot write to standard output: %s",
                         strerror(errno));
    return STATUS_OK;
}
