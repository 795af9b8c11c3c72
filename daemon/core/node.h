/* What every part of the core stands on: the settings, the host, the clock, the done-counter and
 * the intent to exit. */
#ifndef PSD_CORE_NODE_H
#define PSD_CORE_NODE_H

#include "common/base/log.h"
#include "common/base/region.h"
#include "common/wire/message.h"
#include "common/wire/pacing.h"
#include "daemon/core/alloc.h"
#include "daemon/core/disk.h"

#define NOBODY (-1)

/* Runs work(argument, 0..count-1), possibly on several threads; `elements` is their total size. */
struct parallel {
    void (*run)(void *context, void (*work)(void *, size_t), void *argument, size_t count,
                size_t elements);
    void *context;
};

/* Actions. None may call back into the core. */
struct server_host {
    void *context;
    /* Queues a message, and returns how many of the connection's bytes are unsent. */
    size_t (*send)(void *connection, const struct message *message);
    /* Copies the connection's unsent payloads, whose memory is about to change. */
    void (*spill)(void *connection);
    /* Sends what is queued and hangs up. The host reports nothing more about this peer, and writes
     * nothing more to a place that it was given for it. */
    void (*close)(void *connection);
    /* Asks for one attempt to reach the lead, after a pause that suits `failures` in a row. */
    void (*dial_lead)(void *context, int failures);
    void (*disk)(void *context, struct disk_job *job);
    void (*log)(void *context, enum log_level level, const char *line);
    /* Asked once, at the start: whether a finished job's files are as it left them. */
    bool (*output_is_intact)(void *context, const struct declaration *model, const char *digest);
    int64_t (*random_id)(void *context); /* Above zero. */
    const struct region_allocator *shareable, *unshared;
    struct parallel parallel;
};

struct server_options {
    int task;
    bool allow_changes;
};

struct node {
    const struct config *config;
    struct server_options options;
    struct server_host host;
    json_t *settings; /* As every process has them, and says them in hello. */
    int slots;        /* The job's: sync.slots, unless it keeps those that it was stored with. */
    struct peers *peers;
    struct journal_queue *journal;
    int64_t last_id;

    /* Time, less any stretch in which this process did not run. */
    int64_t now_us, real_now_us, tick_us, wake_us;
    int64_t progress_us, next_note_us; /* When the job last moved, and a wait is next reported. */

    bool *done; /* By worker. */
    int done_count;
    int64_t terminate_by_us; /* Or NEVER. */
    bool exiting;
    enum status exit_status;
};

void node_init(struct node *node, const struct config *config, const struct server_options *options,
               const struct server_host *host, struct peers *peers, struct journal_queue *journal);
void node_fini(struct node *node);
void node_set_time(struct node *node, int64_t now_us);
void node_set_slots(struct node *node, int slots);
/* The settings to store, which have the job's slots. The caller owns them. */
json_t *node_job_settings(const struct node *node);
/* As settings_match_state, having taken on the stored slots unless sync.slots is set. */
enum status node_resume_settings(struct node *node, const json_t *stored, struct error *err);

int64_t node_new_id(struct node *node);
void node_submit(struct node *node, struct disk_job job);
void say(const struct node *node, enum log_level level, const char *format, ...) PRINTF_LIKE(3);

/* Whether that time has come. If not, the core will be advanced when it does. */
bool node_time_has_come(struct node *node, int64_t when_us);
/* Long work is done in turns. This asks to be advanced again as soon as the host has reported what
 * has happened meanwhile, and no other turn is taken until then. */
void node_yield(struct node *node);
bool node_has_yielded(const struct node *node);
/* The microseconds until the earliest such time, which is then forgotten. */
int64_t node_take_idle_us(struct node *node);

/* No silent hang: a wait is reported every few seconds, and ends timeouts.connect after the last
 * progress. node_describe_wait gives the report, or with `expired` the error. */
void node_note_progress(struct node *node);
bool node_wait_has_expired(const struct node *node);
bool node_take_turn_to_report(struct node *node);
struct error node_describe_wait(const struct node *node, const char *whom, bool expired);

/* Returns whether that is news, which it logs if `aloud`. */
bool node_count_done(struct node *node, int task, bool aloud);
void node_forget_dones(struct node *node);

void node_terminate(struct node *node);
/* STATUS_INTERRUPTED stands for SIGTERM before the job had an outcome. The first call counts. */
void node_exit(struct node *node, enum status status);

static inline bool is_durable(const struct node *node)
{
    return node->config->state.dir != NULL;
}

static inline bool is_terminating(const struct node *node)
{
    return node->terminate_by_us != NEVER;
}

static inline double in_seconds(int64_t duration_us)
{
    return (double)duration_us / SECOND;
}

#endif
