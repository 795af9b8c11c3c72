/* The gathered model on its way to a client: the declaration, the variables and, if it wants them,
 * the tables. Only a window of it is ever queued. */
#ifndef PSD_CORE_MODEL_STREAM_H
#define PSD_CORE_MODEL_STREAM_H

#include "daemon/core/lead/job.h"

struct model_stream {
    struct job *job;
    struct peer *peer;
    int64_t id, step;
    int64_t count; /* The elements that the client has room for, and then those that it gets. */
    bool wants_rows;
    const float *values;  /* Borrowed from the gather, once it has begun. */
    int64_t sent, fed_us; /* Elements, and when anything was last sent. */
    int64_t reading;      /* Of the rows: its id with the gather. */
};

/* Begins with `reply`, once the model of `step` or later can be had. */
enum status model_stream_begin(struct model_stream *stream, struct message reply, enum view view,
                               int64_t step, struct error *err);
/* Returns whether all is sent. It hangs up on a client that is too slow, or whose rows are gone. */
bool model_stream_feed(struct model_stream *stream);
void model_stream_end(struct model_stream *stream);

#endif
