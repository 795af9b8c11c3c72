/* The life of a shard's model, and what it does at the lead's word: restore, begin, keep the best
 * values, copy its state, prune, and say what it lacks. */
#include "daemon/core/shard/shard.h"

#include <inttypes.h>
#include <string.h>

#include "daemon/core/shard/pulls.h"
#include "daemon/core/shard/pushes.h"
#include "daemon/core/shard/rows/lookups.h"

static void forget_traffic(struct shard *shard, struct peer *peer)
{
    pulls_forget(peer);
    lookups_forget(peer);
    pushes_forget(shard->barrier, peer);
}

static void drop_restored(struct shard *shard)
{
    snapshot_free(shard->restored);
    tables_free(shard->restoration.tables);
    shard->restored = NULL;
    shard->restoration.tables = NULL;
}

static void drop_model(struct shard *shard)
{
    FOR_EACH_PEER(peer, shard->node)
        forget_traffic(shard, peer);
    drop_restored(shard);
    scan_drop(&shard->scan);
    shard->scan.is_owed = false;
    barrier_free(shard->barrier);
    saving_drop(&shard->saving);
    shard->barrier = NULL;
    shard->generation = shard->link = 0;
}

void shard_fini(struct shard *shard)
{
    drop_model(shard);
    model_set(&shard->model, shard->node, NULL);
}

void shard_link(struct shard *shard, struct peer *lead)
{
    shard->lead = lead;
    shard->link = shard->saving.link = node_new_id(shard->node);
}

static void tell_failure(struct shard *shard)
{
    const struct error *why = &shard->failure;
    peer_send(shard->lead,
              &(struct message){.type = MSG_ERROR, .status = why->status, .text = why->text});
}

void shard_stop_updating(struct shard *shard)
{
    saving_hurry(&shard->saving, shard->node, shard->barrier);
}

void shard_fail(struct shard *shard, const struct error *why)
{
    if (shard->failure.status != STATUS_OK)
        return;
    shard->failure = *why;
    shard_stop_updating(shard);
    tell_failure(shard);
}

static void submit(struct shard *shard, struct disk_job job)
{
    job.link = shard->link;
    node_submit(shard->node, job);
}

void shard_report_for_duty(struct shard *shard)
{
    if (shard->failure.status != STATUS_OK)
        tell_failure(shard);
    else if (is_durable(shard->node) && shard->node->config->train.enabled)
        submit(shard, (struct disk_job){.work = DISK_LIST});
    else
        peer_send(shard->lead, &(struct message){.type = MSG_READY});
}

void shard_forget(struct shard *shard, struct peer *peer)
{
    forget_traffic(shard, peer);
    if (peer->welcomed && shard->barrier && !barrier_forget(shard->barrier, peer))
        shard_fail(shard, &(struct error){STATUS_FAILED, "out of memory"});
    if (peer != shard->lead)
        return;
    shard->lead = NULL;
    FOR_EACH_PEER(worker, shard->node)
        if (worker->welcomed)
            peer_close(worker, NULL);
    peers_spill(shard->node, NEVER);
    drop_model(shard);
}

/* The lead reads the job's settings and progress from its own shard's record. */
static void report(struct shard *shard, int64_t id, enum status status, const struct error *err)
{
    const char *record = shard->lead->twin && shard->restored ? shard->restored->record : "";
    peer_send(shard->lead, &(struct message){.type = MSG_REPORT,
                                             .id = id,
                                             .status = status,
                                             .text = status == STATUS_OK ? "" : err->text,
                                             .payload = record,
                                             .size = (int64_t)strlen(record)});
}

/* Another optimizer's state would mean nothing to this one, which then starts afresh. */
static bool restore(struct shard *shard)
{
    json_t *record = json_loads(shard->restored->record, 0, NULL);
    const json_t *optimizer = json_object_get(record, "optimizer");
    const char *name = json_string_value(json_object_get(optimizer, "name"));
    bool same = name && strcmp(name, optimizer_names[shard->node->config->optimizer.kind]) == 0;
    int64_t since = json_integer_value(json_object_get(optimizer, "since"));
    json_decref(record);
    return barrier_restore(shard->barrier, shard->restored, same, since);
}

static enum status begin(struct shard *shard, const struct message *order, struct error *err)
{
    struct node *node = shard->node;
    struct declaration *declaration;
    if (shard->barrier || !node->config->train.enabled)
        return error_set(err, STATUS_FAILED, "told to begin at the wrong time");
    if (order->slots < 0 || order->slots > CONFIG_SLOTS_MAX)
        return error_set(err, STATUS_FAILED, "told to begin with %" PRId64 " slots", order->slots);
    if (parse_declared(node, order, &declaration, err) != STATUS_OK)
        return err->status;
    node_set_slots(node, order->slots ? (int)order->slots : node->config->sync.slots);
    model_set(&shard->model, node, declaration);
    const struct snapshot *restored = shard->restored;
    bool resumes = order->step != STEP_INIT;
    struct tables *tables = resumes ? shard->restoration.tables : NULL;
    if (resumes &&
        (!restored || restored->id.step != order->step || restored->total != declaration->total ||
         (tables ? declaration_match(tables->model.declaration, declaration, err) != STATUS_OK
                 : declaration->table_count > 0)))
        return error_set(err, STATUS_FAILED, "its checkpoint does not match the lead's");
    if (resumes)
        shard->restoration.tables = NULL;
    else if (declaration->table_count > 0)
        tables = tables_new(node, declaration);

    struct range range = model_range(&shard->model, node, node->options.task);
    shard->barrier = barrier_new(node->config, &shard->model, tables, range, node->host.shareable,
                                 node->host.unshared);
    if (!shard->barrier || (resumes && !restore(shard)))
        return error_set(err, STATUS_FAILED, "not enough memory for %" PRId64 " parameters",
                         range.count);
    if (order->factor > 0)
        barrier_set_rate_factor(shard->barrier, order->factor);
    shard->generation = order->generation;
    if (resumes) {
        saving_recycle(&shard->saving, shard->restored);
        shard->restored = NULL;
    }
    drop_restored(shard);
    pushes_send_census(tables, shard->lead);
    return STATUS_OK;
}

static enum status require_step(struct shard *shard, int64_t step, struct error *err)
{
    if (!shard->barrier || shard->failure.status != STATUS_OK || shard->saving.holds_tables ||
        !values_stand_at(&shard->barrier->values, step))
        return error_set(err, STATUS_INTERRUPTED, "step %" PRId64 " is partly applied", step);
    return STATUS_OK;
}

static enum status copy(struct shard *shard, const struct message *order, struct error *err)
{
    if (require_step(shard, order->step, err) != STATUS_OK)
        return err->status;
    shard->order_id = order->id;
    return saving_begin(&shard->saving, shard->node, shard->barrier, shard->generation, order, err);
}

static enum status keep_best(struct shard *shard, int64_t step, struct error *err)
{
    if (require_step(shard, step, err) != STATUS_OK)
        return err->status;
    peers_spill(shard->node, NEVER);
    if (!values_keep_best(&shard->barrier->values))
        return error_set(err, STATUS_FAILED, "not enough memory to keep the best values");
    scan_drop(&shard->scan);
    if (shard->barrier->tables)
        tables_keep_best(shard->barrier->tables);
    return STATUS_OK;
}

static enum status set_rate(struct shard *shard, const struct message *order, struct error *err)
{
    if (!shard->barrier)
        return error_set(err, STATUS_FAILED, "given a rate at the wrong time");
    barrier_set_rate_factor(shard->barrier, order->factor);
    return STATUS_OK;
}

static enum status prune(struct shard *shard, const struct message *order, struct error *err)
{
    size_t count = (size_t)order->size / sizeof(struct checkpoint_id);
    if (count == 0 || !is_durable(shard->node))
        return error_set(err, STATUS_INVALID, "told to keep no checkpoint");
    struct checkpoint_id *ids = ALLOC(struct checkpoint_id, count);
    memcpy(ids, order->payload, count * sizeof *ids);
    submit(shard, (struct disk_job){.work = DISK_PRUNE, .ids = ids, .id_count = count});
    return STATUS_OK;
}

static enum status obey(struct shard *shard, const struct message *order, struct error *err)
{
    if (!is_durable(shard->node) && (order->order == ORDER_RESTORE || order->order == ORDER_COPY))
        return error_set(err, STATUS_REFUSED, "this shard has no state.dir");
    switch ((enum order)order->order) {
    case ORDER_RESTORE:
        drop_restored(shard);
        shard->order_id = order->id;
        submit(shard, (struct disk_job){.work = DISK_READ, .id = {order->generation, order->step}});
        break;
    case ORDER_BEGIN:
        report(shard, order->id, begin(shard, order, err), err);
        break;
    case ORDER_KEEP_BEST:
        report(shard, order->id, keep_best(shard, order->step, err), err);
        break;
    case ORDER_COPY:
        if ((err->status = copy(shard, order, err)) != STATUS_OK || !shard->saving.holds_tables)
            report(shard, order->id, err->status, err);
        break;
    case ORDER_RATE:
        report(shard, order->id, set_rate(shard, order, err), err);
        break;
    case ORDER_SCALE:
        if (!shard->barrier || !barrier_set_scale(shard->barrier, order->step, order->factor))
            return error_set(err, STATUS_INVALID, "told to scale a gradient that is not measured");
        break;
    case ORDER_PRUNE:
        return prune(shard, order, err);
    case ORDER_QUERY:
        pushes_list_lacking(shard->barrier, shard->lead, order->step);
        break;
    case ORDER_RECORD: /* These two are for the follower. */
    case ORDER_EXIT:
        break;
    }
    return STATUS_OK;
}

static struct intake intake_of(struct shard *shard)
{
    return (struct intake){shard->barrier, shard->lead, shard->verdicts};
}

enum status shard_place(struct shard *shard, struct peer *peer, const struct message *header,
                        void **into, struct error *err)
{
    return pushes_place(shard->barrier, peer, header, into, err);
}

/* A failed shard's tables may be half updated. A lack of memory is no fault of the peer's. */
static enum status hear_of_rows(struct shard *shard, struct peer *peer,
                                const struct message *message, struct error *err)
{
    const struct tables *tables = shard->barrier ? shard->barrier->tables : NULL;
    if (shard->failure.status != STATUS_OK)
        return STATUS_OK;
    enum status status =
        message->type == MSG_ROWS     ? pushes_take_rows(intake_of(shard), peer, message, err)
        : message->type == MSG_LOOKUP ? lookups_take(tables, peer, message, err)
                                      : scans_take(&shard->scan, tables, peer, message, err);
    if (status != STATUS_FAILED)
        return status;
    shard_fail(shard, err);
    return STATUS_OK;
}

enum status shard_deliver(struct shard *shard, struct peer *peer, const struct message *message,
                          struct error *err)
{
    if (message->type == MSG_PUSH)
        return pushes_take(intake_of(shard), peer, message, err);
    if (message->type == MSG_PULL)
        return pulls_begin(shard->barrier, peer, message, err);
    return message->type == MSG_ORDER ? obey(shard, message, err)
                                      : hear_of_rows(shard, peer, message, err);
}

void shard_feed(struct shard *shard, struct peer *peer)
{
    struct error err;
    pulls_feed(shard->barrier, peer);
    if (peer->lookups && shard->failure.status == STATUS_OK &&
        lookups_answer(shard->barrier->tables, shard->node, &err) != STATUS_OK)
        shard_fail(shard, &err);
}

static void read_on(struct shard *shard, const struct disk_job *done, bool wants_more)
{
    if (done->status != STATUS_OK)
        drop_restored(shard);
    if (done->status == STATUS_OK && wants_more)
        submit(shard, (struct disk_job){.work = DISK_READ_RECORDS,
                                        .id = done->id,
                                        .is_first = done->work == DISK_READ});
    else
        report(shard, shard->order_id, done->status, &done->error);
}

/* A lack of memory fails the job: an older checkpoint that happens to fit would lose work. */
static void take_records(struct shard *shard, struct disk_job *job)
{
    if (job->status == STATUS_OK)
        job->status = restoration_check(&shard->restoration, job, &job->error);
    if (job->status == STATUS_OK &&
        restoration_take(&shard->restoration, job, &job->error) != STATUS_OK) {
        drop_restored(shard);
        shard_fail(shard, &job->error);
        return;
    }
    pushes_send_census(shard->restoration.tables, shard->lead);
    read_on(shard, job, job->run.count > 0);
}

static void take_restored(struct shard *shard, struct disk_job *job)
{
    json_t *record = job->status == STATUS_OK ? json_loads(job->snapshot->record, 0, NULL) : NULL;
    if (job->status == STATUS_OK && (!record || !snapshot_find(job->snapshot, "values")))
        job->status = error_set(&job->error, STATUS_FAILED,
                                "the checkpoint of step %" PRId64 " is incomplete", job->id.step);
    if (job->status == STATUS_OK)
        job->status =
            restoration_begin(&shard->restoration, shard->node, record, job->id, &job->error);
    json_decref(record);
    shard->restored = job->snapshot;
    job->snapshot = NULL;
    read_on(shard, job, shard->restoration.tables != NULL);
}

static void tell_held(struct shard *shard, struct checkpoint_id id)
{
    peer_send(shard->lead,
              &(struct message){.type = MSG_HOLDS, .generation = id.generation, .step = id.step});
}

void shard_disk_done(struct shard *shard, struct disk_job *job)
{
    if (job->link != shard->link)
        return;
    if (job->work == DISK_READ) {
        take_restored(shard, job);
    } else if (job->work == DISK_READ_RECORDS) {
        take_records(shard, job);
    } else if (job->work == DISK_PRUNE) {
        if (job->needs_base && shard->barrier->tables)
            shard->barrier->tables->can_extend = false;
        if (job->status != STATUS_OK)
            say(shard->node, LEVEL_WARNING, "cannot delete old checkpoints: %s", job->error.text);
    } else if (job->status != STATUS_OK) {
        job->error.status = STATUS_FAILED;
        if (job->work != DISK_LIST)
            error_prefix(&job->error,
                         "cannot save step %" PRId64 " (earlier checkpoints are intact)",
                         job->id.step);
        shard_fail(shard, &job->error);
    } else if (job->work == DISK_WRITE_RECORDS) {
        saving_note_written(&shard->saving, job);
        pushes_send_census(shard->barrier->tables, shard->lead);
    } else if (job->work == DISK_WRITE) {
        saving_note_written(&shard->saving, job);
        tell_held(shard, job->id);
    } else {
        for (size_t i = 0; i < MIN_OF(job->id_count, CHECKPOINTS_LISTED_MAX); i++)
            tell_held(shard, job->ids[i]);
        peer_send(shard->lead, &(struct message){.type = MSG_READY});
    }
}

static bool can_update(const struct shard *shard)
{
    return !shard->saving.holds_tables && barrier_has_work(shard->barrier);
}

static enum status update(struct shard *shard, struct error *err)
{
    scan_drop(&shard->scan);
    enum status status = pushes_apply(intake_of(shard), shard->node, err);
    FOR_EACH_PEER(peer, shard->node)
        pulls_feed(shard->barrier, peer);
    if (can_update(shard))
        node_yield(shard->node);
    return status;
}

/* The report, and so the next step, waits only for the tables. */
static enum status save(struct shard *shard, struct error *err)
{
    bool held_tables = shard->saving.holds_tables;
    enum status status = saving_advance(&shard->saving, shard->node, shard->barrier, err);
    if (held_tables && !shard->saving.holds_tables) {
        report(shard, shard->order_id, STATUS_OK, NULL);
        node_yield(shard->node); /* Gradients may have been waiting. */
    }
    return status;
}

bool shard_advance(struct shard *shard)
{
    struct error err;
    struct barrier *barrier = shard->barrier;
    if (!barrier || shard->failure.status != STATUS_OK || node_has_yielded(shard->node))
        return false;
    bool updates = can_update(shard);
    int64_t version = barrier->values.version;
    enum status status = updates ? update(shard, &err) : STATUS_OK;
    /* In async mode the next update may always be waiting. */
    if (status == STATUS_OK && (!updates || barrier->values.version != version))
        status = save(shard, &err);
    if (!updates && shard->lead->twin)
        pulls_feed(barrier, shard->lead);
    if (status == STATUS_OK && barrier->tables)
        status = lookups_answer(barrier->tables, shard->node, &err);
    if (status == STATUS_OK && barrier->tables)
        status = scans_advance(&shard->scan, barrier->tables, shard->lead, &err);
    if (status != STATUS_OK)
        shard_fail(shard, &err);
    return updates || status != STATUS_OK;
}
