#include "daemon/host/notify.h"

#include <criterion/criterion.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <sys/un.h>

#include "common/base/util.h"

TestSuite(notify, .timeout = 60);

Test(notify, outside_systemd_there_is_no_watchdog_and_no_socket)
{
    unsetenv("WATCHDOG_USEC");
    unsetenv("LISTEN_FDS");
    cr_expect_eq(notify_watchdog_interval_us(), 0);
    cr_expect_eq(notify_listen_fds(), 0);
}

#ifdef HAVE_SYSTEMD

Test(notify, watchdog_is_fed_twice_in_its_period)
{
    unsetenv("WATCHDOG_PID");
    setenv("WATCHDOG_USEC", "8000000", 1);
    cr_expect_eq(notify_watchdog_interval_us(), 4 * SECOND);
}

Test(notify, each_call_sends_one_assignment)
{
    /* Binding to no name makes the kernel choose an abstract one. */
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    socklen_t size = sizeof address;
    int fd = socket(AF_UNIX, SOCK_DGRAM, 0);
    cr_assert(fd >= 0 && bind(fd, (struct sockaddr *)&address, sizeof address.sun_family) == 0 &&
              getsockname(fd, (struct sockaddr *)&address, &size) == 0);
    address.sun_path[0] = '@';
    setenv("NOTIFY_SOCKET", address.sun_path, 1);

    notify_ready();
    notify_status("step 3\nMAINPID=1");
    notify_watchdog();
    notify_stopping();
    static const char *const expected[] = {"READY=1", "STATUS=step 3\\x0aMAINPID=1", "WATCHDOG=1",
                                           "STOPPING=1"};
    for (size_t i = 0; i < COUNT_OF(expected); i++) {
        char message[64] = "";
        recv(fd, message, sizeof message - 1, MSG_DONTWAIT);
        cr_expect_str_eq(message, expected[i]);
    }
}

#endif
