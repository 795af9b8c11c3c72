/* The protocol's messages. Each is a flat msgpack map, followed by one `bin` if its `size` is above
 * zero. psd-protocol(7) gives their meanings; schema.c lists the fields that each type carries. */
#ifndef PSD_WIRE_MESSAGE_H
#define PSD_WIRE_MESSAGE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "common/base/error.h"
#include "common/base/region.h"
#include "common/job/work.h"

#define WIRE_MAGIC "psd"
#define WIRE_VERSION 1
#define WIRE_HEADER_MAX 2048        /* Bytes. */
#define WIRE_FIELDS_MAX 32          /* Keys in a header. */
#define WIRE_HELLO_MAX (64 * 1024)  /* Payload bytes from a peer that has not been accepted. */
#define WIRE_DOCUMENT_MAX (8 << 20) /* Bytes in any payload but a tensor's. */
#define WIRE_NAME_MAX 256

enum message_type {
    MSG_UNKNOWN, /* From a later release. */
    /* Any connection. */
    MSG_LOCAL, /* The transport's own: name, text. */
    MSG_HELLO,
    MSG_ACCEPT,
    MSG_ERROR,
    MSG_PING,
    MSG_PONG,
    MSG_NOTE,
    /* Workers. */
    MSG_OFFER,
    MSG_DECLARE,
    MSG_WELCOME,
    MSG_READY,
    MSG_ASSIGN,
    MSG_PULL,
    MSG_VALUES,
    MSG_GONE,
    MSG_FETCH,
    MSG_PUSH,
    MSG_ACK,
    MSG_SCORE,
    MSG_SKIP,
    MSG_EPOCH,
    MSG_LEAVE,
    MSG_OUTCOME,
    MSG_LOOKUP,
    MSG_FOUND,
    MSG_ROWS,
    MSG_HELD,
    /* Control clients. */
    MSG_REQUEST,
    MSG_REPLY,
    MSG_FAREWELL,
    /* Between the lead and the other shards. */
    MSG_HOLDS,
    MSG_ORDER,
    MSG_REPORT,
    MSG_CLOSED,
    MSG_LACKS,
    MSG_SQUARES,
    MSG_DONE,
    MSG_CENSUS,
    MSG_SUMMARISE,
    MSG_SUMMARY,
    MSG_SCAN,
    MSG_FIND,
    MSG_TYPE_COUNT
};

/* Which values: as trained on (bf16 under compression), in float32, or early stopping's best. */
enum view { VIEW_TRAINING, VIEW_EXACT, VIEW_BEST };

enum verdict { VERDICT_APPLIED, VERDICT_STALE, VERDICT_DUPLICATE, VERDICT_COUNT };
extern const char *const verdict_names[];

enum request_op {
    OP_STATUS,
    OP_LIST,
    OP_GET,
    OP_SET,
    OP_ADD,
    OP_DONE,
    OP_SAVE,
    OP_STOP,
    OP_MODEL,
    OP_ROWS,
    OP_COUNT
};

enum order {
    ORDER_RESTORE,
    ORDER_BEGIN,
    ORDER_KEEP_BEST,
    ORDER_COPY,
    ORDER_PRUNE,
    ORDER_QUERY,
    ORDER_RECORD,
    ORDER_EXIT,
    ORDER_SCALE,
    ORDER_RATE,
};

/* A field that a header leaves out reads as zero, or as empty. Fields that hold an enum are plain
 * integers, so that one table can describe them all; decoding checks their range. */
struct message {
    enum message_type type;
    int64_t version, role /* enum role */, task, shard, instance, generation;
    int64_t id, since, status /* enum status */, op /* enum request_op */, order /* enum order */;
    int64_t kind /* enum work_kind */, view /* enum view */, verdict /* enum verdict */;
    int64_t step, base, slot, slots, epoch, first, rows, offset, count, chunk, steps, epoch_steps;
    int64_t durable, trained, array, model, strict, rankings, watch, extended; /* Booleans. */
    int64_t loads_ahead, tables, sums, any_task, any_slots;                    /* More. */
    int64_t table;                                                             /* An index. */
    int64_t only_class;                                                        /* From 1. */
    double loss, validation_loss, metric, factor;
    /* Never NULL in a received message, and valid as long as it is; NULL sends as empty. */
    const char *magic, *job, *name, *text;

    int64_t size; /* Of the payload, in bytes. */
    const void *payload;

    /* Sending: the payload lies in this region. It is not copied, so it must stay as it is until
     * the link has sent or spilled it; a shared-memory link lends it instead. With NULL, the link
     * copies the payload at once. */
    const struct region *region;
    /* Receiving: the payload is the sender's own memory, mapped read-only for the link's life. */
    bool borrowed;
    /* The transport's own: on the wire, these replace the `bin` of a lent payload. */
    int64_t lent_region, lent_offset;
};

const char *message_name(enum message_type type);

/* Writes the header, and the `bin` prefix unless the payload is empty or lent. Returns the number
 * of bytes written. Long strings are cut, so it always fits. */
#define WIRE_PREFIX_MAX 5
size_t message_encode(const struct message *message, char out[WIRE_HEADER_MAX + WIRE_PREFIX_MAX]);

/* Holds a decoded message's strings and msgpack's scratch memory. */
struct decoder;
struct decoder *decoder_new(void);
void decoder_free(struct decoder *decoder);

/* Decodes the header at the start of `bytes`, and the `bin` prefix if one follows. On STATUS_OK,
 * *used is how many bytes that took, or 0 if more are needed. Nothing is allocated on a peer's
 * word. The strings last until the decoder's next use. */
enum status message_decode(struct decoder *decoder, const void *bytes, size_t size,
                           struct message *out, size_t *used, struct error *err);

#endif
