/* A client's question for the rows of some keys. Each shard gives those that it has at the job's
 * step. Training goes on meanwhile, so if a shard has moved on, all are asked again
 * once the job has. */
#ifndef PSD_CORE_ROW_QUERY_H
#define PSD_CORE_ROW_QUERY_H

#include "daemon/core/lead/job.h"

struct row_query {
    char name[WIRE_NAME_MAX + 1];
    int64_t asked[SHARED_VALUES_MAX];
    struct message find; /* Its id is 0 while the shards are not being asked. */
    int64_t generation;
    int owed; /* Shards. */
    size_t width, count;
    int64_t keys[SHARED_VALUES_MAX];
    float *rows;
};

enum status row_query_new(const struct message *request, struct row_query **out, struct error *err);
void row_query_free(struct row_query *query);
/* Returns whether the message was for it. */
bool row_query_hear(struct row_query *query, const struct message *message);
/* Gives `reply` its step and a payload, which the caller frees, once all shards have answered. */
enum status row_query_advance(struct row_query *query, struct job *job, struct message *reply,
                              struct error *err);

#endif
