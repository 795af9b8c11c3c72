/* The slots that the lead has handed out, and the values that they need. There are two replicas, so
 * that the next step's values can arrive while this step's are still in use. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "common/client/core_state.h"
#include "common/job/bf16.h"

#define NO_STEP (-2)

void work_drop(struct client *client)
{
    client->task_count = 0;
    client->current_is_void = true;
    client->replicas[0].complete = client->replicas[1].complete = false;
    client->pull = (struct pull_in_flight){0};
    lookup_gone(client, 0);
    client->newest_step = client->guessed_step = NO_STEP;
}

/* The application indexes its data with these rows, so they are checked, not trusted. */
static bool is_valid(const struct client *client, const struct message *assign)
{
    if (assign->kind == WORK_INIT)
        return client->first_values && assign->step == STEP_INIT && assign->slot == 0;
    enum data_set set = data_set_of((enum work_kind)assign->kind);
    const struct row_counts *rows = &client->plan.rows[set];
    int64_t size = rows->parts ? rows->parts[client->facts.task] : rows->total;
    if (rows->parts && assign->slot != client->facts.task)
        return false;
    return assign->step >= 0 && assign->slot >= 0 &&
           assign->slot < plan_slots(&client->plan, set) && assign->first >= 0 &&
           assign->rows > 0 && assign->rows <= size - assign->first;
}

static enum status upload_first_values(struct client *client, const struct work *work,
                                       struct error *err)
{
    float *buffer = push_begin(client, work, 1, 0);
    if (!buffer)
        return error_no_memory(err);
    memcpy(buffer, client->first_values->base, (size_t)client->declaration->total * sizeof(float));
    push_end(client, 0);
    return STATUS_OK;
}

enum status work_send_frozen(struct client *client, const struct message *fetch, struct error *err)
{
    if (!client->first_values || fetch->count <= 0 || fetch->offset < 0 ||
        fetch->offset > declaration_size(client->declaration) - fetch->count)
        return error_set(err, STATUS_FAILED, "it asked for values that this worker does not have");
    client_send(client, 0,
                &(struct message){.type = MSG_VALUES,
                                  .id = fetch->id,
                                  .offset = fetch->offset,
                                  .size = fetch->count * (int64_t)sizeof(float),
                                  .payload = (float *)client->first_values->base + fetch->offset});
    return STATUS_OK;
}

static enum status enqueue(struct client *client, const struct task *task, struct error *err)
{
    if (client->task_count == client->task_capacity) {
        size_t capacity = client->task_capacity * 2 + 4;
        struct task *tasks = realloc(client->tasks, capacity * sizeof *tasks);
        if (!tasks)
            return error_no_memory(err);
        client->tasks = tasks;
        client->task_capacity = capacity;
    }
    size_t at = client->task_count++;
    for (; at > 0 && client->tasks[at - 1].work.step > task->work.step; at--)
        client->tasks[at] = client->tasks[at - 1];
    client->tasks[at] = *task;
    return STATUS_OK;
}

enum status work_assign(struct client *client, const struct message *assign, struct error *err)
{
    struct task task = {
        .work = {.kind = (enum work_kind)assign->kind,
                 .step = assign->step,
                 .epoch = assign->epoch,
                 .first = assign->first,
                 .rows = assign->rows,
                 .slot = (int)assign->slot},
        .view = (enum view)assign->view,
        .base = assign->base,
        .run = (int)MIN_OF(MAX_OF(assign->slots, 1), CONFIG_SLOTS_MAX),
    };
    if (!client->facts.ready || !is_valid(client, assign))
        return error_set(err, STATUS_FAILED, "it handed out a slot that this worker cannot have");
    if (task.work.kind == WORK_INIT)
        return upload_first_values(client, &task.work, err);

    client->host.unshared->destroy(client->first_values);
    client->first_values = NULL;
    client->facts.progress.step = assign->step;
    client->facts.progress.epoch = assign->epoch;
    client->facts.progress.loss = assign->loss;
    return enqueue(client, &task, err);
}

static void dequeue(struct client *client, size_t at)
{
    memmove(client->tasks + at, client->tasks + at + 1,
            (--client->task_count - at) * sizeof *client->tasks);
}

/* Every shard has closed these steps, so their slots are of no use to anybody. */
static void skip_before(struct client *client, int64_t step)
{
    push_abandon_before(client, step);
    while (client->task_count > 0 && client->tasks[0].work.step < step) {
        const struct work *work = &client->tasks[0].work;
        client_send(
            client, 0,
            &(struct message){
                .type = MSG_SKIP, .kind = work->kind, .step = work->step, .slot = work->slot});
        dequeue(client, 0);
    }
}

void work_gone(struct client *client, int64_t id)
{
    if (id != 0)
        lookup_gone(client, id);
    if (id == 0 || id != client->pull.id)
        return;
    client->newest_step = MAX_OF(client->newest_step, client->pull.step + 1);
    client->pull.id = 0;
}

static int64_t width_of(const struct client *client)
{
    return client->config->cluster.bf16 && client->pull.view == VIEW_TRAINING ? sizeof(uint16_t)
                                                                              : sizeof(float);
}

/* The number of elements that the message brings to the active pull; -1 if it does not fit. */
static int64_t elements_in(const struct client *client, int shard, const struct message *values)
{
    const struct shard_link *link = &client->links[shard];
    int64_t count = values->size / width_of(client);
    bool fits = values->size % width_of(client) == 0 && count <= link->owes_elements &&
                (count > 0 || link->range.count == 0) &&
                (values->borrowed || count <= link->range.chunk) &&
                values->offset >= link->range.first &&
                values->offset <= link->range.first + link->range.count - count;
    return fits ? count : -1;
}

static float *own_memory(struct client *client, struct replica *replica)
{
    if (!replica->memory)
        replica->memory =
            client->host.unshared->create((size_t)client->declaration->total * sizeof(float));
    return replica->memory ? replica->memory->base : NULL;
}

void *work_place_values(struct client *client, int shard, const struct message *header)
{
    if (header->id == 0 || header->id != client->pull.id || elements_in(client, shard, header) < 0)
        return NULL;
    if (width_of(client) != sizeof(float))
        return client->links[shard].halves;
    float *memory = own_memory(client, client->pull.into);
    return memory ? memory + header->offset : NULL;
}

/* A lone shard's shared memory can be computed from where it lies. The shard overwrites it only
 * when whatever comes of it is stale, except in async mode. */
static bool take_values(struct client *client, const struct message *values, int64_t count)
{
    struct replica *replica = client->pull.into;
    bool is_float = width_of(client) == sizeof(float);
    if (values->borrowed && is_float && count == client->declaration->total &&
        !client->config->sync.async) {
        replica->values = values->payload;
        return true;
    }
    if (count == 0 && client->declaration->total > 0) /* Others' values may lie where they are. */
        return true;
    float *memory = own_memory(client, replica);
    if (!(replica->values = memory))
        return false;
    if (!is_float)
        bf16_decode(memory + values->offset, values->payload, (size_t)count);
    else if (count > 0 && values->payload != memory + values->offset)
        memcpy(memory + values->offset, values->payload, (size_t)values->size);
    return true;
}

enum status work_receive_values(struct client *client, int shard, const struct message *values,
                                struct error *err)
{
    struct pull_in_flight *pull = &client->pull;
    if (values->id == 0 || values->id != pull->id)
        return STATUS_OK;
    int64_t count = elements_in(client, shard, values);
    if (count < 0)
        return error_set(err, STATUS_FAILED, "it sent values outside its part of the model");
    if (!take_values(client, values, count))
        return error_no_memory(err);
    pull->into->step = MIN_OF(pull->into->step, values->step);
    if ((client->links[shard].owes_elements -= count) > 0)
        return STATUS_OK;
    client->links[shard].owes_elements = -1;
    if (--pull->owed > 0)
        return STATUS_OK;
    pull->into->complete = true;
    pull->id = 0;
    client->newest_step = MAX_OF(client->newest_step, pull->into->step);
    return STATUS_OK;
}

static struct replica *idle_replica(struct client *client)
{
    return &client->replicas[client->in_use == &client->replicas[0]];
}

static void pull(struct client *client, int64_t step, enum view view)
{
    if (client->pull.id && client->pull.step == step && client->pull.view == view)
        return;
    struct replica *into = idle_replica(client);
    *into = (struct replica){.memory = into->memory, .step = INT64_MAX, .view = view};
    client->pull = (struct pull_in_flight){
        .id = ++client->last_pull_id, .step = step, .view = view, .into = into};
    for (int shard = 0; shard < client->shards; shard++) {
        const struct range *range = &client->links[shard].range;
        if ((client->links[shard].owes_elements = range->chunks ? range->count : -1) < 0)
            continue;
        client->pull.owed++;
        client_send(
            client, shard,
            &(struct message){.type = MSG_PULL, .id = client->pull.id, .step = step, .view = view});
    }
}

static struct replica *replica_for(struct client *client, const struct task *task)
{
    for (struct replica *replica = client->replicas; replica < client->replicas + 2; replica++)
        if (replica->complete && replica->view == task->view && replica->step >= task->base &&
            replica->step <= task->work.step)
            return replica;
    return NULL;
}

/* Whether the latest slot on these links was for training. There is none before the first. */
static bool is_training(const struct client *client)
{
    return !client->current_is_void && client->current.work.kind == WORK_TRAIN;
}

/* Asking for the next step's values along with this step's push is what makes a step cost one round
 * trip, and lets chunks come back while others still go out. */
static void pull_ahead(struct client *client)
{
    int64_t next = client->current.work.step + 1;
    if (!is_training(client) || client->config->sync.async || client->pull.id ||
        next >= client->plan.steps || next <= client->guessed_step || next <= client->newest_step)
        return;
    client->guessed_step = next;
    pull(client, next, VIEW_TRAINING);
}

void work_advance(struct client *client)
{
    skip_before(client, client->newest_step);
    const struct replica *replica =
        client->task_count ? replica_for(client, &client->tasks[0]) : client->in_use;
    if (!replica)
        pull(client, client->tasks[0].base, client->tasks[0].view);
    else if (replica == client->in_use)
        pull_ahead(client);
}

bool client_take(struct client *client, struct work *work)
{
    skip_before(client, client->newest_step);
    struct replica *replica = client->task_count && !client->facts.computing
                                  ? replica_for(client, &client->tasks[0])
                                  : NULL;
    if (!replica)
        return false;
    struct task task = client->tasks[0];
    dequeue(client, 0);
    task.work.values = replica->values;
    if (task.work.kind == WORK_TRAIN) {
        if (!(task.work.gradient = push_begin(client, &task.work, task.run, replica->step))) {
            client_lack_memory(client);
            return false;
        }
        if (!is_training(client) || client->current.work.step != task.work.step)
            client->first_slot = task.work.slot;
        replica->complete = !client->config->sync.async; /* Each async step wants newer values. */
    }
    client->in_use = replica;
    client->current = task;
    client->current_is_void = false;
    client->facts.computing = true;
    work_advance(client);
    *work = task.work;
    return true;
}

static void send_score(struct client *client, double loss, double metric,
                       const struct findings *findings)
{
    const struct work *work = &client->current.work;
    struct message score = {.type = MSG_SCORE,
                            .kind = work->kind,
                            .step = work->step,
                            .slot = work->slot,
                            .loss = loss,
                            .metric = metric};
    bool ranks = findings && client->lead_takes_rankings;
    size_t count = (size_t)client->declaration->means.count,
           ranking_size = ranks ? findings->ranking_size : 0;
    score.only_class = ranks ? findings->only_class : 0;
    score.size = (int64_t)(count * sizeof(double) + ranking_size);
    double *payload = malloc((size_t)score.size + 1);
    if (!(score.payload = payload)) {
        client_lack_memory(client);
        return;
    }
    for (size_t i = 0; i < count; i++)
        payload[i] = findings && findings->means ? findings->means[i] : NAN;
    if (ranking_size > 0)
        memcpy(payload + count, findings->ranking, ranking_size);
    client_send(client, 0, &score);
    free(payload);
}

void client_finish(struct client *client, double loss, double metric,
                   const struct findings *findings)
{
    client->facts.computing = false;
    if (client->current.work.kind == WORK_TRAIN)
        push_end(client, loss);
    else if (!client->current_is_void)
        send_score(client, loss, metric, findings);
}

bool client_preview(struct client *client, int64_t step, int slot, struct work *work)
{
    const struct plan *plan = &client->plan;
    if (!client->declaration || client->config->sync.async || step < 0 || step >= plan->steps ||
        slot < 0 || slot >= plan_slots(plan, SET_TRAIN) ||
        (plan_is_pinned(plan, SET_TRAIN) && slot != client->facts.task))
        return false;
    plan_slices(plan, SET_TRAIN, step, client->slices);
    struct slice slice = client->slices[slot];
    *work = (struct work){.kind = WORK_TRAIN,
                          .step = step,
                          .epoch = step / plan->epoch_steps,
                          .first = slice.first,
                          .rows = slice.rows,
                          .slot = slot};
    return slice.rows > 0;
}

bool client_forecast(struct client *client, struct work *work)
{
    if (client->task_count > 0) {
        *work = client->tasks[0].work;
        return work->kind == WORK_TRAIN;
    }
    return is_training(client) &&
           client_preview(client, client->current.work.step + 1, client->first_slot, work);
}

void client_load_ahead(struct client *client)
{
    client->loads_ahead = true;
}

int64_t client_fewest_rows(struct client *client)
{
    if (!client->declaration)
        return 0;
    const struct plan *plan = &client->plan;
    int64_t last = MIN_OF(plan->steps, plan->epoch_steps) - 1, fewest = plan->batch_size;
    /* Unless the data is split, only an epoch's last step is cut unlike its first. */
    int64_t stride = plan_is_pinned(plan, SET_TRAIN) ? 1 : MAX_OF(last, 1);
    for (int64_t step = 0; step <= last; step += stride) {
        plan_slices(plan, SET_TRAIN, step, client->slices);
        for (int slot = 0; slot < plan_slots(plan, SET_TRAIN); slot++)
            if (client->slices[slot].rows > 0)
                fewest = MIN_OF(fewest, client->slices[slot].rows);
    }
    return fewest;
}
