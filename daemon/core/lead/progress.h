/* What the lead remembers of training beyond the values: losses, the history, and what early
 * stopping and the plateau schedule have made of them. It is a function of the steps taken, and
 * goes into every checkpoint. */
#ifndef PSD_CORE_PROGRESS_H
#define PSD_CORE_PROGRESS_H

#include <stdbool.h>

#include "common/job/history.h"
#include "common/job/plan.h"
#include "common/job/plateau.h"

/* Past this, every other row is dropped, so that a job of very many epochs stays small. */
#define HISTORY_ROWS_MAX 10000

struct progress {
    double loss_sum;            /* Over the unfinished epoch's rows... */
    int64_t rows;               /* ...of which there are this many. */
    double norm_sum, last_norm; /* Of the gradient, under clipping... */
    int64_t norm_steps;         /* ...over this many of the unfinished epoch's steps. */
    struct plateau plateau;
    double rate_factor; /* On every learning rate. */
    int64_t validated_step;
    struct history_row last, validated, best; /* Finished epochs; `epoch` is 0 for none. */
    struct history_row *history;
    size_t history_count, history_capacity;
    int64_t history_stride;
};

void progress_start(struct progress *progress);
void progress_fini(struct progress *progress);

void progress_add_loss(struct progress *progress, double loss, int64_t rows);
void progress_add_norm(struct progress *progress, double norm);

/* Closes the epoch that ended with `step` steps complete, at learning rate `rate`. */
void progress_end_epoch(struct progress *progress, int64_t epoch, int64_t step, double rate);

/* Records the last epoch's validation. Returns whether it is the best so far. */
bool progress_validate(struct progress *progress, const struct measures *validation,
                       enum stop_metric by);

/* Lets the plateau schedule judge the validation that was just recorded. */
void progress_review_rate(struct progress *progress, const struct optimizer_config *config);

/* The means over the unfinished epoch, else the last one's, else NaN. */
double progress_loss(const struct progress *progress);
double progress_norm(const struct progress *progress);

/* A copy of the history up to `last`, and then `unfinished` unless that is NULL or has no steps of
 * its own. The caller frees its rows. */
struct history progress_history(const struct progress *progress, const struct history_row *last,
                                const struct history_row *unfinished);

json_t *progress_to_json(const struct progress *progress);
bool progress_from_json(struct progress *progress, json_t *json);

#endif
