/* The user's shared variables, and the memory of recent writes that makes a resent one harmless. */
#ifndef PSD_CORE_SHARED_H
#define PSD_CORE_SHARED_H

#include "common/config/config.h"
#include "common/wire/message.h"

/* The last write of this many clients is remembered. */
#define SHARED_CLIENTS_REMEMBERED 16384

struct shared {
    json_t *variables; /* By name: a number or an array of numbers. */
    json_t *requests;  /* By client, oldest first: [id, serial, result]. */
    int64_t serial;    /* Writes so far. */
    int64_t settled;   /* Those of them that a crash cannot undo; clients are told only this. */
    int64_t forgotten; /* The highest serial whose request has been dropped. */
    /* Asks for `value` to be stored under `key`, or with NULL for the key to be deleted. */
    void (*store)(void *context, const char *key, const json_t *value);
    void *context;
};

void shared_init(struct shared *shared, const struct config *config);
void shared_fini(struct shared *shared);

/* Takes one journal entry, ignoring keys that are not its own. False if the entry is damaged. */
bool shared_recall(struct shared *shared, const char *key, json_t *value);
void shared_finish_recall(struct shared *shared);

/* Serves a get, set or add from the client `instance`. *result is borrowed. */
enum status shared_request(struct shared *shared, int64_t instance, const struct message *request,
                           const json_t **result, struct error *err);

/* Returns the number of elements. */
size_t shared_elements(const json_t *value, double out[SHARED_VALUES_MAX]);

#endif
