#include <criterion/criterion.h>

#include "common/transport/regions.h"
#include "daemon/core/shard/shard.h"

static size_t fill_the_window(void *answers, const struct message *message)
{
    *(int *)answers += message->type == MSG_FOUND;
    return SEND_WINDOW_BYTES;
}

static void run_all(void *context, void (*work)(void *, size_t), void *argument, size_t count,
                    size_t elements)
{
    (void)context, (void)elements;
    for (size_t i = 0; i < count; i++)
        work(argument, i);
}

/* No other event need follow, as the worker is waiting for just these. */
Test(lookups, wait_while_a_connection_is_full_and_go_on_as_it_drains)
{
    static const char declared[] =
        "{\"rows\": {\"train\": 9}, \"tables\": [{\"name\": \"a\", \"width\": 1}]}";
    struct config config = {.cluster = {.shards = 1, .workers = 1},
                            .sync.slots = 1,
                            .job = "test",
                            .train = {.enabled = true, .steps = 1, .batch_size = 4}};
    struct server_host host = {.send = fill_the_window,
                               .shareable = &private_regions,
                               .unshared = &private_regions,
                               .parallel = {run_all, NULL}};
    struct peers peers = {0};
    struct node node;
    struct shard shard = {.node = &node};
    struct error err;
    int answers = 0;
    node_init(&node, &config, &(struct server_options){0}, &host, &peers, NULL);
    struct peer *lead = peer_new(&node, &answers, PEER_LEAD, false),
                *worker = peer_new(&node, &answers, PEER_NEW, false);
    shard_link(&shard, lead);
    shard_deliver(&shard, lead,
                  &(struct message){.type = MSG_ORDER,
                                    .order = ORDER_BEGIN,
                                    .step = STEP_INIT,
                                    .payload = declared,
                                    .size = sizeof declared - 1},
                  &err);
    peer_welcome(worker, (struct message){.type = MSG_WELCOME});
    struct message lookup = {.type = MSG_LOOKUP, .payload = &(int64_t){7}, .size = sizeof(int64_t)};
    cr_assert_eq(shard_deliver(&shard, worker, &lookup, &err), STATUS_OK);
    shard_advance(&shard);
    cr_assert_eq(answers, 0);
    peer_drained(worker);
    shard_feed(&shard, worker);
    cr_assert_eq(answers, 1);
    shard_fini(&shard);
    peers_fini(&peers);
    node_fini(&node);
}
