/* The workers, as the lead sees them: from holding an index to being ready for slots, and what
 * their loss means for the job. */
#include <inttypes.h>
#include <string.h>

#include "daemon/core/parts.h"

/* A worker that hangs up because a follower died may be seen to go before the follower is. */
#define ABORT_GRACE_US (200 * MILLISECOND)

static void set_stage(struct server *server, struct member *member, enum member_stage stage)
{
    struct lead *lead = server->lead;
    lead->ready_count += (stage == MEMBER_READY) - (member->stage == MEMBER_READY);
    member->stage = stage;
    lead->members_dirty = lead->scheduler.dirty = true;
    /* Only a first arrival counts, or a worker that keeps crashing would put off every deadline. */
    if (stage > member->furthest) {
        member->furthest = stage;
        note_progress(server);
    }
}

void member_join(struct server *server, struct peer *peer)
{
    struct member *member = &server->lead->members[peer->task];
    member->peer = peer;
    member->wants_offers = false;
    member->expected_by_us = NEVER;
    set_stage(server, member, MEMBER_JOINED);
}

static void member_lost(struct server *server, int task, const char *why)
{
    struct lead *lead = server->lead;
    struct member *member = &lead->members[task];
    member->expected_by_us = NEVER;
    if (server->done[task] || is_over(server) || server->exiting || member->lost)
        return;
    if (!lead->started || member->furthest < MEMBER_READY) {
        say(server, LEVEL_INFO, "worker %d %s before it began to train", task, why);
        return;
    }
    member->lost = true;
    enum worker_loss policy = server->config->sync.on_worker_loss;
    struct error err;
    error_record(&err, STATUS_FAILED, "worker %d %s at step %" PRId64, task, why,
                 steps_closed(server));
    if (policy == WORKER_LOSS_ABORT && !is_terminating(server)) {
        error_prefix(&err, "aborted, as sync.on_worker_loss asks");
        if (lead->abort.status == STATUS_OK) {
            lead->abort = err;
            lead->abort_us =
                server->now_us + (server->config->cluster.shards > 1 ? ABORT_GRACE_US : 0);
        }
        return;
    }
    bool waits = policy != WORKER_LOSS_CONTINUE || lead->ready_count == 0 ||
                 (server->declaration && plan_is_pinned(&server->plan, SET_TRAIN));
    say(server, LEVEL_WARNING, "%s; %s", err.text,
        waits ? "waiting for it to come back" : "its slots go to the others");
}

void member_gone(struct server *server, int task, const char *why)
{
    struct member *member = &server->lead->members[task];
    member->peer = NULL;
    declaration_free(member->declaration);
    member->declaration = NULL;
    set_stage(server, member, MEMBER_ABSENT);
    scheduler_release(server, task);
    if (why)
        member_lost(server, task, why);
    else
        member->expected_by_us = server->now_us + server->config->timeouts.worker_us;
    handshake_seat_freed(server, ROLE_WORKER, task);
}

void members_tick(struct server *server)
{
    for (int task = 0; task < server->config->cluster.workers; task++)
        if (server->now_us >= server->lead->members[task].expected_by_us)
            member_lost(server, task, "did not dial again");
}

enum status on_leave(struct server *server, struct peer *peer, const struct message *message,
                     struct error *err)
{
    (void)message, (void)err;
    peer_close(server, peer, NULL);
    return STATUS_OK;
}

static void compare_build(struct server *server, int task, const char *build)
{
    struct lead *lead = server->lead;
    if (!lead->build) {
        lead->build = must(strdup(build));
    } else if (!lead->warned_of_build && strcmp(lead->build, build) != 0) {
        lead->warned_of_build = true;
        say(server, LEVEL_WARNING,
            "worker %d computes with \"%s\" and another with \"%s\", so the weights' last bits "
            "depend on who does which slot",
            task, build, lead->build);
    }
}

enum status on_declare(struct server *server, struct peer *peer, const struct message *message,
                       struct error *err)
{
    struct member *member = &server->lead->members[peer->task];
    if (member->stage == MEMBER_RELEASED)
        return STATUS_OK;
    if (member->stage != MEMBER_JOINED)
        return error_set(err, STATUS_INVALID, "the model was declared twice");
    json_t *json;
    enum status status = parse_payload(message, &json, err);
    if (status == STATUS_OK)
        status = declaration_new(json, &member->declaration, err);
    json_decref(json);
    if (status == STATUS_OK)
        status = plan_check(server->config, member->declaration->rows, err);
    if (status != STATUS_OK)
        return status;
    compare_build(server, peer->task, message->text);
    set_stage(server, member, MEMBER_DECLARED);
    return STATUS_OK;
}

enum status on_ready(struct server *server, struct peer *peer, const struct message *message,
                     struct error *err)
{
    (void)message;
    struct member *member = &server->lead->members[peer->task];
    if (member->stage == MEMBER_RELEASED)
        return STATUS_OK;
    if (member->stage != MEMBER_WELCOMED)
        return error_set(err, STATUS_INVALID, "ready before welcome");
    if (member->furthest < MEMBER_READY)
        member->eligible_us =
            server->now_us + (peer->trained ? 0 : peer->task * server->config->sync.start_delay_us);
    if (member->lost || member->furthest < MEMBER_READY)
        say(server, LEVEL_INFO, "worker %d %s over %s", peer->task,
            member->lost ? "is back" : "joined", peer->shared ? "shared memory" : "TCP");
    member->lost = member->slow = false;
    member->pace_us = 0;
    set_stage(server, member, MEMBER_READY);
    return STATUS_OK;
}

/* Before anything is stored, the first declaration is the job's. */
static enum status judge(struct server *server, struct member *member, struct error *err)
{
    struct declaration *declaration = member->declaration;
    member->declaration = NULL;
    if (!server->declaration) {
        model_declare(server, declaration);
        return STATUS_OK;
    }
    enum status status = declaration_match(server->declaration, declaration, err);
    declaration_free(declaration);
    if (status != STATUS_OK && (server->lead->resumed_from >= 0 || is_over(server)) &&
        is_durable(server))
        error_prefix(err, "worker %d does not match the stored job (`psctl reset` starts afresh)",
                     member->peer->task);
    else if (status != STATUS_OK)
        error_prefix(err, "worker %d does not match the other workers", member->peer->task);
    return status;
}

static void release(struct server *server, struct member *member)
{
    const struct outcome *outcome = &server->outcome;
    char *text =
        must(json_dumps(outcome->result, JSON_COMPACT | JSON_REAL_PRECISION(RESULT_DIGITS)));
    peer_send(
        server, member->peer,
        &(struct message){.type = MSG_OUTCOME,
                          .status = outcome->error.status,
                          .text = outcome->error.text,
                          .step = json_integer_value(json_object_get(outcome->result, "steps")),
                          .payload = text,
                          .size = (int64_t)strlen(text)});
    free(text);
    set_stage(server, member, MEMBER_RELEASED);
}

static enum status advance_member(struct server *server, struct member *member, struct error *err)
{
    const struct lead *lead = server->lead;
    bool knows_model = lead->phase >= PHASE_EMPTY || (is_over(server) && server->declaration);
    if (member->stage == MEMBER_DECLARED && knows_model && server->outcome.verdict < JOB_STOPPED) {
        /* It has dropped the first values, so it could not start the job again even if it should.
         */
        bool nothing_stored = lead->phase == PHASE_EMPTY ||
                              (server->barrier && server->barrier->values.version == STEP_INIT);
        if (member->peer->trained && nothing_stored && !is_over(server))
            return error_set(err, STATUS_FAILED, "psd has lost the job's progress: %s",
                             is_durable(server) ? "its state was removed"
                                                : "it was restarted without state.dir");
        enum status status = judge(server, member, err);
        if (status != STATUS_OK)
            return status;
        set_stage(server, member, MEMBER_AGREED);
    }
    if (!is_over(server) && member->stage == MEMBER_AGREED && lead->phase == PHASE_RUNNING) {
        send_welcome(server, member->peer);
        set_stage(server, member, MEMBER_WELCOMED);
    }
    /* A newcomer to a finished job declares first, so that changed data is refused, not ignored. */
    bool may_be_told = member->stage >= MEMBER_AGREED || member->wants_offers ||
                       server->outcome.verdict >= JOB_STOPPED;
    if (server->outcome.released && member->stage != MEMBER_RELEASED && may_be_told)
        release(server, member);
    else
        offers_feed(server, member);
    return STATUS_OK;
}

/* Agreement that nothing was built on lapses with the last worker that shared it. */
static void reconsider_declaration(struct server *server)
{
    if (server->lead->phase == PHASE_EMPTY && !is_over(server) &&
        members_at_least(server, MEMBER_AGREED) == 0)
        model_declare(server, NULL);
}

void members_advance(struct server *server)
{
    struct lead *lead = server->lead;
    if (lead->abort.status != STATUS_OK && !is_over(server)) {
        if (server->now_us >= lead->abort_us)
            job_fail(server, &lead->abort);
        wake_by(server, lead->abort_us);
    }
    if (!lead->members_dirty)
        return;
    lead->members_dirty = false;
    reconsider_declaration(server);
    for (int task = 0; task < server->config->cluster.workers; task++) {
        struct member *member = &lead->members[task];
        struct error err;
        if (member->peer && advance_member(server, member, &err) != STATUS_OK)
            peer_refuse(server, member->peer, &err);
    }
}

int members_at_least(const struct server *server, enum member_stage stage)
{
    int count = 0;
    for (int task = 0; task < server->config->cluster.workers; task++)
        count += server->lead->members[task].stage >= stage;
    return count;
}

int members_required(const struct server *server)
{
    int expected = 0;
    for (int task = 0; task < server->config->cluster.workers; task++)
        expected += !server->done[task] || server->lead->members[task].peer;
    return MAX_OF(1, MIN_OF(server->config->sync.min_workers, expected));
}

bool members_suffice(struct server *server)
{
    struct lead *lead = server->lead;
    bool tolerant = server->config->sync.on_worker_loss == WORKER_LOSS_CONTINUE;
    if (lead->ready_count == 0 || lead->abort.status != STATUS_OK)
        return false;
    if (lead->started && (tolerant || lead->ready_count == server->config->cluster.workers))
        return true;

    bool under_way = steps_closed(server) > 0;
    for (int task = 0; task < server->config->cluster.workers; task++) {
        const struct member *member = &lead->members[task];
        if (member->lost && !server->done[task])
            return false;
        under_way = under_way || (member->peer && member->peer->trained);
    }
    if (!(under_way && tolerant) && lead->ready_count < members_required(server))
        return false;
    lead->started = true;
    return true;
}
