/* Preloaded into psd. While the file $HANG_IO_WHILE exists, a sync of any file whose path holds
 * $HANG_IO_ON does not return. */
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

static void hang_if_asked(int fd)
{
    char link[32], path[PATH_MAX] = "";
    const char *flag = getenv("HANG_IO_WHILE"), *pattern = getenv("HANG_IO_ON");
    snprintf(link, sizeof link, "/proc/self/fd/%d", fd);
    if (flag && pattern && readlink(link, path, sizeof path - 1) > 0 && strstr(path, pattern))
        while (access(flag, F_OK) == 0)
            usleep(20000);
}

/* NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): libc's names are reserved. */
int fsync(int fd)
{
    hang_if_asked(fd);
    return (int)syscall(SYS_fsync, fd);
}

int fdatasync(int fd)
{
    hang_if_asked(fd);
    return (int)syscall(SYS_fdatasync, fd);
}
/* NOLINTEND(readability-inconsistent-declaration-parameter-name) */
