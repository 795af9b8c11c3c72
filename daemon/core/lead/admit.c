#include "daemon/core/lead/admit.h"

#include <string.h>

#include "daemon/core/hello.h"

void admit_init(struct admission *admission, struct job *job)
{
    *admission =
        (struct admission){job, .declared = ALLOC(struct declaration *, job->members.places)};
    offers_init(&admission->offers, job->members.regular, job->members.places);
}

void admit_fini(struct admission *admission)
{
    for (int task = 0; task < admission->job->members.count; task++)
        declaration_free(admission->declared[task]);
    free(admission->declared);
    free(admission->build);
    offers_fini(&admission->offers);
}

static void accept(struct job *job, struct peer *peer, int64_t settled)
{
    static const enum standing standings[] = {
        [ROLE_WORKER] = PEER_WORKER, [ROLE_SHARD] = PEER_SHARD, [ROLE_CONTROL] = PEER_CONTROL};
    peer_set_standing(peer, standings[peer->role]);
    peer_send(peer, &(struct message){.type = MSG_ACCEPT,
                                      .version = WIRE_VERSION,
                                      .generation = job->recovery.generation,
                                      .since = settled,
                                      .durable = is_durable(job->node),
                                      .rankings = true,
                                      .extended = true,
                                      .tables = true,
                                      .task = MAX_OF(peer->task, 0)});
    if (peer->role == ROLE_WORKER)
        members_join(&job->members, peer);
    if (peer->role != ROLE_SHARD)
        return;
    shards_seat(&job->shards, peer);
    job_brief_follower(job, peer->task);
    for (int task = 0; task < job->members.count; task++)
        if (job->node->done[task])
            peer_send(peer, &(struct message){.type = MSG_DONE, .task = task});
}

/* A holder keeps its index if it answers a ping; silence loses it in the usual way. */
void admit_newcomer(struct admission *admission, struct peer *peer, int64_t settled)
{
    struct job *job = admission->job;
    if (peer->any_task)
        peer_set_task(peer, members_find_place(&job->members, peer));
    struct peer *holder = peer->role == ROLE_CONTROL  ? NULL
                          : peer->role == ROLE_WORKER ? job->members.all[peer->task].peer
                                                      : job->shards.seats[peer->task].peer;
    if (!holder) {
        accept(job, peer, settled);
        return;
    }
    if (holder->instance == peer->instance) /* Its old connection is dead to it. */
        peer_close(holder, peer->role == ROLE_SHARD ? "dialled again" : NULL);
    peer_set_standing(peer, PEER_CONTENDING);
    peer->challenge = node_new_id(job->node);
    peer_send(holder, &(struct message){.type = MSG_PING, .id = peer->challenge});
}

static bool contends_with(const struct peer *peer, const struct peer *holder)
{
    return peer->standing == PEER_CONTENDING && !peer->closed && peer->role == holder->role &&
           peer->task == holder->task;
}

/* Whether an extra worker's index is free, or its holder unheard since this newcomer came. */
static bool may_find_place(const struct members *members, const struct peer *peer)
{
    const struct peer *holder = members->all[members_find_place(members, peer)].peer;
    return !holder || holder->heard_us < peer->since_us;
}

/* A holder's `challenge` is the last ping that it has answered. */
void admit_hear_pong(struct admission *admission, struct peer *holder, int64_t id, int64_t settled)
{
    const struct members *members = &admission->job->members;
    if (!(holder->standing & (PEER_WORKER | PEER_SHARD)) || id <= holder->challenge)
        return;
    holder->challenge = id;
    FOR_EACH_PEER(peer, holder->node) {
        if (!contends_with(peer, holder) || peer->challenge > id)
            continue;
        if (peer->any_task && may_find_place(members, peer)) {
            admit_newcomer(admission, peer, settled);
            continue;
        }
        struct error err;
        if (peer->any_task)
            error_record(&err, STATUS_REFUSED,
                         "every place for an extra worker is taken: cluster.max_workers is %d",
                         members->places);
        else
            error_record(&err, STATUS_REFUSED, "task index %d is taken: another %s %d is running",
                         peer->task, peer->role == ROLE_WORKER ? "worker" : "psd", peer->task);
        peer_refuse(peer, &err);
    }
}

void admit_successor(struct admission *admission, const struct peer *gone, int64_t settled)
{
    if (gone->standing == PEER_WORKER) {
        offers_forget(&admission->offers, gone->task);
        declaration_free(admission->declared[gone->task]);
        admission->declared[gone->task] = NULL;
    }
    FOR_EACH_PEER(peer, gone->node)
        if (contends_with(peer, gone))
            admit_newcomer(admission, peer, settled);
}

static void compare_build(struct admission *admission, int task, const char *build)
{
    if (!admission->build) {
        admission->build = must(strdup(build));
    } else if (!admission->warned_of_build && strcmp(admission->build, build) != 0) {
        admission->warned_of_build = true;
        say(admission->job->node, LEVEL_WARNING,
            "worker %d computes with \"%s\" and another with \"%s\", so the weights' last bits "
            "depend on who does which slot",
            task, build, admission->build);
    }
}

enum status admit_hear_worker(struct admission *admission, struct peer *peer,
                              const struct message *message, struct error *err)
{
    struct job *job = admission->job;
    enum member_stage stage = job->members.all[peer->task].stage;
    members_note_news(&job->members);
    if (message->type == MSG_OFFER)
        return offers_take(&admission->offers, peer, message, err);
    if (stage == MEMBER_RELEASED)
        return STATUS_OK;
    if (message->type == MSG_READY) {
        if (stage != MEMBER_WELCOMED)
            return error_set(err, STATUS_INVALID, "ready before welcome");
        members_make_ready(&job->members, peer->task);
        dealer_set_present(&job->dealer, peer->task, true);
        return STATUS_OK;
    }
    if (stage != MEMBER_JOINED)
        return error_set(err, STATUS_INVALID, "the model was declared twice");
    if (parse_declared(job->node, message, &admission->declared[peer->task], err) != STATUS_OK)
        return err->status;
    compare_build(admission, peer->task, message->text);
    members_set_stage(&job->members, peer->task, MEMBER_DECLARED);
    return STATUS_OK;
}

static enum status judge(struct admission *admission, const struct peer *peer, struct error *err)
{
    struct job *job = admission->job;
    struct declaration **declared = &admission->declared[peer->task];
    /* It has dropped the first values, so it could not start the job again even if it should. */
    if (peer->trained && !job_has_values(job) && job->state < JOB_WRITING)
        return error_set(err, STATUS_FAILED, "psd has lost the job's progress: %s",
                         is_durable(job->node) ? "its state was removed"
                                               : "it was restarted without state.dir");
    if (hello_check_slots(peer, err) != STATUS_OK)
        return err->status;
    if (!job->model.declaration) {
        job_declare(job, *declared);
    } else if (declaration_match(job->model.declaration, *declared, err) == STATUS_OK) {
        declaration_free(*declared);
    } else {
        bool is_stored =
            is_durable(job->node) && (job->recovery.resumed_from >= 0 || job_is_over(job));
        error_prefix(err, "worker %d does not match %s", peer->task,
                     is_stored ? "the stored job (`psctl reset` starts afresh)"
                               : "the other workers");
        return err->status;
    }
    *declared = NULL;
    members_set_stage(&job->members, peer->task, MEMBER_AGREED);
    return STATUS_OK;
}

static void release(struct job *job, struct peer *peer)
{
    char *text = job_result_text(job);
    peer_send(peer, &(struct message){.type = MSG_OUTCOME,
                                      .status = job->outcome.error.status,
                                      .text = job->outcome.error.text,
                                      .step = job_step(job),
                                      .payload = text,
                                      .size = (int64_t)strlen(text)});
    free(text);
    members_set_stage(&job->members, peer->task, MEMBER_RELEASED);
}

static void advance_member(struct admission *admission, const struct member *member)
{
    struct job *job = admission->job;
    struct peer *peer = member->peer;
    struct error err;
    bool is_cut_short = job->outcome.ending >= ENDING_STOPPED;
    /* An extra worker has no say in what the job is, and need not agree with one that is over. */
    bool is_extra = peer->task >= job->members.regular;
    bool knows_model = is_extra
                           ? job->state > JOB_RECOVERING && job->state < JOB_WRITING
                           : job->state > JOB_RECOVERING || job->recovery.phase == RECOVERY_EMPTY;
    if (member->stage == MEMBER_DECLARED && knows_model && !is_cut_short &&
        judge(admission, peer, &err) != STATUS_OK)
        peer_refuse(peer, &err);
    if (member->stage == MEMBER_AGREED && job->state > JOB_RECOVERING && job->state < JOB_WRITING) {
        peer_welcome(peer, model_welcome(&job->model, job->node, job->recovery.generation));
        members_set_stage(&job->members, peer->task, MEMBER_WELCOMED);
    }
    /* A newcomer to a finished job declares first, so that changed data is refused, not ignored. */
    bool may_be_told = member->stage >= MEMBER_AGREED ||
                       admission->offers.all[peer->task].wants_all || is_cut_short || is_extra;
    if (job->state == JOB_RELEASED && member->stage != MEMBER_RELEASED && may_be_told)
        release(job, peer);
    else if (member->stage == MEMBER_JOINED)
        offers_feed(&admission->offers, peer);
}

void admit_advance(struct admission *admission)
{
    struct job *job = admission->job;
    /* Agreement that nothing was built on lapses with the last worker that shared it. */
    if (job->state == JOB_RECOVERING && job->recovery.phase == RECOVERY_EMPTY &&
        members_at_least(&job->members, MEMBER_AGREED) == 0)
        job_declare(job, NULL);
    for (int task = 0; task < job->members.count; task++)
        if (job->members.all[task].peer && !job->members.all[task].peer->closed)
            advance_member(admission, &job->members.all[task]);
}
