/* A dense net. It owns only its working memory: the parameters are the caller's flat array, holding
 * each layer's weights [units, inputs] and then its biases. A result depends on the arguments
 * alone, never on addresses or on earlier calls, and only net_new allocates. */
#ifndef PSD_NN_NET_H
#define PSD_NN_NET_H

#include <stddef.h>
#include <stdint.h>

#include "common/base/error.h"
#include "common/config/config.h"
#include "worker/nn/loss.h"

struct net_layer {
    size_t inputs, units;
    enum activation activation;
    double dropout;
    size_t weights, biases; /* Offsets in the parameters. */
    float *outputs;
    float *slopes; /* NULL where the outputs tell them: under ReLU without dropout. */
};

/* The last `columns` times `dim` of a row's inputs are rows of embedding tables. */
struct net_embeddings {
    size_t columns, dim;
    enum interaction interaction;
};

struct net {
    struct net_layer *layers;
    size_t layer_count;
    size_t inputs, outputs; /* The widths of a row going in and coming out. */
    struct net_embeddings embeddings;
    size_t plain_inputs; /* Those that come before the embedded ones. */
    size_t parameter_count;
    enum loss loss;
    size_t rows_max;
    size_t tile_depth;
    float *deltas[2], *scratch;
    size_t *moves; /* Two numbers a unit. */
    float *pair_sums, *active_weights;
    float *embedded_gradient; /* [rows][columns][dim], as net_gradient leaves it. */
};

struct net_shape {
    size_t inputs;                     /* With the embedded ones. */
    const struct layer_config *layers; /* At least one, and none with 0 units. */
    size_t layer_count;
    enum loss loss;
    struct net_embeddings embeddings;
};

struct net_batch {
    const float *features; /* Row by row. */
    const float *targets;  /* As in struct answers. */
    size_t rows;           /* From 1 to rows_max. */
    const float *weights;  /* One a row, or NULL. */
};

/* Told, with falling offsets, that the gradient is final from `offset` to its end. */
struct net_listener {
    void (*final_from)(void *context, size_t offset);
    void *context;
};

/* Makes a net for batches of up to `rows_max` rows. The caller owns *out. */
enum status net_new(const struct net_shape *shape, size_t rows_max, struct net **out,
                    struct error *err);
void net_free(struct net *net);

/* Draws first values, distributed as those of PyTorch's nn.Linear. */
void net_seed(const struct net *net, uint64_t seed, float *parameters);

/* Copies plain[rows][plain_inputs] to the start of each row of `features`, which may be `plain`. */
void net_place_plain(const struct net *net, const float *plain, size_t rows, float *features);

/* Runs the net without dropout. The outputs last until the net is next run. */
struct outputs net_forward(struct net *net, const float *parameters, const float *features,
                           size_t rows);

/* The same, more slowly, but a row's outputs do not depend on where in which batch it lies. */
struct outputs net_forward_uniform(struct net *net, const float *parameters, const float *features,
                                   size_t rows);

/* The mean loss, unweighted, of what net_forward returned. */
double net_loss(struct net *net, const struct outputs *outputs, const float *targets);

/* Sets all of `gradient` and returns the mean loss. `seed` decides the dropout. The listener may
 * be NULL, and is not told of offset 0: the return says that. */
double net_gradient(struct net *net, const float *parameters, const struct net_batch *batch,
                    uint64_t seed, float *gradient, const struct net_listener *listener);

#endif
