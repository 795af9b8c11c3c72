#include "worker/offline.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/base/log.h"
#include "worker/score.h"

enum status offline_init(struct offline *offline, const char *model_path,
                         struct stream_options options, struct error *err)
{
    *offline = (struct offline){0};
    options.batch_rows = SCORE_BLOCK_ROWS;
    enum status status = saved_model_read(&offline->model, model_path, options.batch_rows, err);
    if (status != STATUS_OK)
        return status;
    if (offline->model.embeddings.count > 0 &&
        !(offline->features =
              calloc(options.batch_rows, offline->model.net->inputs * sizeof(float))))
        return error_no_memory(err);
    return stream_open(offline->model.schema, &options, &offline->stream, err);
}

void offline_fini(struct offline *offline)
{
    stream_free(offline->stream);
    saved_model_fini(&offline->model);
    free(offline->features);
}

enum status offline_next(struct offline *offline, struct batch *batch, struct error *err)
{
    enum status status = stream_next(offline->stream, batch, err);
    if (status != STATUS_OK || !offline->features)
        return status;
    const struct net *net = offline->model.net;
    net_place_plain(net, batch->inputs, batch->rows, offline->features);
    offline->unknown_ids +=
        (int64_t)embeddings_look_up(&offline->model.embeddings, batch->keys, batch->rows,
                                    offline->features + net->plain_inputs, net->inputs);
    batch->inputs = offline->features;
    return STATUS_OK;
}

void offline_warn(const struct offline *offline, const char *fate)
{
    for (size_t i = 0; stream_warning(offline->stream, i); i++)
        log_line(LEVEL_WARNING, "%s", stream_warning(offline->stream, i));
    struct stream_counts counts = stream_counts(offline->stream);
    if (counts.unusable_rows > 0)
        log_line(LEVEL_WARNING, "rows with a missing value, %s: %" PRId64, fate,
                 counts.unusable_rows);
    if (counts.unknown_categories > 0)
        log_line(LEVEL_WARNING,
                 "cells with a category that training never saw, read as missing: %" PRId64,
                 counts.unknown_categories);
    if (offline->unknown_ids > 0)
        log_line(LEVEL_INFO,
                 "cells with an id that the model has no row for, read as zeros: %" PRId64,
                 offline->unknown_ids);
}

enum status offline_flush(struct error *err)
{
    if (fflush(stdout) != 0 || ferror(stdout))
        return error_set(err, STATUS_FAILED, "write standard output: %s", strerror(errno));
    return STATUS_OK;
}
