/* Preloaded into psd. Of the writes, fsyncs and renames that make up checkpoints, it fails number
 * $FAIL_IO_NUMBER, counting from 1, and says so on standard error. */
#include <dlfcn.h>
#include <errno.h>
#include <limits.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static atomic_long calls;
static _Thread_local bool has_renamed; /* So this thread's next fsync is the directory's. */

static bool names_checkpoint(const char *path)
{
    return strstr(path, "/step-") != NULL;
}

static bool is_checkpoint(int fd)
{
    char link[32], path[PATH_MAX] = "";
    snprintf(link, sizeof link, "/proc/self/fd/%d", fd);
    return readlink(link, path, sizeof path - 1) > 0 && names_checkpoint(path);
}

static bool fails(const char *call)
{
    const char *number = getenv("FAIL_IO_NUMBER");
    if (!number || ++calls != strtol(number, NULL, 10))
        return false;
    fprintf(stderr, "injected a failure of %s\n", call);
    errno = EIO;
    return true;
}

/* NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): libc's names are reserved. */
ssize_t write(int fd, const void *bytes, size_t size)
{
    ssize_t (*real)(int, const void *, size_t);
    *(void **)&real = dlsym(RTLD_NEXT, "write");
    return is_checkpoint(fd) && fails("write") ? -1 : real(fd, bytes, size);
}

int fsync(int fd)
{
    int (*real)(int);
    *(void **)&real = dlsym(RTLD_NEXT, "fsync");
    bool of_directory = has_renamed;
    has_renamed = false;
    if (of_directory ? fails("directory fsync") : is_checkpoint(fd) && fails("fsync"))
        return -1;
    return real(fd);
}

int rename(const char *from, const char *to)
{
    int (*real)(const char *, const char *);
    *(void **)&real = dlsym(RTLD_NEXT, "rename");
    if (names_checkpoint(to) && fails("rename"))
        return -1;
    has_renamed = names_checkpoint(to);
    return real(from, to);
}
/* NOLINTEND(readability-inconsistent-declaration-parameter-name) */
