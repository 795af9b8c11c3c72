#include <fcntl.h>
#include <gnutls/x509.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "common/transport/endpoint.h"
#include "tests/unit/transport/rig.h"

TestSuite(dial, .init = scratch_make, .fini = scratch_remove, .timeout = 60);

/* Dials and says hello. A refusal counts whether it answers the dial or the hello. */
static enum status greet(struct server *server, const struct key *key, bool want_shared_memory)
{
    struct dial dial = dial_of(server, key, want_shared_memory);
    struct link *link = NULL;
    server_start(server);
    enum status status = dial_shard(&dial, &link, &err);
    if (status == STATUS_OK) {
        OK(link_send(link, &(struct message){.type = MSG_HELLO}, &err));
        OK(link_flush(link, &err));
    }
    server_join(server);
    if (status == STATUS_OK && !server->link) {
        struct inbox inbox = {0};
        OK(pump(NULL, link, &inbox, 1));
        status = (enum status)inbox.items[0].header.status;
        error_record(&err, status, "%s", inbox.items[0].text);
        inbox_fini(&inbox);
    }
    link_free(link);
    return status;
}

static void expect_refusal(struct key *at_server, struct key *at_client, const char *words)
{
    for (int want_shared_memory = 0; want_shared_memory < 2; want_shared_memory++) {
        struct server server = {.key = at_server, .has_offer = true};
        server_listen(&server, "127.0.0.1");
        cr_assert_eq(greet(&server, at_client, want_shared_memory), STATUS_REFUSED);
        SAYS(words);
        cr_assert_eq(server.status, STATUS_REFUSED);
        cr_assert_null(server.link);
    }
    key_free(at_server);
    key_free(at_client);
}

Test(dial, another_key_is_refused_on_both_sides)
{
    expect_refusal(random_key(), random_key(), "does not have this process's key");
}

Test(dial, a_client_without_the_key_is_told_so)
{
    expect_refusal(random_key(), NULL, "psd has a key, but the client has none");
}

Test(dial, a_server_without_the_key_is_refused)
{
    expect_refusal(NULL, random_key(), "psd has none");
}

static void expect_tcp(struct server *server)
{
    OK(greet(server, NULL, true));
    cr_assert_not(link_is_shared(server->link));
    link_free(server->link);
}

Test(dial, without_an_offer_the_link_stays_on_tcp)
{
    struct server server = {0};
    server_listen(&server, "localhost");
    expect_tcp(&server);
}

Test(dial, an_offer_from_another_host_leaves_the_link_on_tcp)
{
    struct server server = {.has_offer = true};
    server_listen(&server, "127.0.0.1");
    server.offer.name[0] = 'x';
    expect_tcp(&server);
}

Test(dial, ipv6_loopback_is_reached)
{
    struct server server = {0};
    if (listeners_bind(&server.listeners, &(struct address){"::1", 0}, false, true, &err))
        cr_skip_test("this host has no IPv6 loopback");
    listeners_close(&server.listeners);
    server_listen(&server, "::1");
    server.listeners.bound = (struct address){"localhost", server.listeners.bound.port};
    expect_tcp(&server);
}

Test(dial, the_local_socket_is_no_way_round_the_token)
{
    struct local_offer offer;
    OK(local_offer_open(&offer, &err));
    const struct message firsts[] = {
        {.type = MSG_HELLO},
        {.type = MSG_NOTE, .text = offer.token},
        {.type = MSG_LOCAL, .magic = WIRE_MAGIC},
        {.type = MSG_LOCAL, .text = "0123456789abcdef0123456789abcdef"}};
    for (size_t i = 0; i < COUNT_OF(firsts); i++) {
        struct endpoint endpoint = endpoint_abstract(offer.name);
        int fd = endpoint_socket(&endpoint);
        cr_assert_eq(connect(fd, &endpoint.any, endpoint.size), 0);
        struct pair pair = {.client = link_connect(fd, NULL, true),
                            .server = link_accept(accept_one(offer.fd), NULL, &offer, true)};
        OK(link_send(pair.client, &firsts[i], &err));
        cr_assert_eq(pump(pair.client, pair.server, &(struct inbox){0}, 1), STATUS_REFUSED);
        pair_close(&pair);
    }
    close(offer.fd);
}

/* ---- Peers that are not a working psd ---- */

static int accept_blocking(void *context)
{
    int fd = accept_one(((struct server *)context)->listeners.fds[0]);
    fcntl(fd, F_SETFL, 0);
    return fd;
}

static void *answer_and_close(void *context, const char *bytes, size_t size)
{
    char request[4096];
    int fd = accept_blocking(context);
    recv(fd, request, sizeof request, 0);
    send(fd, bytes, size, MSG_NOSIGNAL);
    close(fd);
    return NULL;
}

static void *die_in_mid_handshake(void *context)
{
    return answer_and_close(context, "\x16\x03\x03\x00\x7a\x02", 6);
}

static void *speak_http(void *context)
{
    return answer_and_close(context, "HTTP/1.1 400\r\n\r\n", 16);
}

static bool certificate_was_offered;

static int note_certificate(gnutls_session_t session, unsigned type, unsigned when,
                            unsigned incoming, const gnutls_datum_t *message)
{
    (void)session, (void)type, (void)when, (void)incoming, (void)message;
    certificate_was_offered = true;
    return 0;
}

static void *offer_certificate(void *context)
{
    gnutls_x509_privkey_t key;
    gnutls_x509_privkey_init(&key);
    gnutls_x509_privkey_generate(key, GNUTLS_PK_ECDSA, 256, 0);
    gnutls_x509_crt_t certificate;
    gnutls_x509_crt_init(&certificate);
    gnutls_x509_crt_set_version(certificate, 3);
    gnutls_x509_crt_set_key(certificate, key);
    gnutls_x509_crt_set_serial(certificate, "\1", 1);
    gnutls_x509_crt_set_dn(certificate, "CN=localhost", NULL);
    gnutls_x509_crt_set_activation_time(certificate, 1);
    gnutls_x509_crt_set_expiration_time(certificate, -1);
    gnutls_x509_crt_sign2(certificate, certificate, key, GNUTLS_DIG_SHA256, 0);
    gnutls_certificate_credentials_t credentials;
    gnutls_certificate_allocate_credentials(&credentials);
    gnutls_certificate_set_x509_key(credentials, &certificate, 1, key);

    gnutls_session_t session;
    gnutls_init(&session, GNUTLS_SERVER | GNUTLS_NO_SIGNAL);
    gnutls_set_default_priority(session);
    gnutls_credentials_set(session, GNUTLS_CRD_CERTIFICATE, credentials);
    gnutls_handshake_set_hook_function(session, GNUTLS_HANDSHAKE_CERTIFICATE_PKT, GNUTLS_HOOK_POST,
                                       note_certificate);
    int fd = accept_blocking(context);
    gnutls_transport_set_int(session, fd);
    gnutls_alert_send_appropriate(session, gnutls_handshake(session));
    close(fd);
    gnutls_deinit(session);
    gnutls_certificate_free_credentials(credentials);
    gnutls_x509_crt_deinit(certificate);
    gnutls_x509_privkey_deinit(key);
    return NULL;
}

static enum status dial_impostor(void *(*impostor)(void *), struct key *key)
{
    struct server server = {0};
    server_listen(&server, "127.0.0.1");
    pthread_create(&server.thread, NULL, impostor, &server);
    struct dial dial = dial_of(&server, key, true);
    enum status status = dial_shard(&dial, &(struct link *){0}, &err);
    server_join(&server);
    key_free(key);
    return status;
}

Test(dial, a_certificate_is_no_substitute_for_the_key)
{
    cr_assert_eq(dial_impostor(offer_certificate, random_key()), STATUS_REFUSED, "%s", err.text);
    cr_assert(certificate_was_offered);
}

Test(dial, a_server_that_dies_in_mid_handshake_is_worth_another_try)
{
    cr_assert_eq(dial_impostor(die_in_mid_handshake, random_key()), STATUS_TIMEOUT);
}

Test(dial, another_service_is_refused)
{
    cr_assert_eq(dial_impostor(speak_http, random_key()), STATUS_REFUSED);
    SAYS("is not psd");
    cr_assert_eq(dial_impostor(speak_http, NULL), STATUS_REFUSED);
    SAYS("is not psd");
}

static bool after_two_asks(void *context)
{
    return ++*(int *)context > 2;
}

Test(dial, a_silent_server_is_left_at_the_deadline_or_on_request)
{
    struct server server = {0};
    struct link *link;
    server_listen(&server, "127.0.0.1");
    struct dial hurried = dial_of(&server, NULL, true), cancelled = hurried, asked = hurried;
    hurried.timeout_us = MILLISECOND;
    cr_assert_eq(dial_shard(&hurried, &link, &err), STATUS_TIMEOUT);
    cancelled.cancel_fd = eventfd(1, 0);
    cr_assert_eq(dial_shard(&cancelled, &link, &err), STATUS_INTERRUPTED);
    asked.interrupted = after_two_asks;
    asked.context = &(int){0};
    cr_assert_eq(dial_shard(&asked, &link, &err), STATUS_INTERRUPTED);
}

Test(dial, a_closed_port_is_named)
{
    struct server server = {0};
    server_listen(&server, "127.0.0.1");
    shutdown(server.listeners.fds[0], SHUT_RDWR);
    struct dial dial = dial_of(&server, NULL, false);
    cr_assert_eq(dial_shard(&dial, &(struct link *){0}, &err), STATUS_FAILED);
    SAYS("127.0.0.1:");
    SAYS("nothing listens there");
}

Test(dial, pauses_grow_to_a_bound)
{
    cr_assert_eq(dial_pause_us(1), 2 * MILLISECOND);
    cr_assert_gt(dial_pause_us(10), dial_pause_us(9));
    cr_assert_eq(dial_pause_us(INT32_MAX), 200 * MILLISECOND);
}
