#include "tests/unit/store/support.h"

#include <dirent.h>
#include <errno.h>
#include <ftw.h>
#include <stdio.h>
#include <stdlib.h>

#include "common/base/text.h"

char scratch[PATH_MAX / 2];
struct error err;
struct faults faults;

void scratch_create(void)
{
    const char *base = getenv("TMPDIR");
    snprintf(scratch, sizeof scratch, "%s/psd-store-XXXXXX", base ? base : "/tmp");
    cr_assert(mkdtemp(scratch));
}

static int remove_entry(const char *path, const struct stat *info, int type, struct FTW *walk)
{
    (void)info;
    (void)type;
    (void)walk;
    return remove(path);
}

void scratch_remove(void)
{
    nftw(scratch, remove_entry, 8, FTW_DEPTH | FTW_PHYS);
}

const char *in_scratch(const char *name)
{
    static char paths[8][PATH_MAX];
    static size_t next;
    char *path = paths[next++ % COUNT_OF(paths)];
    snprintf(path, PATH_MAX, "%s/%s", scratch, name);
    return path;
}

size_t count_entries(const char *dir)
{
    DIR *stream = opendir(dir);
    size_t count = 0;
    while (stream && readdir(stream))
        count++;
    cr_assert(stream && closedir(stream) == 0, "%s", dir);
    return count - 2;
}

char *read_file(const char *path, size_t *size)
{
    static char bytes[1 << 18];
    FILE *file = fopen(path, "rb");
    size_t length = file ? fread(bytes, 1, sizeof bytes - 1, file) : 0;
    cr_assert(file && fclose(file) == 0 && length < sizeof bytes - 1, "%s", path);
    bytes[length] = '\0';
    if (size)
        *size = length;
    return bytes;
}

void write_file(const char *path, const void *bytes, size_t size)
{
    remove(path); /* Some file systems flush a file that is truncated and rewritten. */
    FILE *file = fopen(path, "wb");
    size_t written = file ? fwrite(bytes, 1, size, file) : 0;
    cr_assert(file && fclose(file) == 0 && written == size, "%s", path);
}

void expect_error(enum status found, enum status expected, const char *words)
{
    cr_expect(found == expected && strstr(err.text, words), "status %d, \"%s\"; wanted %d, \"%s\"",
              found, err.text, expected, words);
}

static bool fails(char initial)
{
    text_append(faults.calls, sizeof faults.calls, "%c", initial);
    if (faults.countdown == 0 || --faults.countdown > 0)
        return false;
    faults.failed = initial;
    errno = faults.problem;
    return true;
}

/* NOLINTBEGIN(bugprone-reserved-identifier): the linker chooses these names. */
ssize_t __real_write(int fd, const void *bytes, size_t size);
ssize_t __wrap_write(int fd, const void *bytes, size_t size);
int __real_fsync(int fd);
int __wrap_fsync(int fd);
int __real_rename(const char *from, const char *to);
int __wrap_rename(const char *from, const char *to);
int __real_unlink(const char *path);
int __wrap_unlink(const char *path);

ssize_t __wrap_write(int fd, const void *bytes, size_t size)
{
    if (faults.write_max)
        size = MIN_OF(size, faults.write_max);
    return fails('w') ? -1 : __real_write(fd, bytes, size);
}

int __wrap_fsync(int fd)
{
    return fails('f') ? -1 : faults.skips_sync ? 0 : __real_fsync(fd);
}

int __wrap_rename(const char *from, const char *to)
{
    return fails('r') ? -1 : __real_rename(from, to);
}

int __wrap_unlink(const char *path)
{
    return faults.counts_unlink && fails('u') ? -1 : __real_unlink(path);
}
/* NOLINTEND(bugprone-reserved-identifier) */
