/* The offloaded records, against a peer that uses GnuTLS's own, as released ones do. */
#include "common/transport/records.h"

#include <endian.h>

#include "tests/unit/transport/rig.h"

#define SIZE 100000

static struct key *key;
static struct records ours, theirs; /* Of theirs, only the session and the queues are used. */
static bool they_offload_too;
static size_t their_limit = RECORD_MAX;
static char sent[SIZE], got[SIZE + 1];

static void carry(struct records *from, struct records *to)
{
    cr_assert(fifo_reserve(&to->in, from->out.size));
    fifo_append(&to->in, fifo_head(&from->out), from->out.size);
    theirs.offered = theirs.in.size;
    fifo_consume(&from->out, from->out.size);
}

static void start(struct records *records, bool is_server)
{
    gnutls_session_t session;
    OK(key_start_session(key, is_server, &session, &err));
    records_init(records, session);
}

static void connect_afresh(bool we_serve)
{
    if (ours.session) {
        records_fini(&ours);
        records_fini(&theirs);
    }
    start(&ours, we_serve);
    start(&theirs, !we_serve);
    cr_assert_eq(gnutls_record_set_max_recv_size(theirs.session, their_limit), 0);
    int our_result = GNUTLS_E_AGAIN, their_result = GNUTLS_E_AGAIN;
    for (int round = 0; round < 10; round++) {
        our_result = our_result == GNUTLS_E_AGAIN ? records_shake_hands(&ours) : our_result;
        carry(&ours, &theirs);
        if (their_result == GNUTLS_E_AGAIN)
            their_result =
                they_offload_too ? records_shake_hands(&theirs) : gnutls_handshake(theirs.session);
        carry(&theirs, &ours);
    }
    cr_assert(our_result == 0 && their_result == 0);
}

static void set_up(void)
{
    scratch_make();
    key = random_key();
    for (size_t i = 0; i < SIZE; i++)
        sent[i] = (char)(i * 2654435761u >> 13);
    connect_afresh(true);
}

static void tear_down(void)
{
    records_fini(&ours);
    records_fini(&theirs);
    key_free(key);
    scratch_remove();
}

TestSuite(records, .init = set_up, .fini = tear_down, .timeout = 60);

static void they_send(const char *bytes, size_t size, size_t padding)
{
    for (size_t done = 0; done < size;) {
        ssize_t taken = gnutls_record_send2(theirs.session, bytes + done,
                                            MIN_OF(size - done, RECORD_MAX - padding), padding, 0);
        cr_assert_gt(taken, 0);
        done += (size_t)taken;
    }
    carry(&theirs, &ours);
}

/* Reads into `got`, `room` bytes at a time, until there is no more. Returns why there is not. */
static int we_read(size_t room, size_t *size)
{
    int result = 0;
    memset(got, 0, sizeof got);
    for (*size = 0; result == 0;) {
        struct transfer transfer;
        transfer_init(&transfer);
        transfer_add(&transfer, got + *size, MIN_OF(room, sizeof got - *size));
        result = records_read(&ours, &transfer);
        cr_assert(result != 0 || transfer.moved > 0);
        *size += transfer.moved;
    }
    return result;
}

static void check_we_read(size_t size, size_t room)
{
    size_t count;
    cr_assert_eq(we_read(room, &count), GNUTLS_E_AGAIN);
    cr_assert(count == size && memcmp(got, sent, size) == 0);
}

/* Sends the start of `sent` in parts of the given size. */
static void we_send(size_t size, size_t part)
{
    struct transfer transfer;
    transfer_init(&transfer);
    for (size_t at = 0; at < size; at += part)
        transfer_add(&transfer, sent + at, MIN_OF(part, size - at));
    while (transfer.moved < size)
        cr_assert_eq(records_write(&ours, &transfer), 0);
    carry(&ours, &theirs);
}

static void check_they_read(size_t size)
{
    size_t count = 0;
    memset(got, 0, sizeof got);
    while (theirs.in.size > 0) {
        ssize_t result = gnutls_record_recv(theirs.session, got + count, sizeof got - count);
        cr_assert(result > 0 || result == GNUTLS_E_AGAIN, "%s", gnutls_strerror((int)result));
        count += (size_t)MAX_OF(result, 0);
    }
    cr_assert(count == size && memcmp(got, sent, size) == 0);
}

static void check_both_ways(size_t size, size_t part)
{
    they_send(sent, size, 0);
    check_we_read(size, part);
    we_send(size, MAX_OF(part, size / TRANSFER_PARTS_MAX + 1));
    check_they_read(size);
}

/* Stands for a link that has carried so many records each way. */
static void age(uint64_t count)
{
    uint64_t sequence = htobe64(count);
    ours.reading.sequence = ours.writing.sequence = count;
    for (unsigned reads = 0; reads < 2; reads++)
        cr_assert_eq(gnutls_record_set_state(theirs.session, reads, (void *)&sequence), 0);
}

Test(records, data_of_any_size_crosses_both_ways)
{
    static const size_t sizes[] = {1, 15, 16, 17, 4096, 4097, 16383, 16384, 16385, 16386, SIZE};
    for (int we_serve = 0; we_serve < 2; we_serve++) {
        connect_afresh(we_serve);
        for (size_t i = 0; i < COUNT_OF(sizes) * COUNT_OF(sizes); i++)
            check_both_ways(sizes[i / COUNT_OF(sizes)], sizes[i % COUNT_OF(sizes)]);
        cr_assert_gt(ours.writing.sequence, UINT8_MAX);
    }
}

Test(records, only_the_first_long_record_passes_through_the_session)
{
    we_send(SIZE, SIZE);
    check_they_read(SIZE);
    check_both_ways(SIZE, SIZE);
    for (unsigned reads = 0; reads < 2; reads++) {
        uint64_t sequence;
        gnutls_record_get_state(ours.session, reads, NULL, NULL, NULL, (void *)&sequence);
        cr_assert_eq(be64toh(sequence), reads ? 0 : 1);
    }
}

Test(records, a_long_part_is_decrypted_where_it_belongs)
{
    size_t size = 5 * RECORD_MAX + 9000;
    we_send(size, size);
    /* Our own records are read back, under the key that wrote them. */
    struct records reader = {.in = theirs.in, .reading = ours.writing};
    reader.reading.sequence = 0;
    struct transfer transfer;
    transfer_init(&transfer);
    transfer_add(&transfer, got, size);
    cr_assert_eq(records_read(&reader, &transfer), 0);
    cr_assert(transfer.moved == size - 1 && memcmp(got, sent, size - 1) == 0);
    cr_assert(!reader.opened.memory && got[size] == 0);
}

Test(records, a_peer_that_asks_for_short_records_gets_them)
{
    their_limit = 1000;
    for (int we_serve = 0; we_serve < 2; we_serve++) {
        connect_afresh(we_serve);
        check_both_ways(SIZE, SIZE);
        cr_assert_eq(gnutls_session_key_update(theirs.session, GNUTLS_KU_PEER), 0);
        check_both_ways(SIZE, 3000);
    }
}

Test(records, padding_is_removed)
{
    static const size_t paddings[] = {1, 16, 9000};
    for (size_t i = 0; i < 2 * COUNT_OF(paddings); i++) {
        they_send(sent, SIZE, paddings[i / 2]);
        check_we_read(SIZE, i % 2 ? SIZE : 100);
        check_both_ways(SIZE, SIZE);
    }
}

Test(records, a_worn_key_is_changed)
{
    age(RECORDS_A_KEY - 2);
    check_both_ways(SIZE, SIZE);
    cr_assert(ours.writing.sequence < 10 && ours.reading.sequence > RECORDS_A_KEY);
    check_both_ways(SIZE, SIZE);
}

/* GnuTLS does so after 2^24 records, which a fast job reaches within the hour. */
Test(records, the_peer_may_change_its_key)
{
    age((1 << 24) - 5);
    they_send(sent, SIZE, 0);
    check_we_read(SIZE, SIZE);
    cr_assert_lt(ours.reading.sequence, 10);
    check_both_ways(SIZE, SIZE);
}

Test(records, our_key_changes_only_if_the_peer_asks)
{
    for (unsigned asks = 0; asks < 2; asks++) {
        age(1000);
        cr_assert_eq(gnutls_session_key_update(theirs.session, asks ? GNUTLS_KU_PEER : 0), 0);
        check_both_ways(SIZE, SIZE);
        cr_assert_lt(ours.reading.sequence, 1000);
        cr_assert_eq(ours.writing.sequence < 1000, asks);
        cr_assert_not(ours.may_owe_answer);
    }
}

Test(records, two_of_ours_change_their_keys_at_once)
{
    they_offload_too = true;
    connect_afresh(true);
    struct records *sides[] = {&ours, &theirs};
    for (int round = 0; round < 3; round++) {
        for (int i = 0; i < 2; i++) {
            sides[i]->writing.sequence = sides[!i]->reading.sequence = RECORDS_A_KEY - 2;
            struct transfer transfer;
            transfer_init(&transfer);
            transfer_add(&transfer, sent, SIZE);
            while (transfer.moved < SIZE)
                cr_assert_eq(records_write(sides[i], &transfer), 0);
            carry(sides[i], sides[!i]);
        }
        for (int i = 0; i < 2; i++) {
            struct transfer transfer;
            transfer_init(&transfer);
            transfer_add(&transfer, memset(got, 0, sizeof got), sizeof got);
            cr_assert_eq(records_read(sides[i], &transfer), GNUTLS_E_AGAIN);
            cr_assert(transfer.moved == SIZE && memcmp(got, sent, SIZE) == 0);
            cr_assert(sides[i]->reading.sequence < 10 && sides[i]->writing.sequence < 10);
        }
    }
}

/* The bytes before the fault are handed over, and none after it. */
static void check_fails_after(size_t size)
{
    size_t count;
    int result = we_read(SIZE, &count);
    cr_assert(result != GNUTLS_E_AGAIN && count == size, "%d after %zu", result, count);
    cr_assert_neq(we_read(SIZE, &count), GNUTLS_E_AGAIN);
    cr_assert_eq(count, 0);
}

Test(records, any_changed_byte_ends_the_session)
{
    enum { CONTENT = 20, RECORD = 5 + CONTENT + 1 + 16 };
    for (size_t at = 0; at < RECORD; at++) {
        connect_afresh(true);
        they_send(sent, CONTENT, 0);
        they_send(sent, CONTENT, 0);
        they_send(sent, 1000, 0);
        ((char *)fifo_head(&ours.in))[RECORD + at] ^= 1;
        check_fails_after(CONTENT);
    }
}

Test(records, a_repeated_or_missing_record_ends_the_session)
{
    they_send(sent, 20, 0);
    size_t size = ours.in.size;
    cr_assert(fifo_reserve(&ours.in, size));
    fifo_append(&ours.in, fifo_head(&ours.in), size);
    check_fails_after(20);

    connect_afresh(true);
    they_send(sent, 20, 0);
    they_send(sent, 20, 0);
    fifo_consume(&ours.in, size);
    check_fails_after(0);
}

Test(records, an_impossible_head_is_refused_without_waiting_for_its_record)
{
    static const unsigned char heads[][5] = {
        {23, 3, 3, 0, 16}, {23, 3, 3, 0x40, 18}, {21, 3, 3, 0, 20}};
    for (size_t i = 0; i < COUNT_OF(heads); i++) {
        connect_afresh(true);
        cr_assert(fifo_reserve(&ours.in, sizeof heads[i]));
        fifo_append(&ours.in, heads[i], sizeof heads[i]);
        check_fails_after(0);
    }
}

Test(records, an_alert_ends_the_session)
{
    they_send(sent, 20, 0);
    cr_assert_eq(gnutls_bye(theirs.session, GNUTLS_SHUT_WR), 0);
    carry(&theirs, &ours);
    check_fails_after(20);

    struct transfer transfer;
    transfer_init(&transfer);
    transfer_add(&transfer, sent, 20);
    cr_assert_lt(records_write(&ours, &transfer), 0);
    cr_assert(transfer.moved == 0 && ours.out.size == 0);
}
