#include "daemon/core/lead/waits.h"

#include <inttypes.h>

#include "common/base/text.h"

#define NAMES_SHOWN 12

static bool awaits_dones(const struct job *job)
{
    return job->state == JOB_RELEASED || (!job->node->config->train.enabled && !job_is_over(job));
}

static bool shard_is_awaited(const struct job *job, int task)
{
    const struct seat *seat = &job->shards.seats[task];
    if (awaits_dones(job))
        return task > 0 && !seat->dismissed && !seat->peer;
    return job->state < JOB_WRITING ? seat->debts || (seat->peer && peer_is_silent(seat->peer))
                                    : job->state == JOB_ANNOUNCING && seat->debts & OWES_REPORT;
}

/* A shard that answers heartbeats, and yet owes one of these, is itself waiting for its disk. */
static bool disk_is_awaited(const struct job *job, int task)
{
    const struct seat *seat = &job->shards.seats[task];
    bool reports_from_disk =
        job->shards.order == ORDER_RESTORE || job->shards.order == ORDER_RECORD;
    return seat->peer && !peer_is_silent(seat->peer) &&
           seat->debts & (OWES_LIST | OWES_CHECKPOINT | (reports_from_disk ? OWES_REPORT : 0));
}

static void mark_debtors(const struct job *job, bool *debtors)
{
    const struct round *round = slots_oldest(&job->slots);
    for (int slot = 0; round && slot < round->slot_count; slot++) {
        const struct round_slot *it = &round->slots[slot];
        if (it->owner != NOBODY &&
            (it->lacking || dealer_awaits(&job->dealer, it->owner, round, slot)))
            debtors[it->owner] = true;
        else if (round->pinned && round->slices[slot].rows > 0 && it->owner == NOBODY)
            debtors[slot] = true;
    }
}

static bool worker_is_awaited(const struct admission *admission, int task, bool suffice,
                              bool is_debtor)
{
    const struct job *job = admission->job;
    const struct offers *offers = &admission->offers;
    const struct member *member = &job->members.all[task];
    const struct round *round = slots_oldest(&job->slots);
    if (awaits_dones(job))
        return !job->node->done[task] && !job->node->config->never_shut_down;
    if (job->state > JOB_RECOVERING && job->state < JOB_WRITING && job->frozen.stage != FROZEN_SAFE)
        return frozen_awaits(&job->frozen, task);
    if ((job->node->done[task] && !member->peer) || job->state == JOB_SAVING ||
        job->state >= JOB_GATHERING)
        return false;
    if (job->state == JOB_RECOVERING)
        return offers->count > 0 && offers->count < offers->workers
                   ? !offers->all[task].bytes
                   : member->stage < MEMBER_DECLARED;
    if (!suffice)
        return member->stage != MEMBER_READY;
    return round && (is_debtor || (round->owned == 0 && !round->pinned));
}

/* Only for what it has been asked. */
static bool extra_is_awaited(const struct job *job, int task, bool is_debtor)
{
    return job->state < JOB_WRITING &&
           (is_debtor || (job->frozen.stage == FROZEN_FETCHING && job->frozen.source == task));
}

static void add_workers(const struct admission *admission, json_t *names)
{
    const struct job *job = admission->job;
    bool suffice = members_suffice(&job->members), *debtors = ALLOC(bool, job->members.count);
    mark_debtors(job, debtors);
    for (int task = 0; task < job->members.count; task++)
        if (task < job->members.regular ? worker_is_awaited(admission, task, suffice, debtors[task])
                                        : extra_is_awaited(job, task, debtors[task]))
            json_array_append_new(names, json_sprintf("worker %d", task));
    free(debtors);
}

json_t *waits_list(const struct admission *admission)
{
    json_t *names = must(json_array());
    for (int task = 0; task < admission->job->shards.count; task++)
        if (shard_is_awaited(admission->job, task))
            json_array_append_new(names, json_sprintf("psd %d", task));
    add_workers(admission, names);
    return names;
}

bool waits_describe(const struct admission *admission, bool only_disks, char *text, size_t capacity)
{
    const struct job *job = admission->job;
    json_t *names = must(json_array());
    size_t disks = 0;
    for (int task = 0; task < job->shards.count; task++) {
        bool is_disk = disk_is_awaited(job, task);
        if (!shard_is_awaited(job, task) || (only_disks && !is_disk))
            continue;
        disks += is_disk;
        json_array_append_new(
            names, json_sprintf(is_disk ? "the disk of psd %d (state.dir)" : "psd %d", task));
    }
    if (!only_disks)
        add_workers(admission, names);
    size_t count = json_array_size(names);
    for (size_t i = 0; i < MIN_OF(count, NAMES_SHOWN); i++)
        text_append(text, capacity, "%s%s", i ? ", " : "",
                    json_string_value(json_array_get(names, i)));
    json_decref(names);
    if (count > NAMES_SHOWN)
        text_append(text, capacity, " and %zu more", count - NAMES_SHOWN);
    bool is_own_disk = count == 0 && (job->state >= JOB_WRITING || job->output.unwritten > 0);
    if (is_own_disk)
        text_append(text, capacity, "the disk of psd 0 (%s)",
                    job->state <= JOB_WRITING     ? "train.output or train.history"
                    : job->state == JOB_REPORTING ? "--result"
                                                  : "state.dir");
    else if (count == 0 && !only_disks)
        text_append(text, capacity,
                    job->gather.readers ? "a client that is reading the model" : "the shards");
    else if (awaits_dones(job) && !job->node->config->never_shut_down)
        text_append(text, capacity, " to be done");
    else if (job->recovery.phase == RECOVERY_DONE && count > 0)
        text_append(text, capacity, " at step %" PRId64, job_step(job));
    else if (count > disks)
        text_append(text, capacity, " to join");
    return is_own_disk || (count > 0 && count == disks);
}
