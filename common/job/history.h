/* The learning curve: a row an epoch, and one for an unfinished last epoch. */
#ifndef PSD_JOB_HISTORY_H
#define PSD_JOB_HISTORY_H

#include <stddef.h>
#include <stdint.h>

#include "common/job/measures.h"

#define HISTORY_LINE_MAX 73 /* With "psd 0: " before it, 80 columns. */

struct history_row {
    int64_t epoch; /* From 1. */
    int64_t step;  /* Steps completed at its end. */
    double learning_rate, loss;
    struct measures validation;
    double gradient_norm; /* The mean before clipping, in a history that has_norm. */
};

struct history {
    struct history_row *rows;
    size_t count;
    enum metric metric;
    int64_t best_epoch; /* 0 without early stopping. */
    bool has_norm;
    struct mean_names means;
};

/* Whether it has a place for the auc. */
bool history_is_ranked(const struct history *history);

/* An epoch's line for the log, with as much of its validation as fits. */
void history_describe(const struct history_row *row, int64_t epochs, enum metric metric,
                      char line[HISTORY_LINE_MAX + 1]);

#endif
