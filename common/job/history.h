/* The learning curve: a row an epoch, and one for an unfinished last epoch. */
#ifndef PSD_JOB_HISTORY_H
#define PSD_JOB_HISTORY_H

#include <stddef.h>
#include <stdint.h>

#include "common/job/declaration.h"

struct history_row {
    int64_t epoch; /* From 1. */
    int64_t step;  /* Steps completed at its end. */
    double learning_rate, loss;
    double validation_loss, validation_metric; /* NaN where there is none. */
};

struct history {
    struct history_row *rows;
    size_t count;
    enum metric metric;
    int64_t best_epoch; /* 0 without early stopping. */
};

#endif
