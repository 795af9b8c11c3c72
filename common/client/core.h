/* A worker's core: joining, redialling, which values to fetch and what to push, with no socket,
 * thread or clock. libpsd hosts it on real links; the simulator on a seeded scheduler.
 *
 * It has one remedy for every fault. When any link is lost it drops all links, values and work,
 * and joins again; the lead then hands out whatever is still needed. */
#ifndef PSD_CLIENT_CORE_H
#define PSD_CLIENT_CORE_H

#include "common/base/log.h"
#include "common/client/psd.h"
#include "common/job/plan.h"
#include "common/wire/message.h"

struct client;

/* Actions. None may call back into the core. */
struct client_host {
    void *context;
    /* Asks for one attempt to reach a shard, after a pause that suits `failures` in a row. There is
     * one at a time. */
    void (*dial)(void *context, int shard, int failures);
    /* Queues a message, and returns how many of the link's bytes are unsent. */
    size_t (*send)(void *context, int shard, const struct message *message);
    /* Hangs up after one try at sending what is queued, or cancels the dial. Payloads borrowed from
     * the link must stay readable while a slot is being computed. */
    void (*close)(void *context, int shard);
    void (*log)(void *context, enum log_level level, const char *line);
    const struct region_allocator *shareable, *unshared;
};

/* Borrows the configuration. `task` may be TASK_AUTO. `instance` tells this process from another
 * with the same index. NULL when out of memory. */
struct client *client_new(const struct config *config, int task, int64_t instance,
                          const struct client_host *host, int64_t now_us);
void client_free(struct client *client);

/* ---- Events from the host ---- */

void client_set_time(struct client *client, int64_t now_us);
void client_dialled(struct client *client, int shard, bool shared);
void client_dial_failed(struct client *client, int shard, const struct error *why);
void *client_place(struct client *client, int shard, const struct message *header);
void client_deliver(struct client *client, int shard, const struct message *message);
void client_drained(struct client *client, int shard);
void client_lost(struct client *client, int shard, const struct error *why);

/* Does all that the events allow. Returns the microseconds until it must be called again. */
int64_t client_advance(struct client *client);

/* ---- Events from the application ---- */

/* The rows that a table starts from, at any alignment. */
struct first_rows {
    const char *keys, *values;
    size_t count;
};

/* Both copy their arguments, but for what `first_rows` point at, of which each table has one.
 * client_declare takes over `declaration`. */
enum status client_offer(struct client *client, const void *data, size_t size, struct error *err);
enum status client_declare(struct client *client, struct declaration *declaration,
                           const float *first_values, const struct first_rows *first_rows,
                           const char *build, struct error *err);

/* Takes back a declaration that was refused, so that another can follow. False if there is none. */
bool client_retract(struct client *client);

/* A slot whose values are all here. */
struct work {
    enum work_kind kind;
    int64_t step, epoch, first, rows;
    int slot;
    const float *values;
    float *gradient; /* WORK_TRAIN only. */
};

/* Starts the most urgent slot, if it can start. client_finish must follow. */
bool client_take(struct client *client, struct work *work);
/* Returns whether that was enough to be sent early. */
bool client_push_from(struct client *client, int64_t offset);
void client_finish(struct client *client, double loss, double metric,
                   const struct findings *findings /* Or NULL. */);

/* Asks for rows, for the slot being computed or else the forecast one, unless they have been asked
 * for already. Once client_has_rows, client_copy_rows gives them, with rows `stride` elements
 * apart. They are zeros if the slot has become useless. These fail only when out of memory. */
enum status client_ask_rows(struct client *client, size_t table, const int64_t *keys, size_t count,
                            struct error *err);
bool client_has_rows(const struct client *client, size_t table);
void client_copy_rows(const struct client *client, size_t table, size_t count, float *rows,
                      size_t stride);

/* For the training slot being computed. STATUS_INVALID past TABLE_SLOT_BYTES_MAX. */
enum status client_add_rows(struct client *client, size_t table, const int64_t *keys, size_t count,
                            const float *gradients, size_t stride, struct error *err);
void client_clear_rows(struct client *client);

/* The training slot that is likely to be next, without values or gradient. */
bool client_forecast(struct client *client, struct work *work);

/* Likewise any training slot. False unless it has rows, and could come to this worker foreseen. */
bool client_preview(struct client *client, int64_t step, int slot, struct work *work);

/* From now on pushes tell the lead that a slot which was not foreseen is slow to compute. */
void client_load_ahead(struct client *client);

/* In the job's smallest training slot that has any; 0 without a declaration. */
int64_t client_fewest_rows(struct client *client);

/* ---- Queries ---- */

struct client_facts {
    int task;       /* TASK_AUTO until the lead has chosen one, which a redial may change. */
    bool welcomed;  /* The lead has accepted the declaration, now or earlier. */
    bool ready;     /* Every link is up. */
    bool computing; /* Between client_take and client_finish. */
    bool over;      /* Nothing more will happen; `error` says how it ended. */
    struct error error;
    char *result;      /* The job's, if the lead gave one. An extra may end well without. */
    psd_bytes *offers; /* Every worker's, or NULL until all have come. */
    const struct declaration *declaration;
    const struct plan *plan;
    psd_progress progress;
};

const struct client_facts *client_facts(const struct client *client);

#endif
