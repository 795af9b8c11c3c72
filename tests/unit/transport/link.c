/* What holds for a link of every kind. */
#include <poll.h>
#include <sys/socket.h>

#include "tests/unit/transport/rig.h"

TestSuite(link, .init = scratch_make, .fini = scratch_remove, .timeout = 60);

#define LARGE (12 << 20) /* More than a socket holds. */

static void for_each_kind(void (*check)(struct pair *, struct inbox *))
{
    for (enum pair_kind kind = 0; kind < PAIR_KINDS; kind++) {
        struct pair pair = pair_open(kind);
        struct inbox inbox = {0};
        calls = (struct calls){0};
        check(&pair, &inbox);
        calls.cut = 0;
        inbox_fini(&inbox);
        pair_close(&pair);
    }
}

static struct region *patterned(size_t size)
{
    struct region *region = private_regions.create(size);
    for (size_t i = 0; i < size; i++)
        ((unsigned char *)region->base)[i] = (unsigned char)(i * 2654435761u >> 13);
    return region;
}

static void send_values(struct link *link, const struct region *region, int64_t offset,
                        int64_t size)
{
    struct message values = {.type = MSG_VALUES,
                             .offset = offset,
                             .size = size,
                             .payload = (char *)region->base + offset,
                             .region = region};
    OK(link_send(link, &values, &err));
}

static void check_cuts(struct pair *pair, struct inbox *inbox)
{
    static const size_t cuts[] = {0, 1, 7, 1000};
    static const int64_t sizes[] = {0, 1, 255, 256, 0, 1024, 1025, 16384, 3, 20000, 0, 40};
    struct region *region = patterned(21000);
    for (size_t c = 0; c < COUNT_OF(cuts); c++) {
        calls.cut = cuts[c];
        for (size_t i = 0; i < COUNT_OF(sizes); i++)
            send_values(pair->client, region, (int64_t)i, sizes[i]);
        OK(pump(pair->client, pair->server, inbox, COUNT_OF(sizes)));
        for (size_t i = 0; i < COUNT_OF(sizes); i++) {
            const struct seen *seen = &inbox->items[i];
            cr_assert(seen->header.offset == (int64_t)i && seen->header.size == sizes[i]);
            cr_assert(!sizes[i] || memcmp(seen->payload, (char *)region->base + i, sizes[i]) == 0);
        }
        cr_assert_eq(inbox->placed, 9);
        inbox_fini(inbox);
    }
    private_regions.destroy(region);
}

Test(link, messages_survive_short_reads_and_writes)
{
    for_each_kind(check_cuts);
}

static void check_spill(struct pair *pair, struct inbox *inbox)
{
    struct region *region = patterned(LARGE), *original = patterned(LARGE);
    inbox->tensor = calloc(1, LARGE);
    for (int64_t offset = 0; offset < LARGE; offset += LARGE / 96)
        send_values(pair->server, region, offset, LARGE / 96);
    OK(link_flush(pair->server, &err));
    size_t unsent = link_unsent(pair->server);
    cr_assert_gt(unsent, 0);
    OK(link_spill(pair->server, &err));
    cr_assert_eq(link_unsent(pair->server), unsent);
    private_regions.destroy(region);

    OK(pump(pair->server, pair->client, inbox, 96));
    cr_assert_eq(memcmp(inbox->tensor, original->base, LARGE), 0);
    cr_assert_eq(inbox->items[1].header.payload, inbox->tensor + LARGE / 96);
    cr_assert_eq(link_unsent(pair->server), 0);
    free(inbox->tensor);
    private_regions.destroy(original);
}

Test(link, a_blocked_write_goes_on_after_a_spill)
{
    for_each_kind(check_spill);
}

static void check_steady_state(struct pair *pair, struct inbox *inbox)
{
    struct region *region = patterned(1500);
    for (size_t step = 1; step <= 3; step++) {
        calls = (struct calls){0};
        send_values(pair->server, region, 0, 1500);
        OK(link_send(pair->server, &(struct message){.type = MSG_ACK}, &err));
        OK(link_send(pair->server, &(struct message){.type = MSG_ASSIGN}, &err));
        OK(pump(pair->server, pair->client, inbox, 3 * step));
    }
    cr_assert_eq(calls.writes, 1);
    cr_assert_eq(calls.reads, 1);
    cr_assert_eq(calls.reallocs, 0);
    private_regions.destroy(region);
}

Test(link, a_small_step_costs_one_write_one_read_and_no_memory)
{
    for_each_kind(check_steady_state);
}

static void check_many(struct pair *pair, struct inbox *inbox)
{
    for (int64_t id = 0; id < 5000; id++)
        OK(link_send(pair->client, &(struct message){.type = MSG_GONE, .id = id}, &err));
    OK(pump(pair->client, pair->server, inbox, 5000));
    for (int64_t id = 0; id < 5000; id++)
        cr_assert_eq(inbox->items[id].header.id, id);
}

Test(link, nothing_is_left_where_polling_cannot_see_it)
{
    for_each_kind(check_many);
}

static void check_last_words(struct pair *pair, struct inbox *inbox)
{
    OK(link_send(pair->server, &(struct message){.type = MSG_ERROR, .text = "goodbye"}, &err));
    OK(link_flush(pair->server, &err));
    link_close(pair->server);
    for (int i = 0; i < 2; i++) {
        OK(link_send(pair->client, &(struct message){.type = MSG_PING}, &err));
        OK(link_flush(pair->client, &err));
        poll(&(struct pollfd){.fd = link_fd(pair->client)}, 1, -1);
    }
    cr_assert_eq(pump(NULL, pair->client, inbox, 2), STATUS_FAILED);
    cr_assert_eq(inbox->count, 1);
    cr_assert_str_eq(inbox->items[0].text, "goodbye");
}

Test(link, writing_to_a_peer_that_left_does_not_lose_its_last_words)
{
    for_each_kind(check_last_words);
}

static void check_stop(struct pair *pair, struct inbox *inbox)
{
    for (int i = 0; i < 3; i++)
        OK(link_send(pair->client, &(struct message){.type = MSG_PING}, &err));
    inbox->stop_at = 1;
    OK(pump(pair->client, pair->server, inbox, 1));
    struct link_receiver receiver = inbox_receiver(inbox);
    OK(link_receive(pair->server, &receiver, &err));
    cr_assert_eq(inbox->count, 1);

    OK(link_send(pair->server, &(struct message){.type = MSG_PONG}, &err));
    OK(pump(pair->server, pair->client, inbox, 2));
    cr_assert_eq(inbox->items[1].header.type, MSG_PONG);
}

Test(link, a_receiver_can_end_reading_and_still_answer)
{
    for_each_kind(check_stop);
}

static void check_document_limit(struct pair *pair, struct inbox *inbox)
{
    struct region *region = patterned(WIRE_DOCUMENT_MAX + 1);
    send_values(pair->client, region, 0, WIRE_DOCUMENT_MAX);
    send_values(pair->client, region, 0, WIRE_DOCUMENT_MAX + 1);
    cr_assert_eq(pump(pair->client, pair->server, inbox, 2), STATUS_INVALID);
    SAYS("the limit is 8388608");
    cr_assert_eq(inbox->count, 1);
    cr_assert_eq(memcmp(inbox->items[0].payload, region->base, WIRE_DOCUMENT_MAX), 0);
    private_regions.destroy(region);
}

Test(link, its_own_buffer_takes_a_document_up_to_the_limit)
{
    for_each_kind(check_document_limit);
}

static void check_late_local(struct pair *pair, struct inbox *inbox)
{
    OK(link_send(pair->client, &(struct message){.type = MSG_LOCAL, .magic = WIRE_MAGIC}, &err));
    cr_assert_eq(pump(pair->client, pair->server, inbox, 1), STATUS_INVALID);
}

Test(link, only_the_first_message_may_ask_for_shared_memory)
{
    for_each_kind(check_late_local);
}

Test(link, bytes_slipped_into_tls_end_the_link)
{
    struct pair pair = pair_open(PAIR_TLS);
    struct inbox inbox = {0};
    char record[5 + 32] = {0x17, 3, 3, 0, 32};
    cr_assert_eq(send(link_fd(pair.client), record, sizeof record, 0), sizeof record);
    cr_assert_eq(pump(NULL, pair.server, &inbox, 1), STATUS_FAILED);
    pair_close(&pair);
}
