/* No silent hang. Whatever holds the job up is named every few seconds, to the log and to everybody
 * who waits with it, and after timeouts.connect without progress the job ends with status 3. */
#include <inttypes.h>

#include "common/base/text.h"
#include "daemon/core/parts.h"

#define NAMES_SHOWN 12

void note_progress(struct server *server)
{
    server->progress_us = server->now_us;
}

static void add_name(json_t *list, const char *role, int task)
{
    json_array_append_new(list, json_sprintf("%s %d", role, task));
}

static bool shard_is_awaited(const struct server *server, int task)
{
    const struct lead *lead = server->lead;
    const struct shard_seat *seat = &lead->shards[task];
    if (is_over(server) || !server->config->train.enabled)
        return task > 0 && !seat->dismissed && (!seat->peer || seat->owes_record);
    return !seat->listed || (lead->command.active && seat->owes_report) ||
           (lead->checkpoints.owed && seat->owes_checkpoint) ||
           (lead->gathered.owed && seat->owes_elements);
}

static void mark_debtors(struct server *server, bool *debtors)
{
    const struct round *round = scheduler_oldest(server);
    for (int slot = 0; round && slot < round->slot_count; slot++) {
        const struct round_slot *state = &round->slots[slot];
        if (state->owner != NOBODY &&
            (state->lacking ||
             member_owes(&server->lead->members[state->owner], round->kind, round->step, slot)))
            debtors[state->owner] = true;
        else if (round->pinned && round->slices[slot].rows > 0 && state->owner == NOBODY)
            debtors[slot] = true;
    }
}

static bool worker_is_awaited(struct server *server, int task, bool suffice, bool is_debtor)
{
    const struct lead *lead = server->lead;
    const struct member *member = &lead->members[task];
    if (is_over(server) || !server->config->train.enabled)
        return !server->done[task] && !server->config->never_shut_down;
    if (server->done[task] && !member->peer)
        return false;
    if (lead->phase != PHASE_RUNNING && lead->offer_count > 0 &&
        lead->offer_count < server->config->cluster.workers)
        return !member->offer;
    if (lead->phase != PHASE_RUNNING)
        return member->stage < MEMBER_DECLARED;
    const struct round *round = scheduler_oldest(server);
    if (!suffice)
        return member->stage != MEMBER_READY;
    return round && (is_debtor || (round->owned == 0 && !round->pinned));
}

json_t *waits_list(struct server *server)
{
    json_t *list = must(json_array());
    if (!server->lead) {
        if (!server->upstream_accepted)
            add_name(list, "psd", 0);
        return list;
    }
    bool suffice = server->lead->phase == PHASE_RUNNING && members_suffice(server);
    for (int task = 0; task < server->config->cluster.shards; task++)
        if (shard_is_awaited(server, task))
            add_name(list, "psd", task);
    bool *debtors = ALLOC(bool, server->config->cluster.workers);
    mark_debtors(server, debtors);
    for (int task = 0; task < server->config->cluster.workers; task++)
        if (worker_is_awaited(server, task, suffice, debtors[task]))
            add_name(list, "worker", task);
    free(debtors);
    return list;
}

static void describe(struct server *server, const json_t *names, char *text, size_t capacity)
{
    size_t count = json_array_size(names);
    for (size_t i = 0; i < MIN_OF(count, NAMES_SHOWN); i++)
        text_append(text, capacity, "%s%s", i ? ", " : "",
                    json_string_value(json_array_get(names, i)));
    if (count > NAMES_SHOWN)
        text_append(text, capacity, " and %zu more", count - NAMES_SHOWN);
    if (count == 0)
        text_append(text, capacity, "the disk");
    else if (!server->lead && server->dial_error.status != STATUS_OK)
        text_append(text, capacity, " (%s)", server->dial_error.text);
    else if (server->lead && (is_over(server) || !server->config->train.enabled) &&
             !server->config->never_shut_down)
        text_append(text, capacity, " to be done");
    else if (server->barrier)
        text_append(text, capacity, " at step %" PRId64, steps_closed(server));
    else
        text_append(text, capacity, " to join");
}

static bool is_waiting_too(const struct server *server, const struct peer *peer)
{
    return (peer->standing == PEER_WORKER && !server->outcome.released) ||
           (peer->standing == PEER_CONTROL && peer->request.stage == REQUEST_WAITING);
}

/* Under `shutdown: never`, nobody is kept waiting unless a client is. */
static bool is_idle(const struct server *server)
{
    if (!server->lead)
        return server->upstream_accepted; /* The lead keeps the deadlines. */
    if (!server->config->never_shut_down || (is_over(server) && !server->outcome.released))
        return false;
    for (const struct peer *peer = server->peers; peer && server->config->train.enabled;
         peer = peer->next)
        if (is_waiting_too(server, peer))
            return false;
    return true;
}

/* A start_delay is a wait that was asked for. */
static bool is_delayed(struct server *server)
{
    if (!server->lead || server->lead->phase != PHASE_RUNNING || !members_suffice(server))
        return false;
    const struct round *round = scheduler_oldest(server);
    return round && round->owned < round->needed &&
           server->lead->scheduler.next_eligible_us != NEVER;
}

static void give_up(struct server *server, const char *whom)
{
    struct error err;
    error_record(&err, STATUS_TIMEOUT, "gave up after %g s (timeouts.connect) of waiting for %s",
                 in_seconds(server->config->timeouts.connect_us), whom);
    if (!server->config->never_shut_down) {
        job_abandon(server, &err);
        return;
    }
    for (struct peer *peer = server->peers; peer; peer = peer->next)
        if (is_waiting_too(server, peer))
            peer_refuse(server, peer, &err);
    note_progress(server);
}

void waits_tick(struct server *server)
{
    if (is_idle(server))
        note_progress(server);
    int64_t waited_us = server->now_us - server->progress_us;
    bool expired =
        waited_us >= server->config->timeouts.connect_us &&
        (!is_over(server) || (server->config->never_shut_down && server->outcome.released));
    if (expired && is_delayed(server)) {
        note_progress(server);
        return;
    }
    if (!expired && (waited_us < FIRST_NOTE_US || server->now_us < server->next_note_us))
        return;

    char whom[ERROR_TEXT_MAX - 128] = "", note[ERROR_TEXT_MAX] = "";
    json_t *names = waits_list(server);
    describe(server, names, whom, sizeof whom);
    json_decref(names);
    if (expired) {
        give_up(server, whom);
        return;
    }
    server->next_note_us = server->now_us + NOTE_INTERVAL_US;
    text_append(note, sizeof note, "waiting for %s (%.0f s)", whom, in_seconds(waited_us));
    say(server, LEVEL_INFO, "%s", note);
    for (struct peer *peer = server->peers; peer; peer = peer->next)
        if (is_waiting_too(server, peer))
            peer_send(server, peer, &(struct message){.type = MSG_NOTE, .text = note});
}
