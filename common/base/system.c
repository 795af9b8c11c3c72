#include "common/base/system.h"

#include <fcntl.h>
#include <sys/random.h>
#include <time.h>
#include <unistd.h>

#include "common/base/util.h"

int64_t system_now_us(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * SECOND + now.tv_nsec / 1000;
}

int64_t system_random_id(void)
{
    uint64_t bits = 0;
    /* A request this small fails only when a signal comes before the kernel's pool is ready. */
    while (getrandom(&bits, sizeof bits, 0) != sizeof bits || bits >> 1 == 0)
        continue;
    return (int64_t)(bits >> 1);
}

void system_hold_standard_descriptors(void)
{
    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
        if (fcntl(fd, F_GETFD) < 0) /* It is the lowest free one, so open takes it. */
            open("/dev/null", fd == STDIN_FILENO ? O_WRONLY : O_RDONLY);
}
