#include "daemon/core/lead/model_stream.h"

#include <string.h>

#include "daemon/core/lead/exports.h"

/* A client that takes longer than this over a chunk of the model is holding others up. */
#define STREAM_STALL_US (10 * SECOND)

enum status model_stream_begin(struct model_stream *stream, struct message reply, enum view view,
                               int64_t step, struct error *err)
{
    struct job *job = stream->job;
    struct gather *gather = &job->gather;
    bool is_ready, has_tables = model_has_tables(&job->model);
    if (has_tables && !stream->wants_rows && stream->count == 0)
        return error_set(
            err, STATUS_REFUSED,
            "the model has embedding tables, which this client would leave out; use a newer one");
    bool sends_rows = has_tables && stream->wants_rows;
    if ((sends_rows && exports_check_shards(job, err) != STATUS_OK) ||
        exports_fetch(job, view, step, &is_ready, err) != STATUS_OK)
        return err->status;
    if (!is_ready || (sends_rows && (gather->merge || !job_has_values(job))))
        return STATUS_OK;

    const struct declaration *declaration = job->model.declaration;
    stream->values = gather_borrow(gather);
    if (stream->count != declaration->total) /* It may do without the frozen part. */
        stream->count = declaration_size(declaration);
    stream->fed_us = job->node->now_us;
    reply.step = stream->step = gather->step;
    peer_send_document(stream->peer, reply, declaration->json);
    if (!sends_rows)
        return STATUS_OK;
    peer_send(stream->peer, &(struct message){.type = MSG_SUMMARY,
                                              .id = stream->id,
                                              .payload = gather->summaries,
                                              .size = (int64_t)(declaration->table_count *
                                                                sizeof *gather->summaries)});
    stream->reading = gather_begin_rows(gather);
    return STATUS_OK;
}

static void send_piece(struct model_stream *stream, struct message piece)
{
    piece.id = stream->id;
    piece.step = stream->step;
    peer_send(stream->peer, &piece);
    /* The ending cannot wait long for a slow reader of the variables, which may ask again
     * afterwards. */
    if (stream->job->state != JOB_GATHERING || piece.type == MSG_ROWS)
        stream->fed_us = stream->job->node->now_us;
}

/* Returns whether all are sent. */
static bool feed_rows(struct model_stream *stream, struct merge *merge)
{
    size_t table, room, count = 1;
    while ((room = merge_room(merge, &table)) > 0 && !stream->peer->congested && count > 0) {
        size_t row_bytes = table_row_bytes(&merge->declaration->tables[table]);
        int64_t *keys = must(malloc(room * row_bytes));
        count = merge_take(merge, keys, (float *)(keys + room));
        memmove(keys + count, keys + room, count * (row_bytes - sizeof *keys));
        if (count > 0)
            send_piece(stream, (struct message){.type = MSG_ROWS,
                                                .table = (int64_t)table,
                                                .payload = keys,
                                                .size = (int64_t)(count * row_bytes)});
        else /* A shard is the slow one. */
            stream->fed_us = stream->job->node->now_us;
        free(keys);
    }
    return room == 0;
}

bool model_stream_feed(struct model_stream *stream)
{
    const struct node *node = stream->job->node;
    while (stream->sent < stream->count && !stream->peer->congested) {
        int64_t count = MIN_OF(stream->count - stream->sent, LAYOUT_CHUNK_MAX);
        send_piece(stream, (struct message){.type = MSG_VALUES,
                                            .offset = stream->sent,
                                            .size = count * (int64_t)sizeof(float),
                                            .payload = stream->values + stream->sent});
        stream->sent += count;
    }
    struct merge *merge = gather_rows(&stream->job->gather, stream->reading);
    if (stream->sent == stream->count && (!stream->reading || (merge && feed_rows(stream, merge))))
        return true;
    if ((stream->reading && !merge) ||
        node->now_us - stream->fed_us >
            MIN_OF(STREAM_STALL_US, node->config->timeouts.connect_us / 2))
        peer_close(stream->peer, NULL);
    return false;
}

void model_stream_end(struct model_stream *stream)
{
    if (!stream->values)
        return;
    if (gather_rows(&stream->job->gather, stream->reading))
        gather_end_rows(&stream->job->gather);
    gather_return(&stream->job->gather);
}
