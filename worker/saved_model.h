/* What psd-worker keeps in a model file's metadata, so that the file alone serves eval and predict:
 *
 *     psd.net     {"version": 1, "inputs": 4, "loss": "cross_entropy",
 *                  "layers": [{"units": 16, "activation": "relu"}, ...]}
 *                 and from version 2 "embeddings": {"columns": 2, "dim": 16, "interaction": "fm"}
 *     psd.schema  the data's schema
 *     psd.hint.schema  if need be; see schema_hint */
#ifndef PSD_WORKER_SAVED_MODEL_H
#define PSD_WORKER_SAVED_MODEL_H

#include "common/job/declaration.h"
#include "worker/data/schema.h"
#include "worker/embeddings.h"
#include "worker/nn/net.h"

#define SAVED_MODEL_VERSION 2 /* A net without embeddings is written as version 1. */
#define SAVED_MODEL_NET_KEY "psd.net"
#define SAVED_MODEL_SCHEMA_KEY "psd.schema"
#define SAVED_MODEL_HINT_KEY METADATA_HINT_PREFIX "schema"

struct saved_model {
    struct net *net;
    float *parameters;
    struct schema *schema;
    struct embeddings embeddings;
    struct safetensors *file; /* Holds their rows. NULL if there are no embeddings. */
};

/* The text for SAVED_MODEL_NET_KEY, which the caller frees. NULL when out of memory. */
char *saved_model_describe(const struct net *net);

/* Reads a model for batches of up to `rows_max` rows. Call saved_model_fini whatever the result. */
enum status saved_model_read(struct saved_model *model, const char *path, size_t rows_max,
                             struct error *err);
void saved_model_fini(struct saved_model *model);

/* Only the schema, which the caller owns. It is NULL if the file is another program's. */
enum status saved_model_read_schema(const char *path, struct schema **out, struct error *err);

#endif
