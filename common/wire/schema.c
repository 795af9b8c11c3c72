#include "common/wire/schema.h"

#include <string.h>

#include "common/base/util.h"

static const char *const role_names[] = {"worker", "shard", "control", NULL};
static const char *const kind_names[] = {"train", "validation", "test", "init", NULL};
static const char *const view_names[] = {"training", "exact", "best", NULL};
static const char *const op_names[] = {"status", "list", "get",   "set",  "add", "done",
                                       "save",   "stop", "model", "rows", NULL};
static const char *const order_names[] = {"restore", "begin", "keep_best", "copy", "prune", "query",
                                          "record",  "exit",  "scale",     "rate", NULL};
const char *const verdict_names[] = {"applied", "stale", "duplicate", NULL};

/* Names are looked up in this order, so those that travel in every step come first. */
enum field_id {
    F_END,
    F_STEP,
    F_SLOT,
    F_SLOTS,
    F_OFFSET,
    F_SIZE,
    F_ID,
    F_TABLE,
    F_LOSS,
    F_BASE,
    F_LENT_REGION,
    F_LENT_OFFSET,
    F_VIEW,
    F_VERDICT,
    F_KIND,
    F_EPOCH,
    F_FIRST,
    F_ROWS,
    F_VERSION,
    F_TASK,
    F_SHARD,
    F_INSTANCE,
    F_GENERATION,
    F_SINCE,
    F_STATUS,
    F_COUNT,
    F_CHUNK,
    F_STEPS,
    F_EPOCH_STEPS,
    F_ONLY_CLASS,
    F_DURABLE,
    F_TRAINED,
    F_ARRAY,
    F_MODEL,
    F_STRICT,
    F_RANKINGS,
    F_WATCH,
    F_EXTENDED,
    F_LOADS_AHEAD,
    F_TABLES,
    F_SUMS,
    F_ANY_TASK,
    F_ANY_SLOTS,
    F_VALIDATION_LOSS,
    F_METRIC,
    F_FACTOR,
    F_ROLE,
    F_OP,
    F_ORDER,
    F_MAGIC,
    F_JOB,
    F_NAME,
    F_TEXT,
    F_END_OF_TABLE
};

#define FIELD(member, kind, choices, max_length)                                                 \
    {                                                                                            \
#member, sizeof #member - 1, offsetof(struct message, member), kind, choices, max_length \
    }
#define INTEGER(member) FIELD(member, FIELD_INTEGER, NULL, 0)
#define BOOLEAN(member) FIELD(member, FIELD_BOOLEAN, NULL, 0)
#define REAL(member) FIELD(member, FIELD_REAL, NULL, 0)
#define CHOICE(member, names) FIELD(member, FIELD_CHOICE, names, 0)
#define STRING(member, max_length) FIELD(member, FIELD_STRING, NULL, max_length)

static const struct field fields[F_END_OF_TABLE] = {
    [F_VERSION] = INTEGER(version),
    [F_TASK] = INTEGER(task),
    [F_SHARD] = INTEGER(shard),
    [F_INSTANCE] = INTEGER(instance),
    [F_GENERATION] = INTEGER(generation),
    [F_ID] = INTEGER(id),
    [F_SINCE] = INTEGER(since),
    [F_STATUS] = INTEGER(status),
    [F_STEP] = INTEGER(step),
    [F_BASE] = INTEGER(base),
    [F_SLOT] = INTEGER(slot),
    [F_SLOTS] = INTEGER(slots),
    [F_EPOCH] = INTEGER(epoch),
    [F_FIRST] = INTEGER(first),
    [F_ROWS] = INTEGER(rows),
    [F_OFFSET] = INTEGER(offset),
    [F_COUNT] = INTEGER(count),
    [F_CHUNK] = INTEGER(chunk),
    [F_STEPS] = INTEGER(steps),
    [F_EPOCH_STEPS] = INTEGER(epoch_steps),
    [F_ONLY_CLASS] = INTEGER(only_class),
    [F_TABLE] = INTEGER(table),
    [F_SIZE] = INTEGER(size),
    [F_LENT_REGION] = INTEGER(lent_region),
    [F_LENT_OFFSET] = INTEGER(lent_offset),
    [F_DURABLE] = BOOLEAN(durable),
    [F_TRAINED] = BOOLEAN(trained),
    [F_ARRAY] = BOOLEAN(array),
    [F_MODEL] = BOOLEAN(model),
    [F_STRICT] = BOOLEAN(strict),
    [F_RANKINGS] = BOOLEAN(rankings),
    [F_WATCH] = BOOLEAN(watch),
    [F_EXTENDED] = BOOLEAN(extended),
    [F_LOADS_AHEAD] = BOOLEAN(loads_ahead),
    [F_TABLES] = BOOLEAN(tables),
    [F_SUMS] = BOOLEAN(sums),
    [F_ANY_TASK] = BOOLEAN(any_task),
    [F_ANY_SLOTS] = BOOLEAN(any_slots),
    [F_LOSS] = REAL(loss),
    [F_VALIDATION_LOSS] = REAL(validation_loss),
    [F_METRIC] = REAL(metric),
    [F_FACTOR] = REAL(factor),
    [F_ROLE] = CHOICE(role, role_names),
    [F_OP] = CHOICE(op, op_names),
    [F_ORDER] = CHOICE(order, order_names),
    [F_KIND] = CHOICE(kind, kind_names),
    [F_VIEW] = CHOICE(view, view_names),
    [F_VERDICT] = CHOICE(verdict, verdict_names),
    [F_MAGIC] = STRING(magic, 16),
    [F_JOB] = STRING(job, WIRE_NAME_MAX),
    [F_NAME] = STRING(name, WIRE_NAME_MAX),
    [F_TEXT] = STRING(text, ERROR_TEXT_MAX),
};

static const struct {
    const char *name;
    enum field_id fields[13];
} types[MSG_TYPE_COUNT] = {
    [MSG_UNKNOWN] = {"unknown", {F_END}},
    [MSG_LOCAL] = {"local", {F_MAGIC, F_NAME, F_TEXT}},
    [MSG_HELLO] = {"hello",
                   {F_MAGIC, F_VERSION, F_JOB, F_ROLE, F_TASK, F_SHARD, F_INSTANCE, F_GENERATION,
                    F_TRAINED, F_STRICT, F_ANY_TASK, F_ANY_SLOTS}},
    [MSG_ACCEPT] = {"accept",
                    {F_VERSION, F_GENERATION, F_SINCE, F_DURABLE, F_RANKINGS, F_EXTENDED, F_TABLES,
                     F_TASK}},
    [MSG_ERROR] = {"error", {F_STATUS, F_TEXT}},
    [MSG_PING] = {"ping", {F_ID}},
    [MSG_PONG] = {"pong", {F_ID}},
    [MSG_NOTE] = {"note", {F_TEXT}},
    [MSG_OFFER] = {"offer", {F_TASK}},
    [MSG_DECLARE] = {"declare", {F_TEXT}},
    [MSG_WELCOME] = {"welcome",
                     {F_GENERATION, F_FIRST, F_COUNT, F_CHUNK, F_STEPS, F_EPOCH_STEPS, F_SLOTS,
                      F_SUMS}},
    [MSG_READY] = {"ready", {F_END}},
    [MSG_ASSIGN] = {"assign",
                    {F_KIND, F_STEP, F_SLOT, F_EPOCH, F_FIRST, F_ROWS, F_VIEW, F_BASE, F_LOSS,
                     F_SLOTS}},
    [MSG_PULL] = {"pull", {F_ID, F_STEP, F_VIEW}},
    [MSG_VALUES] = {"values", {F_ID, F_STEP, F_OFFSET}},
    [MSG_GONE] = {"gone", {F_ID}},
    [MSG_FETCH] = {"fetch", {F_ID, F_OFFSET, F_COUNT}},
    [MSG_PUSH] = {"push", {F_STEP, F_SLOT, F_OFFSET, F_BASE, F_LOSS, F_LOADS_AHEAD, F_SLOTS}},
    [MSG_HELD] = {"held", {F_STEP, F_SLOT, F_LOSS, F_LOADS_AHEAD}},
    [MSG_ACK] = {"ack", {F_STEP, F_SLOT, F_VERDICT}},
    [MSG_SCORE] = {"score", {F_KIND, F_STEP, F_SLOT, F_LOSS, F_METRIC, F_ONLY_CLASS}},
    [MSG_SKIP] = {"skip", {F_KIND, F_STEP, F_SLOT}},
    [MSG_EPOCH] = {"epoch", {F_EPOCH, F_STEP, F_LOSS, F_VALIDATION_LOSS, F_METRIC}},
    [MSG_LEAVE] = {"leave", {F_END}},
    [MSG_OUTCOME] = {"outcome", {F_STATUS, F_STEP, F_TEXT}},
    [MSG_LOOKUP] = {"lookup", {F_ID, F_STEP, F_KIND, F_VIEW, F_TABLE, F_OFFSET}},
    [MSG_FOUND] = {"found", {F_ID, F_TABLE, F_OFFSET}},
    [MSG_ROWS] = {"rows", {F_ID, F_STEP, F_SLOT, F_TABLE}},
    [MSG_REQUEST] = {"request",
                     {F_ID, F_SINCE, F_OP, F_NAME, F_TASK, F_ARRAY, F_VIEW, F_STRICT, F_WATCH,
                      F_COUNT, F_TABLES}},
    [MSG_REPLY] = {"reply", {F_ID, F_SINCE, F_STATUS, F_STEP, F_ARRAY, F_MODEL, F_TEXT}},
    [MSG_FAREWELL] = {"farewell", {F_END}},
    [MSG_HOLDS] = {"holds", {F_GENERATION, F_STEP}},
    [MSG_ORDER] = {"order",
                   {F_ORDER, F_ID, F_GENERATION, F_STEP, F_STATUS, F_TEXT, F_FACTOR, F_SLOTS}},
    [MSG_REPORT] = {"report", {F_ID, F_STATUS, F_TEXT}},
    [MSG_CLOSED] = {"closed", {F_STEP}},
    [MSG_LACKS] = {"lacks", {F_STEP, F_SLOT}},
    [MSG_SQUARES] = {"squares", {F_STEP}},
    [MSG_DONE] = {"done", {F_TASK}},
    [MSG_CENSUS] = {"census", {F_END}},
    [MSG_SUMMARISE] = {"summarise", {F_ID, F_STEP, F_VIEW}},
    [MSG_SUMMARY] = {"summary", {F_ID}},
    [MSG_SCAN] = {"scan", {F_ID, F_STEP, F_VIEW, F_TABLE, F_OFFSET}},
    [MSG_FIND] = {"find", {F_ID, F_STEP, F_VIEW, F_TABLE}},
};

const char *message_name(enum message_type type)
{
    return types[type].name;
}

const struct field *schema_field(const char *name, size_t length)
{
    for (size_t i = F_END + 1; i < COUNT_OF(fields); i++)
        if (fields[i].name_length == length && fields[i].name[0] == name[0] &&
            memcmp(fields[i].name, name, length) == 0)
            return &fields[i];
    return NULL;
}

enum message_type schema_type(const char *name, size_t length)
{
    for (enum message_type type = 0; length > 0 && type < MSG_TYPE_COUNT; type++) {
        const char *known = types[type].name;
        if (known[0] == name[0] && strlen(known) == length && memcmp(known, name, length) == 0)
            return type;
    }
    return MSG_UNKNOWN;
}

size_t schema_fields_of(const struct message *message, const struct field *out[WIRE_FIELDS_MAX])
{
    size_t count = 0;
    for (const enum field_id *id = types[message->type].fields; *id != F_END; id++)
        out[count++] = &fields[*id];
    if (message->size > 0)
        out[count++] = &fields[F_SIZE];
    if (message->lent_region != 0) {
        out[count++] = &fields[F_LENT_REGION];
        out[count++] = &fields[F_LENT_OFFSET];
    }
    return count;
}
