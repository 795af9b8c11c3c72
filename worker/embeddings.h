/* A model's embedding tables: one for each of its schema's key columns, named embeddings.COLUMN. */
#ifndef PSD_WORKER_EMBEDDINGS_H
#define PSD_WORKER_EMBEDDINGS_H

#include "common/client/psd.h"
#include "common/store/safetensors.h"
#include "worker/data/schema.h"

struct embeddings {
    psd_table *tables;
    size_t count;
};

/* Makes tables without rows. Call embeddings_fini whatever the result. */
enum status embeddings_init(struct embeddings *embeddings, const struct schema *schema,
                            const struct embeddings_config *config, struct error *err);
void embeddings_fini(struct embeddings *embeddings);

/* Gives each table its rows in `file`, which must stay open while they are used. It reads only a
 * sample of the keys, as a table may be larger than memory. */
enum status embeddings_attach(struct embeddings *embeddings, const struct safetensors *file,
                              struct error *err);

bool embeddings_have_tensor(const struct embeddings *embeddings, const char *name);

/* Copies the attached rows of keys[tables][count] side by side, a row of `rows` every `stride`
 * floats. A key that has none reads as zeros. Returns the number of those. */
size_t embeddings_look_up(const struct embeddings *embeddings, const int64_t *keys, size_t count,
                          float *rows, size_t stride);

#endif
