/* The user's shared variables, and the memory of recent writes that makes a resent one harmless. */
#ifndef PSD_CORE_VARIABLES_H
#define PSD_CORE_VARIABLES_H

#include "common/config/config.h"
#include "common/wire/message.h"

/* The last write of this many clients is remembered. */
#define SHARED_CLIENTS_REMEMBERED 16384

/* Asks for `value` to be stored under `key`, or with NULL for the key to be deleted. */
typedef void variable_store(void *context, const char *key, const json_t *value);

struct variables {
    json_t *values;    /* By name: a number or an array of numbers. */
    json_t *requests;  /* By client, oldest first: [id, serial, result]. */
    int64_t serial;    /* Writes so far. */
    int64_t settled;   /* Those of them that a crash cannot undo; clients are told only this. */
    int64_t forgotten; /* The highest serial whose request has been dropped. */
    variable_store *store;
    void *context;
};

void variables_init(struct variables *variables, const struct config *config,
                    variable_store *store_in, void *context);
void variables_fini(struct variables *variables);

/* Takes one journal entry, ignoring keys that are not its own. False if the entry is damaged. */
bool variables_recall(struct variables *variables, const char *key, json_t *value);
void variables_finish_recall(struct variables *variables);

/* Serves a get, set or add from the client `instance`. *result is borrowed. */
enum status variables_request(struct variables *variables, int64_t instance,
                              const struct message *request, const json_t **result,
                              struct error *err);

/* The writes up to that serial are committed. */
void variables_settle(struct variables *variables, int64_t serial);

/* Returns the number of elements. */
size_t variables_elements(const json_t *value, double out[SHARED_VALUES_MAX]);

#endif
