#include <fcntl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "common/transport/endpoint.h"
#include "tests/unit/transport/rig.h"

TestSuite(listen, .init = scratch_make, .fini = scratch_remove, .timeout = 60);

Test(listen, every_address_of_a_name_gets_the_same_port)
{
    struct listeners listeners;
    OK(listeners_bind(&listeners, &(struct address){"localhost", 0}, false, true, &err));
    cr_assert(listeners.loopback_only && listeners.count > 0 && listeners.bound.port > 0);
    for (size_t i = 0; i < listeners.count; i++) {
        struct endpoint endpoint;
        cr_assert(endpoint_of_socket(listeners.fds[i], &endpoint));
        cr_assert(endpoint_is_loopback(&endpoint));
        cr_assert_eq(endpoint_port(&endpoint), listeners.bound.port);
    }
}

Test(listen, a_port_is_shared_only_on_request)
{
    struct listeners first, second;
    OK(listeners_bind(&first, &(struct address){"127.0.0.1", 0}, true, true, &err));
    cr_assert_eq(listeners_bind(&second, &first.bound, false, true, &err), STATUS_INVALID);
    SAYS("in use");
    cr_assert_eq(second.count, 0);
    OK(listeners_bind(&second, &first.bound, true, true, &err));
    cr_assert_eq(second.bound.port, first.bound.port);
}

Test(listen, beyond_loopback_needs_security)
{
    static const struct address wide[] = {{"0.0.0.0", 0}, {"::", 0}};
    for (size_t i = 0; i < COUNT_OF(wide); i++) {
        struct listeners listeners;
        cr_assert_eq(listeners_bind(&listeners, &wide[i], false, true, &err), STATUS_INVALID);
        SAYS("security.key_file");
        cr_assert_eq(listeners.count, 0);
    }
}

Test(listen, only_a_tcp_listener_is_adopted)
{
    struct listeners listeners = {0};
    struct local_offer offer;
    OK(local_offer_open(&offer, &err));
    cr_assert_eq(listeners_adopt(&listeners, offer.fd, true, &err), STATUS_INVALID);
    cr_assert_eq(listeners_adopt(&listeners, -1, true, &err), STATUS_INVALID);

    struct endpoints loopback;
    OK(endpoints_resolve(&(struct address){"127.0.0.1", 0}, NULL, &loopback, &err));
    int fd = socket(AF_INET, SOCK_STREAM, 0);
    cr_assert_eq(bind(fd, &loopback.items[0].any, loopback.items[0].size), 0);
    cr_assert_eq(listeners_adopt(&listeners, fd, true, &err), STATUS_INVALID);
    cr_assert_eq(listen(fd, 1), 0);
    OK(listeners_adopt(&listeners, fd, true, &err));
    cr_assert_str_eq(listeners.bound.host, "127.0.0.1");
    cr_assert(listeners.count == 1 && listeners.bound.port > 0 && listeners.loopback_only);
    cr_assert(fcntl(fd, F_GETFL) & O_NONBLOCK && fcntl(fd, F_GETFD) & FD_CLOEXEC);
}

Test(listen, a_name_goes_through_the_resolver)
{
    struct patience patience = {.deadline_us = NEVER, .cancel_fd = -1};
    struct endpoints found;
    OK(endpoints_resolve(&(struct address){"LOCALHOST", 7}, &patience, &found, &err));
    cr_assert(found.count > 0 && endpoint_is_loopback(&found.items[0]));
    cr_assert_eq(endpoint_port(&found.items[0]), 7);
}

static enum status look_up(const char *dir, int port, struct address *out)
{
    struct address configured[] = {{"unused", 1}, {"localhost", port}};
    struct config config = {.cluster = {.ps = configured, .address_dir = (char *)dir}};
    return address_look_up(&config, 1, out, &err);
}

Test(listen, a_published_address_is_found_until_it_is_withdrawn)
{
    const char *dir = scratch_path("new/run");
    struct address found;
    cr_assert_eq(look_up(NULL, 0, &found), STATUS_INVALID);
    cr_assert_eq(look_up(dir, 0, &found), STATUS_FAILED);
    OK(address_publish(dir, 1, &(struct address){"::1", 4242}, &err));
    OK(look_up(dir, 9, &found));
    cr_assert_str_eq(found.host, "::1");
    cr_assert_eq(found.port, 4242);
    address_withdraw(dir, 1);
    OK(look_up(dir, 9, &found));
    cr_assert_eq(found.port, 9);
    cr_assert_eq(rmdir(dir), 0);
}

Test(listen, a_wildcard_is_published_as_the_hosts_name)
{
    struct address found, own;
    gethostname(own.host, sizeof own.host);
    OK(address_publish(scratch, 1, &(struct address){"0.0.0.0", 4242}, &err));
    OK(look_up(scratch, 0, &found));
    cr_assert_str_eq(found.host, own.host);
}

Test(listen, another_process_cannot_withdraw_a_living_ones_address)
{
    OK(address_publish(scratch, 1, &(struct address){"localhost", 4242}, &err));
    pid_t predecessor = fork();
    if (predecessor == 0) {
        address_withdraw(scratch, 1);
        _exit(0);
    }
    cr_assert_eq(waitpid(predecessor, NULL, 0), predecessor);
    OK(look_up(scratch, 0, &(struct address){0}));
}

Test(listen, a_damaged_address_file_is_waited_out)
{
    scratch_write("ps-1", "nonsense\n");
    cr_assert_eq(look_up(scratch, 0, &(struct address){0}), STATUS_FAILED);
    SAYS("ps-1 does not hold HOST:PORT");
}
