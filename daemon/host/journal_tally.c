#include "daemon/host/journal_tally.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define HEADING "psd tally 1 "
#define TEXT_SIZE 64

/* The length never changes, so a write replaces the last one whole. The number comes twice, so that
 * damage cannot pass for a larger one. */
static size_t spell(char text[TEXT_SIZE], int64_t commits)
{
    return (size_t)snprintf(text, TEXT_SIZE, HEADING "%019" PRId64 " %019" PRId64 "\n", commits,
                            commits);
}

enum status tally_read(const char *path, int64_t *commits, struct error *err)
{
    char found[TEXT_SIZE] = "", expected[TEXT_SIZE];
    int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    int problem = fd < 0 || read(fd, found, sizeof found - 1) < 0 ? errno : 0;
    if (fd >= 0)
        close(fd);
    if (problem && problem != ENOENT)
        return error_set(err, STATUS_FAILED, "cannot read %s: %s", path, strerror(problem));
    int64_t number = strtoll(found + strlen(HEADING), NULL, 10);
    spell(expected, number);
    *commits = strcmp(found, expected) == 0 ? number : 0;
    return STATUS_OK;
}

enum status tally_write(const char *path, int64_t commits, struct error *err)
{
    char text[TEXT_SIZE];
    size_t size = spell(text, commits);
    int fd = open(path, O_WRONLY | O_CREAT | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK, 0666);
    ssize_t written = fd < 0 ? -1 : pwrite(fd, text, size, 0);
    int problem = written < 0 ? errno : (size_t)written < size ? ENOSPC : 0;
    if (fd >= 0)
        close(fd);
    if (problem)
        return error_set(err, STATUS_FAILED, "cannot write %s: %s", path, strerror(problem));
    return STATUS_OK;
}
