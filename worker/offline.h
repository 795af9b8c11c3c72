/* What eval and predict share: a saved model, a stream of rows under its schema, and the output. */
#ifndef PSD_WORKER_OFFLINE_H
#define PSD_WORKER_OFFLINE_H

#include "worker/data/stream.h"
#include "worker/saved_model.h"

struct offline {
    struct saved_model model;
    struct stream *stream;
    float *features;     /* A batch's inputs with their embedded ones; NULL without those. */
    int64_t unknown_ids; /* Cells. */
};

/* Chooses options.batch_rows itself. Call offline_fini whatever the result. */
enum status offline_init(struct offline *offline, const char *model_path,
                         struct stream_options options, struct error *err);
void offline_fini(struct offline *offline);

/* stream_next, but the inputs are the net's: each row's embedded ones follow the others. */
enum status offline_next(struct offline *offline, struct batch *batch, struct error *err);

/* Warns of gaps, unknown categories and whatever else was odd. `fate` is what became of a row with
 * a gap. */
void offline_warn(const struct offline *offline, const char *fate);

/* Flushes standard output, and fails if any write to it has. */
enum status offline_flush(struct error *err);

#endif
