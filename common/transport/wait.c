#include "common/transport/wait.h"

#include <errno.h>
#include <poll.h>
#include <string.h>

#include "common/base/system.h"
#include "common/base/util.h"

#define ASK_EVERY_US (100 * MILLISECOND)

enum status wait_for_fd(int fd, short events, const struct patience *patience, struct error *err)
{
    for (;;) {
        if (patience->interrupted && patience->interrupted(patience->context))
            return error_set(err, STATUS_INTERRUPTED, "interrupted");
        int64_t left_us = patience->deadline_us - system_now_us();
        int64_t wait_us =
            MAX_OF(0, patience->interrupted ? MIN_OF(left_us, ASK_EVERY_US) : left_us);
        struct timespec timeout = {wait_us / SECOND, wait_us % SECOND * 1000};
        struct pollfd watched[] = {{.fd = fd, .events = events},
                                   {.fd = patience->cancel_fd, .events = POLLIN}};
        if (ppoll(watched, COUNT_OF(watched), &timeout, NULL) < 0 && errno != EINTR)
            return error_set(err, STATUS_FAILED, "poll: %s", strerror(errno));
        if (watched[1].revents)
            return error_set(err, STATUS_INTERRUPTED, "interrupted");
        if (watched[0].revents)
            return STATUS_OK;
        if (left_us <= 0)
            return error_set(err, STATUS_TIMEOUT, "no answer");
    }
}

enum status wait_for_link(struct link *link, const struct link_receiver *receiver,
                          const struct patience *patience, struct error *err)
{
    enum status status = link_flush(link, err);
    short events = POLLIN | (link_unsent(link) > 0 ? POLLOUT : 0);
    if (status == STATUS_OK)
        status = wait_for_fd(link_fd(link), events, patience, err);
    return status == STATUS_OK ? link_receive(link, receiver, err) : status;
}
