#include "worker/weights.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/base/text.h"

#define SHAPE_TEXT_SIZE 96

size_t weights_tensor_count(const struct net *net)
{
    return 2 * net->layer_count;
}

struct weights_tensor weights_tensor(const struct net *net, size_t index)
{
    const struct net_layer *layer = &net->layers[index / 2];
    bool is_bias = index % 2;
    struct weights_tensor tensor = {.rank = is_bias ? 1 : 2,
                                    .shape = {(int64_t)layer->units, (int64_t)layer->inputs},
                                    .offset = is_bias ? layer->biases : layer->weights};
    snprintf(tensor.name, sizeof tensor.name, "layers.%zu.%s", index / 2,
             is_bias ? "bias" : "weight");
    return tensor;
}

static void format_shape(int rank, const int64_t *shape, char text[SHAPE_TEXT_SIZE])
{
    text[0] = '\0';
    for (int i = 0; i < rank; i++)
        text_append(text, SHAPE_TEXT_SIZE, "%s%" PRId64, i ? ", " : "", shape[i]);
}

static bool is_ours(const struct net *net, const char *name)
{
    size_t layer = strtoul(name + strcspn(name, "0123456789"), NULL, 10);
    if (layer >= net->layer_count)
        return false;
    struct weights_tensor weight = weights_tensor(net, 2 * layer);
    struct weights_tensor bias = weights_tensor(net, 2 * layer + 1);
    return strcmp(name, weight.name) == 0 || strcmp(name, bias.name) == 0;
}

/* The name of a tensor that is no part of the model, or NULL. */
static const char *find_stranger(const struct net *net, const struct embeddings *embeddings,
                                 const struct safetensors *file)
{
    for (size_t i = 0; i < file->count; i++)
        if (!is_ours(net, file->tensors[i].name) &&
            !embeddings_have_tensor(embeddings, file->tensors[i].name))
            return file->tensors[i].name;
    return NULL;
}

static enum status refuse_names(const struct net *net, const struct embeddings *embeddings,
                                const struct safetensors *file, const char *missing,
                                struct error *err)
{
    const char *stranger = find_stranger(net, embeddings, file);
    char found[256] = "";
    if (missing)
        text_append(found, sizeof found, "no tensor \"%s\"%s", missing, stranger ? " but " : "");
    if (stranger)
        text_append(found, sizeof found, "an unknown tensor \"%.100s\"", stranger);
    return error_set(
        err, STATUS_INVALID,
        "has %s; expected just layers.N.weight and layers.N.bias for N from 0 to %zu%s", found,
        net->layer_count - 1,
        embeddings->count ? ", and the tables of model.embeddings.columns" : "");
}

static enum status read_tensor(const struct weights_tensor *wanted, const struct tensor *tensor,
                               float *values, struct error *err)
{
    if (tensor->rank != wanted->rank ||
        memcmp(tensor->shape, wanted->shape, (size_t)wanted->rank * sizeof(int64_t)) != 0) {
        char found[SHAPE_TEXT_SIZE], expected[SHAPE_TEXT_SIZE];
        format_shape(tensor->rank, tensor->shape, found);
        format_shape(wanted->rank, wanted->shape, expected);
        return error_set(err, STATUS_INVALID, "%s has shape [%s]; expected [%s], which is [%s]",
                         wanted->name, found, expected,
                         wanted->rank == 2 ? "units, inputs" : "units");
    }
    enum status status = tensor_to_float(tensor, values, err);
    for (int64_t i = 0; status == STATUS_OK && i < tensor->count; i++)
        if (!isfinite(values[i]))
            return error_set(err, STATUS_INVALID,
                             "element %" PRId64 " of %s is %s; expected a finite float32", i,
                             wanted->name, isnan(values[i]) ? "NaN" : "infinite");
    return status;
}

enum status weights_read(const struct net *net, struct embeddings *embeddings,
                         const struct safetensors *file, float *parameters, struct error *err)
{
    /* First, as another dim or other columns also give the first layer another shape. */
    if (embeddings_attach(embeddings, file, err))
        return err->status;
    for (size_t index = 0; index < weights_tensor_count(net); index++) {
        struct weights_tensor wanted = weights_tensor(net, index);
        const struct tensor *tensor = safetensors_find(file, wanted.name);
        if (!tensor)
            return refuse_names(net, embeddings, file, wanted.name, err);
        enum status status = read_tensor(&wanted, tensor, parameters + wanted.offset, err);
        if (status != STATUS_OK)
            return status;
    }
    return file->count == weights_tensor_count(net) + 2 * embeddings->count
               ? STATUS_OK
               : refuse_names(net, embeddings, file, NULL, err);
}
