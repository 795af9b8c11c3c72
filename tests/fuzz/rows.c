/* Sends a shard that has tables whatever a worker or a lead could say of them. Each message is its
 * type, table, step, slot or view, and size, a byte each, and then its payload. */
#include <string.h>

#include "common/transport/regions.h"
#include "daemon/core/shard/shard.h"

#define HEAD_BYTES 5

static const char declared[] =
    "{\"variables\": [], \"rows\": {\"train\": 9}, \"tables\": [{\"name\": \"a\", \"width\": 1},"
    "{\"name\": \"b\", \"width\": 3, \"scale\": 1, \"min_count\": 2, \"expire_steps\": 2}]}";

static size_t read_all(void *connection, const struct message *message)
{
    for (int64_t i = 0; i < message->size; i++)
        *(volatile unsigned char *)connection += ((const unsigned char *)message->payload)[i];
    return 0;
}

static void run_all(void *context, void (*work)(void *, size_t), void *argument, size_t count,
                    size_t elements)
{
    (void)context, (void)elements;
    for (size_t i = 0; i < count; i++)
        work(argument, i);
}

static struct message message_of(const uint8_t *head)
{
    static const enum message_type types[] = {MSG_ROWS, MSG_LOOKUP, MSG_PUSH, MSG_SUMMARISE,
                                              MSG_SCAN, MSG_FIND,   MSG_ORDER};
    enum message_type type = types[head[0] % COUNT_OF(types)];
    int64_t step = (int64_t)(int8_t)head[2];
    return (struct message){.type = type,
                            .id = 1,
                            .table = (int8_t)head[1],
                            .step = step,
                            .base = step,
                            .slot = (int8_t)head[3],
                            .view = head[3] % 3,
                            .kind = head[3] / 3 % 3,
                            .offset = type == MSG_SCAN && head[3] >= 128,
                            .order = ORDER_KEEP_BEST,
                            .size = type == MSG_PUSH ? 0 : head[4]};
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct config config = {
        .cluster = {.shards = 1, .workers = 1},
        .sync.slots = 2,
        .job = "fuzz",
        .train = {.enabled = true, .steps = 100, .batch_size = 4},
        .optimizer.embeddings = {(enum row_optimizer)(size % 4), 0.1, 0.9, 0.999, 0, 0}};
    struct server_host host = {.send = read_all,
                               .shareable = &private_regions,
                               .unshared = &private_regions,
                               .parallel = {run_all, NULL}};
    struct peers peers = {0};
    struct node node;
    struct shard shard = {.node = &node};
    struct error err;
    unsigned char sum = 0;
    node_init(&node, &config, &(struct server_options){0}, &host, &peers, NULL);
    struct peer *lead = peer_new(&node, &sum, PEER_LEAD, false),
                *worker = peer_new(&node, &sum, PEER_NEW, false);
    shard_link(&shard, lead);
    shard_deliver(&shard, lead,
                  &(struct message){.type = MSG_ORDER,
                                    .order = ORDER_BEGIN,
                                    .step = STEP_INIT,
                                    .payload = declared,
                                    .size = sizeof declared - 1},
                  &err);
    peer_welcome(worker, (struct message){.type = MSG_WELCOME});

    for (size_t at = 0; at + HEAD_BYTES <= size;) {
        struct message message = message_of(data + at);
        at += HEAD_BYTES;
        if ((size_t)message.size > size - at)
            break;
        void *payload = memcpy(ALLOC(char, message.size), data + at, (size_t)message.size);
        at += (size_t)message.size;
        message.payload = payload;
        bool is_work =
            message.type == MSG_ROWS || message.type == MSG_LOOKUP || message.type == MSG_PUSH;
        if (shard_deliver(&shard, is_work ? worker : lead, &message, &err) != STATUS_OK && is_work)
            shard_forget(&shard, worker);
        free(payload);
        while (shard_advance(&shard))
            continue;
    }
    shard_fini(&shard);
    peers_fini(&peers);
    node_fini(&node);
    return 0;
}
