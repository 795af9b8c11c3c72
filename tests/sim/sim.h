/* A deterministic simulator. It hosts the product's own server and client cores, and its codec, on
 * a virtual clock, network and disk, and draws every delay and fault from one seed.
 *
 *   scenario.c  draws the job                          alone.c    its fault-free result
 *   network.c   connections                            disk.c     checkpoints and journal
 *   shard.c     hosts a server core                    rows.c     its tables, and their checks
 *                                                      records.c  their checkpoints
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
#define SIM_WORKERS_MAX 6 /* With the extra ones. */
#define SIM_EXTRAS_MAX 2
#define SIM_SLOTS_MAX 13
#define SIM_VALUES_MAX 160
#define SIM_VARIABLES_MAX 5 /* Beside a frozen one. */
#define SIM_GROUPS_MAX 2
#define SIM_STEPS_MAX 24
#define SIM_EVALUATED_ROWS_MAX 9
#define SIM_PROCESSES_MAX 22
#define SIM_USERS 2
#define SIM_TABLES_MAX 2
#define SIM_KEYS 14 /* That a table can have. */
#define SIM_SLOT_KEYS_MAX 6
#define SIM_WIDTH_MAX 17

/* Where the result depends on timing, every such element has gradient -1 under plain SGD at rate 1,
 * and so counts the updates that it has seen. */
#define COUNTER_STRIDE 16

/* A model's rows, by table and by the place of their keys among all that can be. */
struct rows {
    bool present[SIM_TABLES_MAX][SIM_KEYS];
    float values[SIM_TABLES_MAX][SIM_KEYS][SIM_WIDTH_MAX];
};

/* What a slot looks up in one table, and then has read or will push. */
struct slot_rows {
    size_t count;
    int64_t keys[SIM_SLOT_KEYS_MAX];
    float values[SIM_SLOT_KEYS_MAX][SIM_WIDTH_MAX];
};

/* What the fault-free run carries from step to step for the tables. */
struct row_memory {
    struct {
        int64_t uses, used; /* Steps toward a row, and the version that the last use left. */
        float data[3 * SIM_WIDTH_MAX], gradient[SIM_WIDTH_MAX];
        bool is_pushed;
    } keys[SIM_TABLES_MAX][SIM_KEYS];
};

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
    /* By version. Where there is no row, the values are what training reads. */
    struct rows rows[SIM_STEPS_MAX + 1];
    int64_t first_keys[SIM_TABLES_MAX][SIM_KEYS];
    float first_values[SIM_TABLES_MAX][SIM_KEYS * SIM_WIDTH_MAX];
    struct first_rows first_rows[SIM_TABLES_MAX];
    /* Early stopping's choice among the epochs up to each step, or 0 while it has none. */
    int64_t best_step[SIM_STEPS_MAX + 1];
    int64_t last_step;
};

/* Tables that come as an output's or an export's do. */
struct arriving_rows {
    struct table_summary promised[SIM_TABLES_MAX];
    struct rows rows;
    int64_t next; /* The least table * SIM_KEYS + place that may follow. */
};

/* A control request, resent until it is answered. */
struct agent {
    struct endpoint *endpoint;
    bool active, sent;
    int64_t instance, retry_us;
    struct message request;
    int64_t keys[SIM_KEYS]; /* Of OP_ROWS. */
    /* Of an export. */
    int64_t step;
    bool awaits_values, awaits_summaries;
    struct arriving_rows rows;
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
    bool is_in_turn;
    struct server_parts parts;
    struct disk_job *jobs[LANE_COUNT];
    int64_t job_us[LANE_COUNT];

    struct client *client;
    struct endpoint *links[SIM_SHARDS_MAX];
    enum { APP_LOADING, APP_EXCHANGING, APP_WAITING, APP_COMPUTING, APP_LEAVING } app;
    size_t tables_read;
    bool awaits_rows, read_zeros;
    struct slot_rows rows[SIM_TABLES_MAX];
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

struct stored_part {
    struct stored_part *next;
    struct record_part *part;
};

struct disk {
    struct stored_part *parts; /* Newest first. */
    size_t next_record;        /* Of the reading: map * SIM_KEYS + place. */
    struct stored *checkpoints;
    json_t *journal;
    int64_t frozen_count; /* 0 until they are written. */
    float frozen_data[SIM_VALUES_MAX];
};

/* How often the hard cases really happened. */
struct coverage {
    int64_t events, orphans, overdue, rollbacks, shards_apart, partial_chunks, fenced, fallbacks,
        resends, ending_faults, ending_crashes, saved_again, copies_overtaken, stops,
        stops_in_validation, stops_rolled_back, best_exports, rewrites, auc_stops, last_histories,
        doomed, clipped, unclipped, rate_cuts, lost_in_measuring, frozen_reads, frozen_sources_lost,
        terminated_in_last_validation, undo_reads, forecast_reads, useless_reads, best_reads,
        delta_restores, split_deltas, admissions, expiries, row_exports, outputs_begun_again,
        jobs_of_rows_alone, sums, overlaps, sums_abandoned, extra_slots, extras_lost,
        extras_too_late;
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
    bool extras_roam; /* The lead chooses their indexes; a process's `task` is then only a name. */
    bool aims_at_ending; /* Faults wait for the last step. */
    bool lead_has_left, has_damage, has_deserter;

    /* A fault that no job survives, from this step on. Everybody must then end with status 1. */
    enum { DOOM_NONE, DOOM_DIVERGENCE, DOOM_FULL_DISK } doom;
    int64_t doom_step;

    bool has_output, has_finished;
    float output[SIM_VALUES_MAX];
    struct rows output_rows;
    struct arriving_rows writing;
    bool is_writing;
    int64_t committed_step, history_step, furthest_version;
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
bool process_is_extra(const struct process *process);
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
float scenario_noise(int64_t a, int64_t b);
/* The model has two classes, and odd rows are of the second. */
float scenario_log_odds(const float *values, int64_t row);

/* alone.c */
float alone_sum_of_halves(const float *terms, size_t count);
void alone_train(struct scenario *scenario);
/* Of the values that `step` steps leave, on all the rows at once. */
struct measures alone_measure(const struct scenario *scenario, enum data_set set, int64_t step);

/* rows.c */
json_t *rows_draw_tables(struct scenario *scenario);
void rows_begin(struct scenario *scenario, struct row_memory *memory);
int64_t rows_key(size_t place);
size_t rows_place(int64_t key);
void rows_choose_keys(const struct work *work, size_t table, struct slot_rows *slot);
/* Turns the rows that were read into their gradients. */
void rows_gradient(const struct work *work, size_t table, struct slot_rows *slot);
/* A step is each slot in turn, and then the update. The second gives the gradient's squares. */
void rows_add_slot(struct row_memory *memory, const struct work *work, float weight);
double rows_squares(const struct row_memory *memory);
void rows_update(struct scenario *scenario, struct row_memory *memory, int64_t step,
                 double rate_factor, double scale);
void rows_check_read(const struct work *work, size_t table, int64_t version,
                     const struct slot_rows *slot);
void rows_arrive(struct arriving_rows *arriving, size_t table, const int64_t *keys,
                 const float *values, size_t count);
bool rows_have_arrived(const struct arriving_rows *arriving);
void rows_summarise(const struct rows *rows, struct table_summary summaries[SIM_TABLES_MAX]);
/* For the keys of one shard, or with NOBODY of all. */
bool rows_are_of(const struct rows *rows, int64_t version, int shard);

/* records.c */
void records_write(struct disk *disk, struct disk_job *job);
void records_read(struct disk *disk, struct disk_job *job);
/* Adds a checkpoint's rows to `rows`: the newest, or with `as_result` those that it would export.
 */
void records_give_rows(const struct disk *disk, const struct snapshot *snapshot, bool as_result,
                       struct rows *rows);
void records_clear(struct disk *disk);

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
void worker_deliver(struct process *process, int shard, const struct message *message);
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
int64_t disk_export(float *values, struct rows *rows);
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
void check_best_rows(const char *what, const struct rows *rows, int64_t step, int shard);
/* The version that a job which ends at `step` gives, validated there or not. */
int64_t kept_step(int64_t step, bool validated);
bool output_has_digest(const char *digest);
void check_history(const struct history *history, bool is_final);
void check_result(const char *text);
void check_event(void);
void check_end(void);

#endif
