#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#include "common/transport/loans.h"
#include "common/transport/stream.h"
#include "tests/unit/transport/rig.h"

static struct pair pair;
static struct inbox inbox;
static struct region *region;

static void set_up(void)
{
    scratch_make();
    pair = pair_open(PAIR_SHARED);
    region = shareable_regions.create(4096);
    cr_assert_geq(region->fd, 0);
}

static void tear_down(void)
{
    scratch_remove();
    inbox_fini(&inbox);
    pair_close(&pair);
    shareable_regions.destroy(region);
}

TestSuite(loans, .init = set_up, .fini = tear_down, .timeout = 60);

static void lend(const struct region *from, size_t offset, int64_t size)
{
    struct message push = {
        .type = MSG_PUSH, .size = size, .payload = (char *)from->base + offset, .region = from};
    OK(link_send(pair.client, &push, &err));
}

/* Writes a header past the sending link, which would never make it. */
static enum status forge(int fd, int64_t id, int64_t offset, int64_t size)
{
    char head[WIRE_HEADER_MAX + WIRE_PREFIX_MAX];
    struct message push = {
        .type = MSG_PUSH, .lent_region = id, .lent_offset = offset, .size = size};
    struct transfer transfer;
    transfer_init(&transfer);
    transfer_add(&transfer, head, message_encode(&push, head));
    transfer.passed_fd = fd;
    OK(unix_stream.write(&(struct stream){.fd = link_fd(pair.client)}, &transfer, &err));
    return pump(NULL, pair.server, &inbox, inbox.count + 1);
}

Test(loans, a_lent_payload_is_the_senders_own_memory_even_after_a_close)
{
    lend(region, 64, 8);
    OK(pump(pair.client, pair.server, &inbox, 1));
    link_close(pair.server);
    memcpy((char *)region->base + 64, "changed", 8);
    cr_assert(inbox.items[0].header.borrowed);
    cr_assert_eq(inbox.placed, 0);
    cr_assert_str_eq(inbox.items[0].header.payload, "changed");
}

Test(loans, regions_stay_apart_however_reads_and_writes_are_cut)
{
    for (calls.cut = 0; calls.cut < 40; calls.cut += 3) {
        struct region *regions[5];
        for (size_t i = 0; i < COUNT_OF(regions); i++) {
            regions[i] = shareable_regions.create(4);
            *(int32_t *)regions[i]->base = (int32_t)i;
        }
        for (size_t i = 0; i < 15; i++)
            lend(regions[i * 3 % 5], 0, 4);
        for (size_t i = 0; i < COUNT_OF(regions); i++)
            shareable_regions.destroy(regions[i]);
        OK(pump(pair.client, pair.server, &inbox, 15));
        for (size_t i = 0; i < 15; i++)
            cr_assert(inbox.items[i].header.borrowed &&
                      *(int32_t *)inbox.items[i].payload == (int32_t)(i * 3 % 5));
        inbox_fini(&inbox);
    }
}

Test(loans, a_misaligned_payload_goes_as_bytes)
{
    memcpy(region->base, "abcdef", 7);
    lend(region, 2, 5);
    OK(pump(pair.client, pair.server, &inbox, 1));
    cr_assert_not(inbox.items[0].header.borrowed);
    cr_assert_str_eq(inbox.items[0].payload, "cdef");
}

Test(loans, past_the_limit_a_sender_copies_and_a_receiver_refuses)
{
    struct region alias = *region;
    for (alias.id = 1; alias.id <= LOANS_MAX + 1; alias.id++) {
        lend(&alias, 0, 4);
        OK(pump(pair.client, pair.server, &inbox, 1));
        cr_assert_eq(inbox.items[0].header.borrowed, alias.id <= LOANS_MAX);
        inbox_fini(&inbox);
    }
    cr_assert_eq(forge(region->fd, alias.id, 0, 4), STATUS_INVALID);
    SAYS("more than 8192 regions");
}

Test(loans, a_payload_must_lie_aligned_inside_its_region)
{
    static const int64_t bad[][2] = {{4096, 1}, {0, 4097},      {-4, 4},
                                     {2, 4},    {4, INT64_MAX}, {INT64_MAX - 3, 8}};
    for (size_t i = 0; i < COUNT_OF(bad); i++) {
        OK(forge(region->fd, 1, 4092, 4));
        cr_assert_eq(forge(-1, 1, bad[i][0], bad[i][1]), STATUS_INVALID);
        SAYS("outside their region");
        pair_close(&pair);
        pair = pair_open(PAIR_SHARED);
    }
}

Test(loans, memory_that_could_shrink_is_refused)
{
    int fd = memfd_create("unsealed", 0);
    cr_assert_eq(ftruncate(fd, 4096), 0);
    cr_assert_eq(forge(fd, 1, 0, 4), STATUS_INVALID);
    SAYS("could shrink");
    close(fd);
}

Test(loans, a_region_without_a_descriptor_is_refused)
{
    cr_assert_eq(forge(-1, 7, 0, 4), STATUS_INVALID);
    SAYS("region 7 was never lent");
}

Test(loans, descriptors_cannot_pile_up)
{
    OK(forge(region->fd, 0, 0, 0));
    OK(forge(region->fd, 0, 0, 0));
    cr_assert_eq(forge(region->fd, 0, 0, 0), STATUS_INVALID);
}

Test(loans, tcp_copies_shareable_memory_and_refuses_lent_fields)
{
    pair_close(&pair);
    pair = pair_open(PAIR_TCP);
    lend(region, 0, 4096);
    OK(pump(pair.client, pair.server, &inbox, 1));
    cr_assert_not(inbox.items[0].header.borrowed);
    cr_assert_eq(forge(-1, 1, 0, 4), STATUS_INVALID);
    SAYS("over TCP");
}

Test(loans, a_peer_can_neither_write_nor_shrink_a_region)
{
    cr_assert_eq(mmap(NULL, 4096, PROT_WRITE, MAP_SHARED, region->fd, 0), MAP_FAILED);
    cr_assert_eq(write(region->fd, "x", 1), -1);
    cr_assert_eq(ftruncate(region->fd, 0), -1);
}

Test(loans, tight_limits_give_private_memory)
{
    static const int resources[] = {RLIMIT_NOFILE, RLIMIT_FSIZE};
    for (size_t i = 0; i < COUNT_OF(resources); i++) {
        struct rlimit before;
        getrlimit(resources[i], &before);
        setrlimit(resources[i], &(struct rlimit){2, before.rlim_max});
        struct region *fallback = shareable_regions.create(4096);
        setrlimit(resources[i], &before);
        cr_assert_eq(fallback->fd, -1);
        cr_assert_gt(fallback->id, region->id);
        shareable_regions.destroy(fallback);
    }
}

Test(loans, no_descriptor_outlives_its_links)
{
    int before = open_descriptors();
    struct region unsent = *region;
    unsent.id++;
    lend(region, 0, 4);
    OK(pump(pair.client, pair.server, &inbox, 1));
    cr_assert_eq(open_descriptors(), before);
    OK(forge(region->fd, 0, 0, 0));
    lend(&unsent, 0, 4);
    pair_close(&pair);
    pair = (struct pair){0};
    cr_assert_eq(open_descriptors(), before - 2);
}
