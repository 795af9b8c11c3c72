/* Adds up how well a net does on labelled rows, a block at a time. Every row counts alike. */
#ifndef PSD_WORKER_SCORE_H
#define PSD_WORKER_SCORE_H

#include "common/job/ranking.h"
#include "worker/data/schema.h"
#include "worker/nn/net.h"

/* Rows that go through the net together outside training. Fixed, as it decides the rounding. */
#define SCORE_BLOCK_ROWS 256

/* Starts zeroed, but for the ranking. */
struct score {
    /* Sums over the rows. The metric is the share of a row's answers that are right or, for a
     * regression, its squared error in the label's own units. */
    int64_t rows;
    double loss, metric;
    struct ranking *ranking; /* The caller's, for a model of two classes; else NULL. */

    /* For a model of classes. */
    uint32_t predicted[SCORE_BLOCK_ROWS]; /* For the last block's rows. */
    uint32_t first_predicted;
    bool varied; /* Some row was given another class than the first. */
};

/* Gives *out a ranking for that many rows if the model has two classes, and else NULL. */
enum status score_ranking_new(const struct schema *schema, int64_t rows_max, struct ranking **out,
                              struct error *err);

void score_add(struct score *score, struct net *net, const float *parameters,
               const struct schema *schema, const struct net_batch *block);

/* The class that a row's target names. */
uint32_t score_actual_class(const struct schema *schema, float target);

#endif
