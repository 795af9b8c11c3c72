/* A deterministic simulator. It hosts the product's own server and client cores, and its codec, on
 * a virtual clock, network and disk, and draws every delay and fault from one seed.
 *
 *   scenario.c  draws the job                          alone.c    its fault-free result
 *   network.c   connections                            disk.c     checkpoints and journal
 *   shard.c     hosts a server core
 *   worker.c    hosts a client core and computes       agent.c    control requests
 *   faults.c    harms processes and restarts them      checks.c   the guarantees
 *   world.c     the event loop                         main.c     runs many seeds */
#ifndef PSD_SIM_H
#define PSD_SIM_H

#include "common/client/core.h"
#include "common/job/schedule.h"
#include "daemon/core/lead/job.h"
#include "daemon/core/server.h"
#include "daemon/core/shard/shard.h"

#define SIM_SHARDS_MAX 3
#define SIM_WORKERS_MAX 4
#define SIM_VALUES_MAX 160
#define SIM_VARIABLES_MAX 5 /* Beside a frozen one. */
#define SIM_GROUPS_MAX 2
#define SIM_STEPS_MAX 24
#define SIM_EVALUATED_ROWS_MAX 9
#define SIM_PROCESSES_MAX 22
#define SIM_USERS 2

/* Where the result depends on timing, every such element has gradient -1 under plain SGD at rate 1,
 * and so counts the updates that it has seen. */
#define COUNTER_STRIDE 16

struct scenario {
    struct config config;
    struct shared_config counter;
    double counter_start;
    struct optimizer_group groups[SIM_GROUPS_MAX];
    size_t group_of[SIM_VARIABLES_MAX]; /* SIM_GROUPS_MAX for none. */
    int64_t total, frozen;              /* Only versions[0] has the frozen values. */
    struct declaration *declaration;
    struct plan plan;
    bool ranks; /* Workers send rankings. */
    bool exact; /* Same job, same bits. */
    float versions[SIM_STEPS_MAX + 1][SIM_VALUES_MAX];
    double norms[SIM_STEPS_MAX];
    /* Early stopping's choice among the epochs up to each step, or 0 while it has none. */
    int64_t best_step[SIM_STEPS_MAX + 1];
    int64_t last_step;
};

/* A control request, resent until it is answered. */
struct agent {
    struct endpoint *endpoint;
    bool active, sent;
    int64_t instance, retry_us;
    struct message request;
};

enum process_kind { PROCESS_SHARD, PROCESS_WORKER, PROCESS_USER };

struct process {
    bool alive;
    enum process_kind kind;
    int task;
    int64_t frozen_until_us, cut_until_us;
    int64_t wake_us, dial_us,
        act_us; /* The core's timer, the dial's end, the application's turn. */
    int dial_shard;
    bool terminated;

    struct server *server;
    struct server_parts parts;
    struct disk_job *jobs[LANE_COUNT];
    int64_t job_us[LANE_COUNT];

    struct client *client;
    struct endpoint *links[SIM_SHARDS_MAX];
    enum { APP_LOADING, APP_EXCHANGING, APP_WAITING, APP_COMPUTING, APP_LEAVING } app;
    struct work work;
    int64_t uncomputed; /* Elements. */
    int64_t leave_by_us;

    struct agent agent;
    int requests_left;
    bool wants_stop, saw_outcome;
};

struct frame;

/* One end of a connection. */
struct endpoint {
    struct endpoint *next, *other;
    struct process *owner; /* NULL once closed. */
    struct peer *peer;     /* At a shard; NULL until it has accepted. */
    int shard;             /* At a client: whom it leads to. */
    bool shared, is_control;
    struct frame *unsent, *inbox;
    size_t unsent_bytes;
    int64_t send_us, receive_us;
    bool at_eof; /* After the inbox. */
    void *into;  /* Where the payload in progress goes. */
    struct region **mapped;
    size_t mapped_count, mapped_capacity;
    struct process *mapper; /* Keeps the mappings while it computes. */
};

struct stored {
    struct stored *next;
    struct snapshot *snapshot;
    bool damaged;
};

struct disk {
    struct stored *checkpoints;
    json_t *journal;
    int64_t frozen_count; /* 0 until they are written. */
    float frozen_data[SIM_VALUES_MAX];
};

/* How often the hard cases really happened. */
struct coverage {
    int64_t events, orphans, overdue, rollbacks, shards_apart, partial_chunks, fenced, fallbacks,
        resends, ending_faults, ending_crashes, saved_again, stops, stops_in_validation,
        stops_rolled_back, best_exports, rewrites, auc_stops, last_histories, doomed, clipped,
        unclipped, rate_cuts, lost_in_measuring, frozen_reads, frozen_sources_lost,
        terminated_in_last_validation;
};

struct world {
    uint64_t seed, random;
    bool verbose;
    int64_t now_us;
    struct scenario scenario;
    struct process processes[SIM_PROCESSES_MAX];
    struct endpoint *endpoints;
    struct disk disks[SIM_SHARDS_MAX];
    struct decoder *decoder;

    int64_t latency_us;
    size_t byte_weight; /* Makes a few bytes fill the send window. */
    int faults_left, fault_odds;
    int64_t shard_start_us[SIM_SHARDS_MAX], worker_start_us[SIM_WORKERS_MAX];
    bool worker_seen[SIM_WORKERS_MAX], has_twin[SIM_WORKERS_MAX];
    bool aims_at_ending; /* Faults wait for the last step. */
    bool lead_has_left, has_damage, has_deserter;

    /* A fault that no job survives, from this step on. Everybody must then end with status 1. */
    enum { DOOM_NONE, DOOM_DIVERGENCE, DOOM_FULL_DISK } doom;
    int64_t doom_step;

    bool has_output, has_finished;
    float output[SIM_VALUES_MAX];
    int64_t committed_step, history_step;
    int64_t adds_begun;
    bool sums_seen[64];
    struct coverage coverage;
};

extern struct world world;

/* world.c */
uint64_t draw(uint64_t below);
bool one_in(uint64_t odds);
int64_t draw_delay_us(int64_t usual_us); /* Now and then far longer. */
_Noreturn void violation(const char *format, ...) PRINTF_LIKE(1);
void trace(const struct process *process, const char *format, ...) PRINTF_LIKE(2);
struct process *process_new(enum process_kind kind, int task);
struct process *process_find(enum process_kind kind, int task);
/* NULL while no lead runs. */
const struct job *lead_job(void);
void process_settle(struct process *process);
/* With `silently`, its peers are not told, as when a host loses power. */
void process_end(struct process *process, bool silently);
struct coverage world_run(uint64_t seed, bool verbose);

/* scenario.c */
void scenario_draw(struct scenario *scenario);
struct declaration *scenario_declare(const struct scenario *scenario);
void scenario_gradient(const struct work *work, int64_t from, int64_t to);
double scenario_loss(const struct work *work);
/* The model has two classes, and odd rows are of the second. */
float scenario_log_odds(const float *values, int64_t row);

/* alone.c */
void alone_train(struct scenario *scenario);
/* Of the values that `step` steps leave, on all the rows at once. */
struct measures alone_measure(const struct scenario *scenario, enum data_set set, int64_t step);

/* network.c */
extern const struct region_allocator sim_shareable, sim_unshared;
struct endpoint *net_connect(struct process *from, int shard,
                             bool shared); /* NULL if nobody listens. */
size_t net_send(struct endpoint *endpoint, const struct message *message);
void net_spill(struct endpoint *endpoint);
void net_close(struct endpoint *endpoint, bool flush, bool silently);
void net_reset(struct endpoint *endpoint);
int64_t net_due_us(const struct endpoint *endpoint);
void net_step(struct endpoint *endpoint);
void net_sweep(void);

/* shard.c, worker.c and agent.c */
void shard_start(int task);
void shard_step(struct process *process);
void shard_settle(struct process *process);
void worker_start(int task);
void worker_step(struct process *process);
void worker_settle(struct process *process);
void user_start(int task, bool wants_stop);
void user_step(struct process *process);
void user_answered(struct process *process, const struct message *reply);
void agent_ask(struct process *process, struct message request);
void agent_step(struct process *process);
void agent_deliver(struct process *process, const struct message *message);
void agent_lost(struct process *process);

/* disk.c */
void disk_perform(int shard, struct disk_job *job);
void disk_clear(struct disk *disk);
bool disk_has_outcome(int shard);
/* The newest step that every shard could restore, or -1; and how many such checkpoints there are.
 */
int64_t disk_newest_common(int *count);
/* Whether a recovery would take this checkpoint before any other of its step. */
bool disk_is_read_first(struct checkpoint_id id);
void disk_damage_newest(int shard);
/* What `psctl export --offline` would write. Returns its step. */
int64_t disk_export(float *values);
/* The last step whose validation is in that checkpoint. */
int64_t disk_validated_step(void);

/* faults.c */
void faults_inject(void);
void faults_note_exit(struct process *process, enum status status, bool finished);
void faults_restart_later(enum process_kind kind, int task);

/* checks.c */
void check_values(const char *what, const float *values, int64_t first, int64_t count,
                  int64_t step);
/* Of a whole model. */
void check_frozen(const char *what, const float *values);
/* Whether these are what a job that ends at `step` may give, validated there or not. */
void check_best(const char *what, const float *values, int64_t first, int64_t count, int64_t step);
bool output_has_digest(const char *digest);
void check_history(const struct history *history, bool is_final);
void check_result(const char *text);
void check_event(void);
void check_end(void);

#endif
