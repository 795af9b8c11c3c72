/* What a scheduler says through the environment: TF_CONFIG and the rank variables. */
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/base/text.h"
#include "common/base/util.h"
#include "common/config/reader.h"
#include "common/config/scalar.h"

static const struct origin tf_origin = {.name = "TF_CONFIG"};

const char *environment_get(const char *name)
{
    const char *value = getenv(name);
    return value && *value ? value : NULL;
}

/* Kubeflow's jobs with dynamic workers get a "sparseCluster", which leaves out other workers. */
static const json_t *tf_cluster(const json_t *tf)
{
    const json_t *whole = json_object_get(tf, "cluster");
    return whole ? whole : json_object_get(tf, "sparseCluster");
}

/* Leaves *out NULL if the variable is not set. */
static enum status tf_load(json_t **out, struct error *err)
{
    const char *text = environment_get(tf_origin.name);
    json_error_t problem;
    *out = text ? json_loads(text, JSON_REJECT_DUPLICATES, &problem) : NULL;
    if (text && !*out)
        return origin_error(tf_origin, err, "%s at character %d; expected JSON", problem.text,
                            problem.position);
    const json_t *cluster = tf_cluster(*out);
    if (text && (!json_is_object(*out) || (cluster && !json_is_object(cluster))))
        return origin_error(tf_origin, err, "expected {\"cluster\": {...}, \"task\": {...}}");
    return STATUS_OK;
}

static json_t *tf_role(const json_t *tf, const char *role)
{
    json_t *addresses = json_object_get(tf_cluster(tf), role);
    return json_is_null(addresses) ? NULL : addresses; /* Kubeflow's way to write an empty list. */
}

static size_t tf_chiefs(const json_t *tf)
{
    return json_array_size(tf_role(tf, "chief")) + json_array_size(tf_role(tf, "master"));
}

static struct node *tf_text(struct document *document, const char *text)
{
    struct node *node = document_node(document, NODE_TEXT, tf_origin);
    return node && (node->text = document_copy(document, text, strlen(text))) ? node : NULL;
}

/* Makes the addresses of `roles`, one after another, the list at `path`, if there are any. */
static enum status tf_replace(struct document *document, const json_t *tf, const char *const *roles,
                              const char *path, struct error *err)
{
    struct node *list = document_node(document, NODE_LIST, tf_origin);
    if (!list)
        return error_no_memory(err);
    for (; *roles; roles++) {
        const json_t *addresses = tf_role(tf, *roles);
        bool is_valid = !addresses || json_is_array(addresses);
        for (size_t i = 0; i < json_array_size(addresses); i++) {
            const char *text = json_string_value(json_array_get(addresses, i));
            if (!(is_valid = text && list->count < DOCUMENT_MEMBERS_MAX))
                break;
            struct node *item = tf_text(document, text);
            if (!item)
                return error_no_memory(err);
            node_append(list, item);
        }
        if (!is_valid)
            return origin_error(tf_origin, err, "cluster.%s must list at most %d \"HOST:PORT\"",
                                *roles, DOCUMENT_MEMBERS_MAX);
    }
    return list->count ? document_set(document, path, list, err) : STATUS_OK;
}

static enum status parse_index(const char *name, const char *text, int *out, struct error *err)
{
    int64_t index;
    if (!scalar_whole(text, &index) || index < 0 || index > INT_MAX / 2)
        return error_set(err, STATUS_INVALID, "%s is \"%.80s\"; expected a whole number from 0",
                         name, text);
    *out = (int)index;
    return STATUS_OK;
}

/* Leaves *task alone if TF_CONFIG names no task. */
static enum status tf_task(const json_t *tf, enum role role, int *task, struct error *err)
{
    enum { PS, WORKER, CHIEF, MASTER, EVALUATOR };
    static const char *const types[] = {"ps", "worker", "chief", "master", "evaluator", NULL};

    const json_t *own = json_object_get(tf, "task"), *index = json_object_get(own, "index");
    if (!own || (json_is_object(own) && json_object_size(own) == 0))
        return STATUS_OK;
    const char *name = json_string_value(json_object_get(own, "type"));
    int type = name ? scalar_word(name, types) : -1;
    if (type < 0)
        return origin_error(tf_origin, err,
                            "task.type must be ps, worker, chief, master or evaluator");
    if (type == EVALUATOR) {
        *task = TASK_EVALUATOR;
        return STATUS_OK;
    }
    if ((type == PS) != (role == ROLE_SHARD))
        return origin_error(tf_origin, err, "task.type is %s; run %s here, or give --task", name,
                            type == PS ? "psd" : "a worker");

    char text[SCALAR_TEXT_MAX] = "0"; /* A lone chief often has no index. */
    if (json_is_number(index))
        scalar_format(json_number_value(index), text);
    else if (index)
        snprintf(text, sizeof text, "%s", json_is_string(index) ? json_string_value(index) : "");
    enum status status = parse_index("TF_CONFIG: task.index", text, task, err);
    if (status == STATUS_OK && type == WORKER)
        *task += (int)tf_chiefs(tf);
    return status;
}

/* A shard that is told only some addresses takes the others, and their number, from the file. An
 * index that the file lacks is passed over, as --ps may yet supply it. */
static enum status tf_place_shard(struct document *document, int index, const json_t *address,
                                  struct error *err)
{
    if (!json_is_string(address))
        return origin_error(tf_origin, err, "cluster.ps must list \"HOST:PORT\"");
    const struct node *known = node_find(document->root, "cluster.ps");
    char path[KEY_PATH_MAX] = "cluster.ps";
    if (known && known->kind == NODE_LIST && (size_t)index < known->count)
        text_append(path, sizeof path, ".%d", index);
    else if (index > 0 || (known && strchr(known->text, ',')))
        return STATUS_OK;
    struct node *item = tf_text(document, json_string_value(address));
    return item ? document_set(document, path, item, err) : error_no_memory(err);
}

static enum status tf_apply_shards(struct document *document, const json_t *tf, struct error *err)
{
    json_t *shards = tf_role(tf, "ps"), *address;
    int index = TASK_UNSET;
    /* In a sparse cluster, a shard's list holds only its own address. */
    if (!json_object_get(tf, "cluster") && json_array_size(shards) == 1 &&
        tf_task(tf, ROLE_SHARD, &index, err) == STATUS_OK && index >= 0)
        return tf_place_shard(document, index, json_array_get(shards, 0), err);
    if (!json_is_object(shards))
        return tf_replace(document, tf, (const char *[]){"ps", NULL}, "cluster.ps", err);

    const char *key;
    enum status status = STATUS_OK;
    json_object_foreach(shards, key, address)
    {
        if ((status = parse_index("TF_CONFIG: a key of cluster.ps", key, &index, err)) !=
                STATUS_OK ||
            (status = tf_place_shard(document, index, address, err)) != STATUS_OK)
            break;
    }
    return status;
}

enum status environment_apply(struct document *document, struct error *err)
{
    static const char *const workers[] = {"chief", "master", "worker", NULL};

    json_t *tf;
    enum status status = tf_load(&tf, err);
    if (status == STATUS_OK)
        status = tf_apply_shards(document, tf, err);
    /* A map from index to address does not say how many workers there are, so the file does. */
    if (status == STATUS_OK && !json_is_object(tf_role(tf, "worker")))
        status = tf_replace(document, tf, workers, "cluster.worker", err);
    json_decref(tf);
    return status;
}

/* Leaves *task alone if no launcher gives a rank. */
static enum status rank_task(const struct config *config, enum role role, int *task,
                             const char **origin, struct error *err)
{
    static const struct {
        const char *rank, *size;
        /* Often set for other ends, as when each pod of a sweep runs a cluster of its own. It is
         * passed over where there is only one task to be. */
        bool is_weak;
    } launchers[] = {
        {"OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", false},
        {"SLURM_PROCID", "SLURM_STEP_NUM_TASKS", false},
        {"RANK", "WORLD_SIZE", true},   /* torchrun */
        {"PMI_RANK", "PMI_SIZE", true}, /* MPICH */
        {"PMIX_RANK", NULL, true},
        {"JOB_COMPLETION_INDEX", NULL, true}, /* Kubernetes */
    };
    int shards = config->cluster.shards;
    bool is_alone = (role == ROLE_SHARD ? shards : config_max_workers(config)) == 1;

    for (size_t i = 0; i < COUNT_OF(launchers); i++) {
        const char *rank = environment_get(launchers[i].rank);
        const char *size_text = launchers[i].size ? environment_get(launchers[i].size) : NULL;
        /* sbatch gives the batch script itself rank 0, but no step and so no size. */
        if (!rank || (launchers[i].is_weak ? is_alone : !size_text && strcmp(rank, "0") == 0))
            continue;
        *origin = launchers[i].rank;
        enum status status = parse_index(*origin, rank, task, err);
        int64_t size;
        if (status != STATUS_OK || role == ROLE_SHARD || !size_text ||
            !scalar_whole(size_text, &size) || size != shards + config->cluster.workers)
            return status;
        /* One launch holds the whole cluster, the shards first. */
        if (*task < shards)
            return error_set(err, STATUS_REFUSED,
                             "%s is %d, a shard's rank when shards and workers start together; "
                             "put psd before the workers",
                             *origin, *task);
        *task -= shards;
        break;
    }
    return STATUS_OK;
}

static enum status environment_task(const struct config *config, enum role role, int *task,
                                    const char **origin, struct error *err)
{
    const char *own = environment_get("PSD_TASK");
    if (own) {
        *origin = "PSD_TASK";
        *task = TASK_AUTO;
        return strcmp(own, "auto") == 0 ? STATUS_OK : parse_index(*origin, own, task, err);
    }
    json_t *tf;
    enum status status = tf_load(&tf, err);
    if (status == STATUS_OK)
        status = tf_task(tf, role, task, err);
    json_decref(tf);
    if (status != STATUS_OK || *task != TASK_UNSET) {
        *origin = tf_origin.name;
        return status;
    }
    return rank_task(config, role, task, origin, err);
}

enum status config_task(const struct config *config, enum role role, int given, int *task,
                        const char **origin, struct error *err)
{
    const char *from = NULL;
    int index = given;
    enum status status =
        given == TASK_UNSET ? environment_task(config, role, &index, &from, err) : STATUS_OK;
    if (status != STATUS_OK)
        return status;
    if (index == TASK_UNSET)
        index = 0;

    if (index == TASK_AUTO && role == ROLE_SHARD)
        return error_set(err, STATUS_INVALID, "%s is \"auto\", which only a worker can be",
                         from ? from : "--task");
    int count = role == ROLE_SHARD ? config->cluster.shards : config_max_workers(config);
    if (index >= count || (index < 0 && index != TASK_AUTO && !from))
        return error_set(err, STATUS_REFUSED,
                         "task %d%s%s is out of range: the job has %d %s%s, numbered from 0", index,
                         from ? " from " : "", from ? from : "", count,
                         role == ROLE_SHARD ? "shard" : "worker", count == 1 ? "" : "s");
    *task = index;
    if (origin)
        *origin = from;
    return STATUS_OK;
}
