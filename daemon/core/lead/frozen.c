#include "daemon/core/lead/frozen.h"

#include <assert.h>
#include <string.h>

#define PIECES_IN_FLIGHT 8

void frozen_init(struct frozen *frozen, const struct members *members)
{
    *frozen = (struct frozen){.node = members->node, .members = members, .source = NOBODY};
}

void frozen_fini(struct frozen *frozen)
{
    frozen->node->host.unshared->destroy(frozen->region);
}

static void use_disk(struct frozen *frozen, enum disk_work work)
{
    frozen->stage = work == DISK_READ_FROZEN ? FROZEN_READING : FROZEN_STORING;
    node_submit(frozen->node, (struct disk_job){.work = work, .frozen = frozen->values});
}

enum status frozen_begin(struct frozen *frozen, bool resumes, struct error *err)
{
    struct frozen_values wanted = frozen_values_of(frozen->members->model->declaration, NULL);
    size_t size = (size_t)wanted.count * sizeof(float);
    assert(frozen->stage == FROZEN_SAFE || frozen->stage == FROZEN_FETCHING);
    if (resumes && frozen->stage == FROZEN_SAFE && frozen->values.count == wanted.count &&
        strcmp(frozen->values.model, wanted.model) == 0)
        return STATUS_OK;
    frozen_fini(frozen);
    frozen_init(frozen, frozen->members);
    if (size == 0)
        return STATUS_OK;
    frozen->stage = FROZEN_FETCHING;
    if (!(frozen->region = frozen->node->host.unshared->create(size)))
        return error_set(err, STATUS_FAILED,
                         "not enough memory on the lead for the frozen variables (%zu MiB)",
                         size >> 20);
    frozen->values = wanted;
    frozen->values.data = frozen->region->base;
    if (resumes)
        use_disk(frozen, DISK_READ_FROZEN);
    return STATUS_OK;
}

static enum status choose_source(struct frozen *frozen, struct error *err)
{
    const struct members *members = frozen->members;
    for (int task = 0; task < members->count; task++) {
        if (members->all[task].stage < MEMBER_WELCOMED || members->all[task].peer->trained)
            continue;
        frozen->source = task;
        frozen->id = node_new_id(frozen->node);
        frozen->asked = frozen->received;
        return STATUS_OK;
    }
    if (members_at_least(members, MEMBER_WELCOMED) < members->regular)
        return STATUS_OK;
    return error_set(err, STATUS_FAILED,
                     "the frozen variables cannot be read from state.dir, and only a worker that "
                     "has just started can send them; start the job again, and it will resume");
}

enum status frozen_advance(struct frozen *frozen, struct error *err)
{
    int64_t count = frozen->values.count;
    if (frozen->stage != FROZEN_FETCHING)
        return STATUS_OK;
    if (frozen->failure.status != STATUS_OK)
        return (*err = frozen->failure).status;
    if (frozen->received == count) {
        frozen->stage = FROZEN_SAFE;
        if (is_durable(frozen->node))
            use_disk(frozen, DISK_WRITE_FROZEN);
        return STATUS_OK;
    }
    if (frozen->source == NOBODY && choose_source(frozen, err) != STATUS_OK)
        return err->status;
    int64_t piece = layout_range(count, 0, 1).chunk;
    while (frozen->source != NOBODY &&
           frozen->asked < MIN_OF(count, frozen->received + PIECES_IN_FLIGHT * piece)) {
        struct message fetch = {.type = MSG_FETCH,
                                .id = frozen->id,
                                .offset =
                                    frozen->members->model->declaration->total + frozen->asked,
                                .count = MIN_OF(piece, count - frozen->asked)};
        peer_send(frozen->members->all[frozen->source].peer, &fetch);
        frozen->asked += fetch.count;
    }
    return STATUS_OK;
}

enum status frozen_hear(struct frozen *frozen, int task, const struct message *values,
                        struct error *err)
{
    int64_t count = values->size / (int64_t)sizeof(float);
    if (task != frozen->source || values->id != frozen->id || count == 0 ||
        values->size % (int64_t)sizeof(float) != 0 || count > frozen->asked - frozen->received ||
        values->offset != frozen->members->model->declaration->total + frozen->received)
        return error_set(err, STATUS_INVALID, "values that were not asked for");
    memcpy(frozen->values.data + frozen->received, values->payload, (size_t)values->size);
    frozen->received += count;
    node_note_progress(frozen->node);
    return STATUS_OK;
}

void frozen_forget(struct frozen *frozen, int task)
{
    if (frozen->source == task)
        frozen->source = NOBODY;
}

void frozen_disk_done(struct frozen *frozen, const struct disk_job *done)
{
    frozen->stage = done->status == STATUS_OK ? FROZEN_SAFE : FROZEN_FETCHING;
    node_note_progress(frozen->node);
    if (done->status != STATUS_OK && done->work == DISK_WRITE_FROZEN)
        error_record(&frozen->failure, STATUS_FAILED, "cannot save the frozen variables: %s",
                     done->error.text);
    else if (done->status != STATUS_OK)
        say(frozen->node, LEVEL_WARNING,
            "cannot use the stored frozen variables, so a worker must send them again: %s",
            done->error.text);
}

bool frozen_awaits(const struct frozen *frozen, int task)
{
    return frozen->stage == FROZEN_FETCHING &&
           (frozen->source == NOBODY ? frozen->members->all[task].stage < MEMBER_WELCOMED
                                     : task == frozen->source);
}
