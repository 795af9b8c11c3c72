/* Adds up how well a net does on labelled rows, a block at a time. */
#ifndef PSD_WORKER_SCORE_H
#define PSD_WORKER_SCORE_H

#include "worker/data/schema.h"
#include "worker/nn/net.h"

/* Rows that go through the net together outside training. Fixed, as it decides the rounding. */
#define SCORE_BLOCK_ROWS 256

/* Sums over the rows. The metric is the share of a row's answers that are right or, for mse, its
 * squared error in the label's own units. */
struct score {
    int64_t rows;
    double loss, metric;
};

/* Returns the net's outputs for the block. */
struct outputs score_add(struct score *score, struct net *net, const float *parameters,
                         const struct schema *schema, const struct net_batch *block);

#endif
