/* A net's parameters as named tensors, layers.N.weight and layers.N.bias. */
#ifndef PSD_WORKER_WEIGHTS_H
#define PSD_WORKER_WEIGHTS_H

#include "common/store/safetensors.h"
#include "worker/embeddings.h"
#include "worker/nn/net.h"

struct weights_tensor {
    char name[40];
    int rank;
    int64_t shape[2];
    size_t offset;
};

size_t weights_tensor_count(const struct net *net);

/* In the order in which they lie in the parameters. */
struct weights_tensor weights_tensor(const struct net *net, size_t index);

/* Fills `parameters` with finite values and attaches the embeddings, from a file that holds exactly
 * their tensors. */
enum status weights_read(const struct net *net, struct embeddings *embeddings,
                         const struct safetensors *file, float *parameters, struct error *err);

#endif
