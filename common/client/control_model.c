/* The requests whose answers are parts of the model. */
#include <stdlib.h>
#include <string.h>

#include "common/client/control_call.h"

#define EVERY_VARIABLE (PARAMETERS_MAX + 1) /* A count that leaves none out of any model. */

struct download {
    struct call call;
    struct model_copy *model;
    const struct row_sink *sink; /* Or NULL. */
    int64_t values_missing;
    bool lacks_summary;
    size_t table; /* The first that has rows missing. */
    int64_t rows_missing[TABLES_MAX];
};

void model_copy_fini(struct model_copy *copy)
{
    declaration_free(copy->declaration);
    free(copy->values);
    *copy = (struct model_copy){0};
}

static enum status begin_model(struct download *download, const struct message *reply,
                               struct error *err)
{
    struct model_copy *model = download->model;
    model_copy_fini(model);
    json_t *json = json_loadb(reply->payload, (size_t)reply->size, 0, NULL);
    enum status status =
        json ? declaration_new(json, &model->declaration, err) : call_malformed(reply, err);
    json_decref(json);
    if (status != STATUS_OK)
        return status;
    model->step = reply->step;
    model->count = download->call.request.count == model->declaration->total
                       ? model->declaration->total
                       : declaration_size(model->declaration);
    model->values = calloc((size_t)model->count + 1, sizeof(float));
    download->values_missing = model->count;
    download->lacks_summary = download->sink && model->declaration->table_count > 0;
    download->table = model->declaration->table_count;
    return model->values ? STATUS_OK : error_no_memory(err);
}

static enum status begin_rows(struct download *download, const struct message *summary,
                              struct error *err)
{
    const struct declaration *declaration = download->model->declaration;
    struct table_summary summaries[TABLES_MAX];
    if (!download->lacks_summary ||
        (size_t)summary->size != declaration->table_count * sizeof *summaries)
        return call_malformed(summary, err);
    memcpy(summaries, summary->payload, (size_t)summary->size);
    for (size_t i = 0; i < declaration->table_count; i++)
        download->rows_missing[i] = summaries[i].rows;
    download->lacks_summary = false;
    download->table = 0;
    return download->sink->begin(download->sink->context, declaration, summaries, err);
}

static enum status add_rows(struct download *download, const struct message *rows,
                            struct error *err)
{
    const struct declaration *declaration = download->model->declaration;
    size_t table = download->table;
    if (table == declaration->table_count || rows->table != (int64_t)table)
        return call_malformed(rows, err);
    int64_t row_bytes = (int64_t)table_row_bytes(&declaration->tables[table]);
    int64_t count = rows->size / row_bytes;
    if (rows->size % row_bytes != 0 || count > download->rows_missing[table])
        return call_malformed(rows, err);
    download->rows_missing[table] -= count;
    return download->sink->add(download->sink->context, table, rows->payload,
                               (const char *)rows->payload + (size_t)count * sizeof(int64_t),
                               (size_t)count, err);
}

static bool place_values(void *context, const struct message *header, void **into)
{
    struct download *download = context;
    const struct model_copy *model = download->model;
    if (header->type != MSG_VALUES)
        return true;
    int64_t count = header->size / (int64_t)sizeof(float);
    if (count > download->values_missing || header->size % (int64_t)sizeof(float) != 0 ||
        !model->values || header->offset < 0 || header->offset > model->count - count) {
        call_finish(&download->call, call_malformed(header, &download->call.result));
        return false;
    }
    *into = model->values + header->offset;
    return true;
}

static bool is_complete(struct download *download)
{
    size_t tables = download->model->declaration->table_count;
    while (download->table < tables && download->rows_missing[download->table] == 0)
        download->table++;
    return download->values_missing == 0 && !download->lacks_summary && download->table == tables;
}

static bool deliver_model(void *context, const struct message *message)
{
    struct download *download = context;
    struct error *err = &download->call.result;
    enum status status = STATUS_OK;
    if (message->type == MSG_REPLY)
        status = begin_model(download, message, err);
    else if (!download->model->values)
        return true;
    else if (message->type == MSG_SUMMARY)
        status = begin_rows(download, message, err);
    else if (message->type == MSG_VALUES)
        download->values_missing -= message->size / (int64_t)sizeof(float);
    else if (message->type == MSG_ROWS && message->size > 0)
        status = add_rows(download, message, err);
    if (status != STATUS_OK || is_complete(download))
        call_finish(&download->call, status);
    return true;
}

static enum status fetch(struct control *control, enum view view, int64_t count,
                         const struct row_sink *sink, struct model_copy *out, struct error *err)
{
    struct download download = {
        .call = {.request = {.op = OP_MODEL, .view = view, .count = count, .tables = sink != NULL},
                 .reader = {&download, place_values, deliver_model}},
        .model = out,
        .sink = sink};
    *out = (struct model_copy){0};
    enum status status = call_perform(control, &download.call, err);
    if (status != STATUS_OK)
        model_copy_fini(out);
    return status;
}

enum status control_model(struct control *control, enum view view, int64_t count,
                          struct model_copy *out, struct error *err)
{
    /* Without a count, psd takes the caller for one that does not know of tables. */
    return fetch(control, view, count > 0 ? count : EVERY_VARIABLE, NULL, out, err);
}

enum status control_export(struct control *control, const struct row_sink *sink,
                           struct model_copy *out, struct error *err)
{
    return fetch(control, VIEW_BEST, EVERY_VARIABLE, sink, out, err);
}

struct search {
    struct call call;
    struct row_query *query;
};

static bool deliver_rows(void *context, const struct message *reply)
{
    struct search *search = context;
    struct row_query *query = search->query;
    if (reply->type != MSG_REPLY)
        return true;
    size_t width = (size_t)query->width, row_bytes = width * sizeof(float);
    size_t count = (size_t)reply->size / (sizeof(int64_t) + row_bytes);
    if (count > query->count || (size_t)reply->size != count * (sizeof(int64_t) + row_bytes)) {
        call_finish(&search->call, call_malformed(reply, &search->call.result));
        return true;
    }
    const char *keys = reply->payload;
    for (size_t asked = 0; asked < query->count; asked++) {
        size_t at = 0;
        while (at < count &&
               memcmp(keys + at * sizeof(int64_t), &query->keys[asked], sizeof(int64_t)) != 0)
            at++;
        if ((query->is_found[asked] = at < count))
            memcpy(query->values + asked * width, keys + count * sizeof(int64_t) + at * row_bytes,
                   row_bytes);
    }
    query->step = reply->step;
    call_finish(&search->call, STATUS_OK);
    return true;
}

enum status control_rows(struct control *control, struct row_query *query, struct error *err)
{
    struct search search = {{.request = {.op = OP_ROWS,
                                         .name = query->table,
                                         .view = VIEW_EXACT,
                                         .payload = query->keys,
                                         .size = (int64_t)(query->count * sizeof(int64_t))},
                             .reader = {&search, .deliver = deliver_rows}},
                            query};
    return call_perform(control, &search.call, err);
}
