/* What a shard does at the lead's word: restore, begin, copy its state, prune, and say what it
 * lacks. The lead gives itself the same orders, so one shard and many run the same code. */
#include <inttypes.h>
#include <string.h>

#include "daemon/core/parts.h"

void tell_lead(struct server *server, const struct message *message)
{
    if (server->lead)
        shard_hear(server, 0, message);
    else
        peer_send(server, server->upstream, message);
}

static void report(struct server *server, int64_t id, enum status status, const struct error *err)
{
    tell_lead(server, &(struct message){.type = MSG_REPORT,
                                        .id = id,
                                        .status = status,
                                        .text = status == STATUS_OK ? "" : err->text});
}

static void drop_restored(struct server *server)
{
    snapshot_free(server->restored);
    json_decref(server->restored_record);
    server->restored = NULL;
    server->restored_record = NULL;
}

void model_drop(struct server *server)
{
    for (struct peer *peer = server->peers; peer; peer = peer->next) {
        peer->pull.active = false;
        if (peer->standing == PEER_WORKER && peer->welcomed)
            peer_close(server, peer, NULL);
    }
    peers_spill(server, NEVER);
    barrier_free(server->barrier);
    server->barrier = NULL;
    drop_restored(server);
    server->generation = 0;
    server->era++;
}

void model_declare(struct server *server, struct declaration *declaration)
{
    declaration_free(server->declaration);
    server->declaration = declaration;
    server->plan = (struct plan){0};
    if (declaration)
        plan_init(&server->plan, server->config, declaration);
}

void orders_list_checkpoints(struct server *server)
{
    if (is_durable(server) && server->config->train.enabled)
        submit(server, (struct disk_job){.work = DISK_LIST});
    else
        tell_lead(server, &(struct message){.type = MSG_READY});
}

/* Another optimizer's state would mean nothing to this one, which then starts from zero. */
static bool restore_values(struct server *server)
{
    const json_t *optimizer = json_object_get(server->restored_record, "optimizer");
    const char *name = json_string_value(json_object_get(optimizer, "name"));
    bool same = name && strcmp(name, optimizer_names[server->config->optimizer.kind]) == 0;
    server->barrier->optimizer_since =
        same ? json_integer_value(json_object_get(optimizer, "since")) : server->restored->id.step;
    return values_restore(&server->barrier->values, server->restored, same);
}

static enum status declare_from(struct server *server, const struct message *order,
                                struct error *err)
{
    json_t *json;
    struct declaration *declaration = NULL;
    enum status status = parse_payload(order, &json, err);
    if (status == STATUS_OK)
        status = declaration_new(json, &declaration, err);
    json_decref(json);
    if (status == STATUS_OK)
        status = plan_check(server->config, declaration->rows, err);
    if (status == STATUS_OK)
        model_declare(server, declaration);
    else
        declaration_free(declaration);
    return status;
}

static enum status begin(struct server *server, const struct message *order, struct error *err)
{
    if (server->barrier || !server->config->train.enabled)
        return error_set(err, STATUS_FAILED, "told to begin at the wrong time");
    enum status status = server->lead ? STATUS_OK : declare_from(server, order, err);
    if (status != STATUS_OK)
        return status;
    int64_t total = server->declaration->total;
    const struct snapshot *restored = server->restored;
    bool resumes = order->step != STEP_INIT;
    if (resumes && (!restored || restored->id.step != order->step || restored->total != total))
        return error_set(err, STATUS_FAILED, "its checkpoint does not match the lead's");

    const struct config *config = server->config;
    struct range range = layout_range(total, server->options.task, config->cluster.shards);
    server->barrier =
        barrier_new(config, &server->plan, range, server->host.shareable, server->host.unshared);
    if (!server->barrier || (resumes && !restore_values(server)))
        return error_set(err, STATUS_FAILED, "not enough memory for %" PRId64 " parameters",
                         range.count);
    server->generation = order->generation;
    drop_restored(server);
    return STATUS_OK;
}

/* A shard with an empty range gets no pushes, and is at whatever step it is asked about. */
static enum status require_step(struct server *server, int64_t step, struct error *err)
{
    struct values *values = server->barrier ? &server->barrier->values : NULL;
    if (values && values->range.count == 0)
        values->version = step;
    if (!values || step < 0 || values->version != step || values->written > 0 || is_over(server))
        return error_set(err, STATUS_INTERRUPTED, "step %" PRId64 " is partly applied", step);
    return STATUS_OK;
}

static char *make_record(const struct server *server)
{
    json_t *record = must(json_pack("{sO sO s{ss sI}}", "declaration", server->declaration->json,
                                    "settings", server->settings, "optimizer", "name",
                                    optimizer_names[server->config->optimizer.kind], "since",
                                    (json_int_t)server->barrier->optimizer_since));
    if (server->lead)
        json_object_set_new(record, "progress", progress_to_json(&server->lead->progress));
    char *text = must(json_dumps(record, JSON_COMPACT));
    json_decref(record);
    return text;
}

static enum status copy(struct server *server, int64_t step, struct error *err)
{
    enum status status = require_step(server, step, err);
    if (status != STATUS_OK)
        return status;
    struct snapshot *snapshot = ALLOC(struct snapshot, 1);
    *snapshot = (struct snapshot){.id = {server->generation, step},
                                  .shard = server->options.task,
                                  .shards = server->config->cluster.shards,
                                  .total = server->declaration->total,
                                  .record = make_record(server)};
    if (!values_save(&server->barrier->values, snapshot)) {
        snapshot_free(snapshot);
        return error_set(err, STATUS_FAILED, "not enough memory for a checkpoint");
    }
    submit(server, (struct disk_job){.work = DISK_WRITE, .id = snapshot->id, .snapshot = snapshot});
    return STATUS_OK;
}

static enum status keep_best(struct server *server, int64_t step, struct error *err)
{
    enum status status = require_step(server, step, err);
    if (status != STATUS_OK)
        return status;
    peers_spill(server, NEVER);
    return values_keep_best(&server->barrier->values) ? STATUS_OK : error_no_memory(err);
}

static enum status prune(struct server *server, const struct message *order, struct error *err)
{
    size_t count = (size_t)order->size / sizeof(struct checkpoint_id);
    if (count == 0 || !is_durable(server))
        return error_set(err, STATUS_INVALID, "told to keep no checkpoint");
    struct checkpoint_id *ids = ALLOC(struct checkpoint_id, count);
    memcpy(ids, order->payload, count * sizeof *ids);
    submit(server, (struct disk_job){.work = DISK_PRUNE, .ids = ids, .id_count = count});
    return STATUS_OK;
}

static void list_lacking(struct server *server, int64_t step)
{
    if (!server->barrier || server->barrier->values.version != step)
        return;
    const struct tally *tally = barrier_current(server->barrier);
    for (int slot = 0; slot < tally->slot_count; slot++)
        if (tally->slices[slot].rows > 0 &&
            tally->slots[slot].arrived < server->barrier->values.range.chunks)
            tell_lead(server, &(struct message){.type = MSG_LACKS, .step = step, .slot = slot});
}

enum status on_order(struct server *server, struct peer *peer, const struct message *message,
                     struct error *err)
{
    (void)peer;
    if (!is_durable(server) && (message->order == ORDER_RESTORE || message->order == ORDER_COPY))
        return error_set(err, STATUS_REFUSED, "this shard has no state.dir");
    switch ((enum order)message->order) {
    case ORDER_RESTORE:
        drop_restored(server);
        server->restore_order = message->id;
        submit(server,
               (struct disk_job){.work = DISK_READ, .id = {message->generation, message->step}});
        break;
    case ORDER_BEGIN:
        report(server, message->id, begin(server, message, err), err);
        break;
    case ORDER_KEEP_BEST:
        report(server, message->id, keep_best(server, message->step, err), err);
        break;
    case ORDER_COPY:
        report(server, message->id, copy(server, message->step, err), err);
        break;
    case ORDER_PRUNE:
        return prune(server, message, err);
    case ORDER_QUERY:
        list_lacking(server, message->step);
        break;
    case ORDER_RECORD:
        return outcome_hear(server, message, err);
    case ORDER_EXIT:
        ending_exit(server, server->outcome.error.status);
        break;
    }
    return STATUS_OK;
}

static void take_restored(struct server *server, struct disk_job *job)
{
    if (job->status == STATUS_OK) {
        server->restored = job->snapshot;
        server->restored_record = json_loads(job->snapshot->record, 0, NULL);
        job->snapshot = NULL;
        if (!server->restored_record || !snapshot_find(server->restored, "values"))
            job->status =
                error_set(&job->error, STATUS_FAILED,
                          "the checkpoint of step %" PRId64 " is incomplete", job->id.step);
    }
    if (job->status != STATUS_OK)
        drop_restored(server);
    report(server, server->restore_order, job->status, &job->error);
}

static void tell_held(struct server *server, struct checkpoint_id id)
{
    tell_lead(server,
              &(struct message){.type = MSG_HOLDS, .generation = id.generation, .step = id.step});
}

void orders_disk_done(struct server *server, struct disk_job *job)
{
    if (job->work == DISK_READ) {
        take_restored(server, job);
    } else if (job->work == DISK_PRUNE) {
        if (job->status != STATUS_OK)
            say(server, LEVEL_WARNING, "cannot delete old checkpoints: %s", job->error.text);
    } else if (job->status != STATUS_OK) {
        job->error.status = STATUS_FAILED;
        if (job->work == DISK_WRITE)
            error_prefix(&job->error,
                         "cannot save step %" PRId64 " (earlier checkpoints are intact)",
                         job->id.step);
        job_fail(server, &job->error);
    } else if (job->work == DISK_WRITE) {
        tell_held(server, job->id);
    } else {
        for (size_t i = 0; i < MIN_OF(job->id_count, CHECKPOINTS_LISTED_MAX); i++)
            tell_held(server, job->ids[i]);
        tell_lead(server, &(struct message){.type = MSG_READY});
    }
}
