/* The client core's state, shared by its parts: core.c keeps the session, core_model.c the
 * declaration, core_work.c the slots and their values, core_push.c the gradients, core_lookup.c and
 * core_rows.c the same for tables. */
#ifndef PSD_CLIENT_CORE_STATE_H
#define PSD_CLIENT_CORE_STATE_H

#include <string.h>

#include "common/base/util.h"
#include "common/client/core.h"
#include "common/job/arena.h"
#include "common/job/key_set.h"
#include "common/job/layout.h"
#include "common/job/tree.h"
#include "common/wire/pacing.h"

struct shard_link {
    enum { LINK_DOWN, LINK_DIALLING, LINK_GREETING, LINK_ACCEPTED, LINK_WELCOMED } stage;
    bool shared, congested, takes_sums;
    int64_t heard_us;
    struct range range;
    int64_t owes_elements; /* Of the active pull; below 0 once it has answered. */
    uint16_t *halves;      /* Receives one chunk of bf16. */
};

struct task {
    struct work work;
    enum view view;
    int64_t base; /* The oldest version that will do. */
    int run;      /* This slot and those that were dealt with it, after it. */
};

/* One version of the model, on its way in or complete. */
struct replica {
    struct region *memory; /* Made on first need. */
    const float *values;   /* In `memory`, or in a shard's own. */
    int64_t step;
    enum view view;
    bool complete;
};

struct pull_in_flight {
    int64_t id; /* 0 if there is none. */
    int64_t step;
    enum view view;
    int owed; /* Shards. */
    struct replica *into;
};

/* A table's latest look-up. */
struct reading {
    int64_t id; /* 0 if there is none, or it has come to nothing. */
    struct task task;
    int64_t *asked;
    uint32_t *places; /* Of each key that was asked for, in `rows`. */
    size_t count, capacity;
    struct key_set distinct;
    float *rows;       /* Those of each shard together. */
    const float *lent; /* In their place, if one shard has lent them all. */
    size_t owed;       /* Rows. */
};

struct client_table {
    struct first_rows first;
    struct reading reading;
    struct row_sums gradient; /* Of the slot being computed. */
};

/* The payload of one message of row gradients. */
struct outgoing_rows {
    struct outgoing_rows *next;
    size_t table, count;
    int slot;
    bool is_in_arena;
    int64_t keys[]; /* And then the gradients. */
};

struct delivery {
    struct outgoing_rows *rows;        /* They go just before the first chunk. */
    size_t next_table, next_first_row; /* At STEP_INIT the first rows do. */
    int64_t chunks_left;               /* Chunks go from the last to the first. */
    bool unflushed;                    /* The link still points at the buffer. */
    bool unacknowledged;               /* The shard still reads it in shared memory. */
};

struct gradient {
    struct gradient *next;
    struct region *memory; /* The float32 elements, then the same in bf16 if compressed. */
    struct arena rows;
    bool shareable;
    bool is_ended;

    int64_t step, base;
    int slot, slots;    /* It is of so many slots from that one. */
    double loss;        /* Of the last. */
    int64_t final_from; /* Elements from here on may be sent. */
    struct delivery deliveries[];
};

/* A node of the tree, whose slots are computed in turn. A slot that completes a smaller node is
 * added to the parts before it, in the buffer of that node's first, so few buffers are ever held.
 */
struct sum {
    struct gradient *whole; /* The first slot's buffer, which is all that is sent; or NULL. */
    struct gradient *parts; /* The others that are held, the latest first. */
    struct term *terms;     /* By slot, from the whole's first. */
    int begun;              /* Slots. */
};

struct client {
    const struct config *config;
    struct client_host host;
    int shards;
    bool any_task;
    int64_t instance;
    struct client_facts facts;

    /* Time, less any stretch in which this process did not run. */
    int64_t now_us, real_now_us, tick_us, next_tick_us;
    int64_t dialling_since_us, next_note_us;
    int failures;
    struct error dial_error;

    struct shard_link *links;
    int64_t generation;
    bool lead_is_durable, lead_takes_rankings, lead_takes_extended, lead_takes_tables;
    char *settings;

    void *offer;
    size_t offer_size;
    bool offer_sent; /* On this connection. */
    psd_bytes *offers;
    int offer_count;

    struct declaration *declaration;
    struct plan plan;
    struct slice *slices;
    struct client_table *tables;
    char *build;
    struct region *first_values; /* Dropped once psd is known to hold them safely. */

    struct task *tasks; /* Most urgent first. */
    size_t task_count, task_capacity;
    struct task current;  /* The slot being computed, or else the last one. */
    bool current_is_void; /* The links that it came from are gone. */
    int first_slot;       /* The first that this worker did in that step. */
    bool loads_ahead;
    struct replica replicas[2];
    struct replica *in_use; /* By `current`; pulls go to the other. */
    struct pull_in_flight pull;
    int64_t last_pull_id, newest_step, guessed_step;

    struct gradient *computing;
    struct sum sum;            /* A lone slot is one too. */
    struct gradient *outgoing; /* Oldest first. */
    struct gradient *spare;
    struct error fault; /* Met by one of the parts; core.c then ends the session with it. */
};

static inline void client_send(struct client *client, int shard, const struct message *message)
{
    struct shard_link *link = &client->links[shard];
    if (link->stage >= LINK_GREETING &&
        client->host.send(client->host.context, shard, message) >= SEND_WINDOW_BYTES)
        link->congested = true;
}

static inline void client_lack_memory(struct client *client)
{
    error_record(&client->fault, STATUS_FAILED, "out of memory");
}

static inline bool reading_has_keys(const struct reading *reading, const int64_t *keys,
                                    size_t count)
{
    return reading->id && reading->count == count &&
           memcmp(reading->asked, keys, count * sizeof *keys) == 0;
}

/* core_model.c */
/* Sends whichever of the two there is, once the lead has accepted this worker. */
enum status model_introduce(struct client *client, struct error *err);
enum status model_receive_offer(struct client *client, const struct message *offer,
                                struct error *err);
/* False when out of memory. */
bool model_use_slots(struct client *client, int slots);
void model_drop_offers(struct client *client);
void model_drop(struct client *client);
/* With a terminator. NULL when out of memory. */
void *payload_copy(const void *data, size_t size);

/* core_work.c */
enum status work_assign(struct client *client, const struct message *assign, struct error *err);
void *work_place_values(struct client *client, int shard, const struct message *header);
enum status work_receive_values(struct client *client, int shard, const struct message *values,
                                struct error *err);
enum status work_send_frozen(struct client *client, const struct message *fetch, struct error *err);
void work_gone(struct client *client, int64_t id);
void work_advance(struct client *client);
void work_drop(struct client *client);

/* core_lookup.c */
enum status lookup_receive(struct client *client, const struct message *found, struct error *err);
/* With 0, all come to nothing. */
void lookup_gone(struct client *client, int64_t id);

void reading_fini(struct reading *reading);

/* core_rows.c */
/* Adds the slot's row gradients to the gradient's messages. False when out of memory. */
bool rows_pack(struct client *client, struct gradient *gradient, int slot);
void rows_discard(struct client *client, struct gradient *gradient);
/* Sends the next message of the gradient's rows, and returns whether there was one. */
bool rows_send_next(struct client *client, struct gradient *gradient, int shard);

/* core_push.c */
float *push_begin(struct client *client, const struct work *work, int run, int64_t base);
void push_end(struct client *client, double loss);
void push_drained(struct client *client, int shard);
void push_acknowledged(struct client *client, int shard, const struct message *ack);
/* Gives up a sum whose step is of no more use. */
void push_abandon_before(struct client *client, int64_t step);
/* Frees every buffer but the one being computed. */
void push_drop(struct client *client);
void gradient_free(struct client *client, struct gradient *gradient);

#endif
