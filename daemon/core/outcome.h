/* How a job has ended, as every psd knows and stores it. Only a finished job is stored: a failed or
 * stopped one can be started again. */
#ifndef PSD_CORE_OUTCOME_H
#define PSD_CORE_OUTCOME_H

#include "daemon/core/node.h"

#define OUTCOME_KEY "outcome" /* In the journal. */

enum ending { ENDING_NONE, ENDING_FINISHED, ENDING_EARLY, ENDING_STOPPED, ENDING_FAILED };
extern const char *const ending_names[];

struct outcome {
    enum ending ending;
    struct error error; /* STATUS_OK unless the job failed. */
    json_t *result;
    json_t *stored;           /* The journal's entry, or NULL. */
    int64_t stored_at;        /* It is safe once the journal has committed this many changes. */
    int64_t patient_until_us; /* From then on, nobody who is absent is waited for. */
};

void outcome_fini(struct outcome *outcome);

/* Takes over `result`, whose "state" gives the ending; with `error` it may be NULL. */
void outcome_set(struct outcome *outcome, struct node *node, json_t *result,
                 const struct error *error);
bool outcome_is_final(const struct outcome *outcome);
int64_t outcome_steps(const struct outcome *outcome);
/* Of the weights; empty if the job has none. */
const char *outcome_digest(const json_t *result);

/* Refuses the weights in the checkpoint of `step` unless they are those of the result. */
enum status outcome_check_weights(const json_t *result, const char *digest, int64_t step,
                                  struct error *err);

/* Begins the wait for latecomers, or with `hurry` ends it. */
void outcome_await_absent(struct outcome *outcome, const struct node *node, bool hurry);

/* The lead stores its declaration too. */
void outcome_store(struct outcome *outcome, struct node *node, json_t *declaration);
bool outcome_is_stored(const struct outcome *outcome, const struct node *node);
void outcome_unstore(struct outcome *outcome, struct node *node);

void outcome_recall(struct outcome *outcome, json_t *entry);
/* Gives a new reference to the stored result if it ends a job of today's settings, or else NULL.
 * Settings that the stored job cannot go on with are STATUS_REFUSED. */
enum status outcome_find_stored(const struct outcome *outcome, struct node *node, json_t **result,
                                struct error *err);

#endif
