#include "daemon/core/outcome.h"

#include <inttypes.h>
#include <string.h>

#include "daemon/core/journal_queue.h"

const char *const ending_names[] = {"", "finished", "early_stopped", "stopped", "failed"};

static enum ending ending_in(const json_t *result)
{
    const char *state = json_string_value(json_object_get(result, "state"));
    for (enum ending ending = ENDING_FINISHED; state && ending <= ENDING_FAILED; ending++)
        if (strcmp(state, ending_names[ending]) == 0)
            return ending;
    return ENDING_NONE;
}

static bool is_final(enum ending ending)
{
    return ending == ENDING_FINISHED || ending == ENDING_EARLY;
}

void outcome_fini(struct outcome *outcome)
{
    json_decref(outcome->result);
    json_decref(outcome->stored);
}

void outcome_set(struct outcome *outcome, struct node *node, json_t *result,
                 const struct error *error)
{
    json_decref(outcome->result);
    outcome->result = result;
    outcome->ending = error ? ENDING_FAILED : ending_in(result);
    outcome->error = error ? *error : (struct error){0};
    outcome_await_absent(outcome, node, false);
    node_note_progress(node);
}

bool outcome_is_final(const struct outcome *outcome)
{
    return is_final(outcome->ending);
}

int64_t outcome_steps(const struct outcome *outcome)
{
    return json_integer_value(json_object_get(outcome->result, "steps"));
}

const char *outcome_digest(const json_t *result)
{
    const char *digest = json_string_value(json_object_get(result, "weights_digest"));
    return digest ? digest : "";
}

enum status outcome_check_weights(const json_t *result, const char *digest, int64_t step,
                                  struct error *err)
{
    if (strcmp(digest, outcome_digest(result)) == 0)
        return STATUS_OK;
    return error_set(err, STATUS_FAILED,
                     "the checkpoint of step %" PRId64 " does not hold the weights that the job "
                     "finished with; use train.output, or move that aside and run the job again",
                     step);
}

void outcome_await_absent(struct outcome *outcome, const struct node *node, bool hurry)
{
    int64_t patience_us =
        MIN_OF(node->config->timeouts.worker_us, node->config->timeouts.connect_us);
    outcome->patient_until_us = node->now_us + (hurry ? 0 : patience_us);
}

void outcome_store(struct outcome *outcome, struct node *node, json_t *declaration)
{
    json_decref(outcome->stored);
    outcome->stored = must(json_pack("{sO so sO*}", "result", outcome->result, "settings",
                                     node_job_settings(node), "declaration", declaration));
    journal_queue_put(node->journal, OUTCOME_KEY, outcome->stored);
    outcome->stored_at = node->journal->recorded;
}

bool outcome_is_stored(const struct outcome *outcome, const struct node *node)
{
    return !outcome_is_final(outcome) || node->journal->committed >= outcome->stored_at;
}

void outcome_unstore(struct outcome *outcome, struct node *node)
{
    if (outcome->stored)
        journal_queue_put(node->journal, OUTCOME_KEY, NULL);
    outcome_recall(outcome, NULL);
}

void outcome_recall(struct outcome *outcome, json_t *entry)
{
    json_decref(outcome->stored);
    outcome->stored = json_incref(entry);
}

static bool same_setting(const json_t *ours, const json_t *stored, const char *key)
{
    const json_t *a = json_object_get(ours, key), *b = json_object_get(stored, key);
    return a == b || json_equal(a, b);
}

enum status outcome_find_stored(const struct outcome *outcome, struct node *node, json_t **result,
                                struct error *err)
{
    json_t *stored = json_object_get(outcome->stored, "result");
    const json_t *settings = json_object_get(outcome->stored, "settings");
    *result = NULL;
    if (!outcome->stored || !node->config->train.enabled)
        return STATUS_OK;
    if (!is_final(ending_in(stored)) || !json_is_object(settings))
        return error_set(err, STATUS_FAILED, "the journal in %s has a damaged outcome",
                         node->config->state.dir);
    enum status status = node_resume_settings(node, settings, err);
    if (status == STATUS_OK && same_setting(node->settings, settings, "train.epochs") &&
        same_setting(node->settings, settings, "train.steps")) {
        json_object_set(stored, "resumed_from", json_object_get(stored, "steps"));
        *result = json_incref(stored);
    }
    return status;
}
