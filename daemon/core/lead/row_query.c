#include "daemon/core/lead/row_query.h"

#include <string.h>

#include "common/base/text.h"
#include "daemon/core/lead/exports.h"

enum status row_query_new(const struct message *request, struct row_query **out, struct error *err)
{
    if (request->size == 0 || (size_t)request->size % sizeof(int64_t) != 0)
        return error_set(err, STATUS_INVALID, "a request for rows has 1 to %d keys",
                         SHARED_VALUES_MAX);
    struct row_query *query = *out = ALLOC(struct row_query, 1);
    text_copy(query->name, sizeof query->name, request->name);
    query->find =
        (struct message){.type = MSG_FIND,
                         .view = request->view,
                         .size = request->size,
                         .payload = memcpy(query->asked, request->payload, (size_t)request->size)};
    return STATUS_OK;
}

void row_query_free(struct row_query *query)
{
    if (query)
        free(query->rows);
    free(query);
}

bool row_query_hear(struct row_query *query, const struct message *message)
{
    if (query->find.id == 0 || message->id != query->find.id)
        return false;
    size_t row_size = query->width * sizeof(float),
           count = (size_t)message->size / (sizeof(int64_t) + row_size);
    if (message->type == MSG_GONE ||
        query->count + count > (size_t)query->find.size / sizeof(int64_t)) {
        query->find.id = 0;
        return true;
    }
    if (count > 0) {
        memcpy(query->keys + query->count, message->payload, count * sizeof(int64_t));
        memcpy(query->rows + query->count * query->width,
               (const char *)message->payload + count * sizeof(int64_t), count * row_size);
    }
    query->count += count;
    query->owed--;
    return true;
}

static enum status ask(struct row_query *query, struct job *job, struct error *err)
{
    const struct declaration *declaration = job->model.declaration;
    if ((query->find.table = declaration_find_table(declaration, query->name)) < 0)
        return error_set(err, STATUS_INVALID, "there is no table \"%s\"; `psctl list` shows them",
                         query->name);
    query->width = (size_t)declaration->tables[query->find.table].width;
    free(query->rows);
    query->rows = ALLOC(float, (size_t)query->find.size / sizeof(int64_t) * query->width);
    query->count = 0;
    query->owed = job->shards.count;
    query->generation = job->recovery.generation;
    query->find.id = node_new_id(job->node);
    query->find.step = job->slots.step;
    query->find.view = exports_view(job, (enum view)query->find.view);
    for (int task = 0; task < job->shards.count; task++)
        peer_send(job->shards.seats[task].peer, &query->find);
    return STATUS_OK;
}

enum status row_query_advance(struct row_query *query, struct job *job, struct message *reply,
                              struct error *err)
{
    if (exports_check_shards(job, err) != STATUS_OK)
        return err->status;
    if (!job_has_values(job))
        return STATUS_OK;
    if (query->generation != job->recovery.generation ||
        (query->find.id == 0 && query->find.step != job->slots.step))
        return ask(query, job, err);
    if (query->owed > 0)
        return STATUS_OK;
    size_t keys_size = query->count * sizeof(int64_t),
           rows_size = query->count * query->width * sizeof(float);
    char *payload = ALLOC(char, keys_size + rows_size);
    memcpy(mempcpy(payload, query->keys, keys_size), query->rows, rows_size);
    reply->step = query->find.step;
    reply->payload = payload;
    reply->size = (int64_t)(keys_size + rows_size);
    return STATUS_OK;
}
