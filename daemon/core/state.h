/* The core's state, shared by its parts. server.h is the only header that a host needs.
 *
 * Events only record facts here. server_advance then lets each part act on whatever holds now, so
 * no part depends on the order in which the facts arrived. */
#ifndef PSD_CORE_STATE_H
#define PSD_CORE_STATE_H

#include "common/base/util.h"
#include "common/job/digest.h"
#include "common/wire/pacing.h"
#include "daemon/core/progress.h"
#include "daemon/core/server.h"
#include "daemon/core/shared.h"

#define NOBODY (-1)
#define RESULT_DIGITS 9
#define CHECKPOINTS_LISTED_MAX 1024 /* By one shard; recovery looks no further back. */

/* ---- Connections (peers.c) ---- */

/* Bits, so that the dispatch table can say who may send what. */
enum standing {
    PEER_NEW = 1,        /* Has not said hello. */
    PEER_CONTENDING = 2, /* Wants an index that another connection holds. */
    PEER_WORKER = 4,
    PEER_FOLLOWER = 8,
    PEER_CONTROL = 16,
    PEER_LEAD = 32,
    PEER_CLOSED = 64, /* Freed by the next server_advance. */
};

struct pull {
    bool active;
    int64_t id, step;
    enum view view;
    int64_t sent; /* Chunks. */
};

enum request_stage { REQUEST_NONE, REQUEST_WAITING, REQUEST_ANSWERED, REQUEST_STREAMING };

/* A control request that has not been answered in full. */
struct request {
    enum request_stage stage;
    enum request_op op;
    enum view view;
    int64_t id;
    int64_t step;  /* OP_SAVE and OP_MODEL: the oldest step that will do. */
    int64_t after; /* The answer waits until the journal has committed this many changes. */
    struct message reply;
    void *payload;
    char *text;
    int64_t streamed, total, fed_us; /* OP_MODEL: elements, and when the last were sent. */
};

struct peer {
    struct peer *next;
    void *connection;
    enum standing standing;
    enum role role;
    int task;
    int64_t instance;
    bool shared, trained, welcomed;
    bool congested;    /* Had a window's worth unsent, and has not drained since. */
    int64_t lent_step; /* The oldest version that unsent payloads point at, or NEVER. */
    int64_t since_us, heard_us, sent_us;
    int64_t challenge; /* Contending: the ping that the holder must answer. Else its last pong. */
    void *staging;     /* Receives the chunk in flight. */
    int64_t unanswered_pushes;
    struct pull pull;
    struct request request;
};

/* ---- Workers, as the lead sees them (members.c) ---- */

enum member_stage {
    MEMBER_ABSENT,
    MEMBER_JOINED,   /* Holds its index. */
    MEMBER_DECLARED, /* Its declaration waits to be judged. */
    MEMBER_AGREED,
    MEMBER_WELCOMED, /* Is dialling the other shards. */
    MEMBER_READY,
    MEMBER_RELEASED, /* Has been told the outcome. */
};

struct assignment {
    enum work_kind kind;
    int64_t step;
    int slot;
};

static inline bool assignment_is(const struct assignment *it, enum work_kind kind, int64_t step,
                                 int slot)
{
    return it->kind == kind && it->step == step && it->slot == slot;
}

struct member {
    struct peer *peer;
    enum member_stage stage, furthest;
    struct declaration *declaration; /* While MEMBER_DECLARED. */
    bool lost;
    int64_t expected_by_us; /* It left to redial, and is lost if not back by then; or NEVER. */
    int64_t eligible_us;    /* The end of its start_delay. */

    void *offer; /* NULL until it has made one. */
    size_t offer_size;
    bool wants_offers;
    int offers_sent;

    struct assignment *owed; /* Unanswered, oldest first. */
    size_t owed_count, owed_capacity;
    int64_t busy_since_us, pace_us, probe_us;
    bool slow;

    int64_t slots_done, verdicts[VERDICT_COUNT], waited_us;
};

/* ---- Handing out slots (scheduler.c) ---- */

struct round_slot {
    int owner;     /* Or NOBODY. */
    bool orphaned; /* Its owner has gone. */
    bool lacking;  /* Still missing when the round was last overdue. */
    int64_t reviewed_us;
    bool scored;
    double loss, metric;
};

/* The slots of one step, or of one evaluation. */
struct round {
    bool open;
    enum work_kind kind;
    enum view view;
    int64_t step;
    bool pinned;
    int slot_count, filled, needed, owned, scored;
    struct slice *slices;
    struct round_slot *slots;
    int64_t dealt_us, patience_us, overdue_us;
};

struct candidate {
    int task, load;
    int64_t cost; /* In usual slot times. */
};

struct scheduler {
    struct round *steps; /* A ring of the steps from `closed` up to `next_step`. */
    int depth;
    struct round evaluation;
    int64_t next_step;
    int64_t closed; /* The lowest version among the shards. */
    bool dirty;     /* Something has changed that could let a slot be dealt. */
    int64_t typical_step_us, typical_pace_us, last_answer_us, next_eligible_us;
    struct candidate *candidates;
    int64_t *paces;
};

/* ---- The lead's view of the shards, itself included (recovery.c, course.c) ---- */

struct shard_seat {
    struct peer *peer;
    bool listed; /* `held` is complete. */
    struct checkpoint_id *held;
    size_t held_count, held_capacity;
    int64_t version;
    bool owes_report, owes_checkpoint, owes_record, dismissed;
    int64_t owes_elements; /* Of the model that is being gathered. */
};

enum phase {
    PHASE_GATHERING, /* Waiting for every shard's list of checkpoints. */
    PHASE_RESTORING,
    PHASE_EMPTY, /* Nothing is stored; waiting for workers to declare the model. */
    PHASE_BEGINNING,
    PHASE_RUNNING,
};

/* The one order to all shards that is in flight. */
struct command {
    bool active;
    enum order order;
    int64_t id;
    int owed;
    struct error failure; /* The first; STATUS_OK if none. */
};

struct checkpoints {
    struct checkpoint_id kept[CONFIG_KEEP_MAX + 1]; /* Committed, newest first. */
    size_t kept_count;
    struct checkpoint_id writing;
    int owed; /* Shards that have yet to store it. */
    int64_t committed_us;
    int64_t unsaveable_step; /* Found partly applied with nobody to finish it; or NEVER. */
};

/* The whole model, collected on the lead (gather.c). */
struct gathered {
    struct region *region;
    int64_t id, step;
    enum view view;
    int owed; /* Shards. */
    bool complete, in_output;
};

struct score {
    bool known;
    double loss, metric;
};

enum verdict_of_job { JOB_OPEN, JOB_FINISHED, JOB_EARLY_STOPPED, JOB_STOPPED, JOB_FAILED };

struct lead {
    enum phase phase;
    struct shard_seat *shards;
    struct member *members;
    int ready_count;
    bool members_dirty, started;
    int offer_count;
    size_t offer_bytes;
    char *build;
    bool warned_of_build;

    struct checkpoint_id *candidates; /* What recovery has yet to try, newest first. */
    size_t candidate_count;
    struct command command;
    struct scheduler scheduler;
    struct checkpoints checkpoints;
    struct gathered gathered;
    struct progress progress;
    struct shared shared;
    int waiting_requests;

    struct error abort; /* A worker was lost under `abort`, which takes effect at `abort_us`. */
    int64_t abort_us;
    bool stop_wanted;
    enum verdict_of_job ending; /* What the job is on its way to. */
    struct score validation, test;
    bool output_written;
    char weights_digest[DIGEST_TEXT_SIZE];

    int64_t resumed_from; /* Or -1. */
    int64_t first_step, first_step_us, last_step_us, epoch_logged_us;
    struct {
        int64_t since_us, from_step;
        double steps_per_second;
    } recent;
    int64_t takeovers, recoveries, max_staleness;
};

/* ---- The ending (ending.c) ---- */

struct outcome {
    enum verdict_of_job verdict;
    struct error error; /* STATUS_OK unless the job failed. */
    json_t *result;
    int64_t since_us;
    int64_t after; /* It is known once the journal has committed this many changes. */
    int64_t order;
    bool announced; /* To the other shards. */
    bool released;  /* To the workers. */
    bool hurried;   /* Nobody who is absent will be waited for. */
};

/* Changes on their way to the journal (ledger.c). */
struct ledger {
    struct change *pending;
    size_t pending_count, pending_capacity;
    int64_t recorded, committed; /* Counts of changes. */
    int64_t submitted_us;
    bool committing, broken;
};

struct server {
    const struct config *config;
    struct server_options options;
    struct server_host host;
    json_t *settings;
    int64_t instance;
    struct lead *lead; /* NULL on the other shards, the followers. */

    /* Time, less any stretch in which this process did not run. */
    int64_t now_us, real_now_us, tick_us, next_tick_us, wake_us;
    int64_t progress_us; /* When the job last moved. */
    int64_t next_note_us;

    struct peer *peers;
    bool has_closed_peers;
    int refusals; /* In this tick. */
    int64_t last_id;

    /* A follower's link to the lead. */
    struct peer *upstream;
    bool upstream_accepted, dialling;
    int dial_failures;
    struct error dial_error;

    /* The model. `era` counts rollbacks; a generation is the cluster's name for one. */
    int64_t era, generation;
    struct declaration *declaration;
    struct plan plan;
    struct barrier *barrier;
    struct snapshot *restored;
    json_t *restored_record;
    int64_t restore_order;

    struct ledger ledger;
    json_t *recalled_outcome;
    struct outcome outcome;
    int64_t record_order; /* A follower reports this order once the outcome is stored. */
    bool save_answered;
    bool *done, *done_stored;
    int done_count;
    int64_t terminate_by_us; /* Or NEVER. */
    bool exiting, ended;
    enum status exit_status;

    int64_t verdicts[VERDICT_COUNT], bytes_received, bytes_sent;
};

static inline bool is_durable(const struct server *server)
{
    return server->config->state.dir != NULL;
}

static inline bool is_over(const struct server *server)
{
    return server->outcome.verdict != JOB_OPEN;
}

static inline bool is_terminating(const struct server *server)
{
    return server->terminate_by_us != NEVER;
}

/* Steps that this shard has closed. */
static inline int64_t steps_closed(const struct server *server)
{
    return server->barrier ? MAX_OF(server->barrier->values.version, 0) : 0;
}

/* Likewise, but a job that finished in an earlier run knows its steps without any model. */
static inline int64_t steps_known(const struct server *server)
{
    return server->outcome.result
               ? json_integer_value(json_object_get(server->outcome.result, "steps"))
               : steps_closed(server);
}

static inline void wake_by(struct server *server, int64_t when_us)
{
    server->wake_us = MIN_OF(server->wake_us, when_us);
}

static inline double in_seconds(int64_t duration_us)
{
    return (double)duration_us / SECOND;
}

#endif
