#include "common/store/atomic_file.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/base/system.h"
#include "common/base/text.h"

/* The helpers here return 0 or an errno value. */

struct target {
    char path[PATH_MAX], folder[PATH_MAX];
    bool exists;
    mode_t mode;
};

/* `folder` may be `path`. */
static void folder_of(char folder[PATH_MAX], const char *path)
{
    text_copy(folder, PATH_MAX, path);
    char *slash = strrchr(folder, '/');
    if (!slash)
        text_copy(folder, PATH_MAX, ".");
    else
        slash[slash == folder ? 1 : 0] = '\0';
}

static int sync_folder(const char *dir)
{
    int fd = open(dir, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (fd < 0)
        return errno == EACCES ? 0 : errno; /* A drop box can be written but not opened. */
    /* Some network file systems have no such operation. */
    int problem = fsync(fd) == 0 || errno == EINVAL ? 0 : errno;
    close(fd);
    return problem;
}

static int create_folder(const char *dir)
{
    struct stat info;
    if (stat(dir, &info) == 0)
        return S_ISDIR(info.st_mode) ? 0 : ENOTDIR;
    if (mkdir(dir, 0777) != 0)
        return errno == EEXIST ? 0 : errno; /* Another shard may be quicker. */
    char parent[PATH_MAX];
    folder_of(parent, dir);
    return sync_folder(parent);
}

static int create_folders(const char *dir)
{
    size_t length = strlen(dir);
    if (length >= PATH_MAX)
        return ENAMETOOLONG;
    int problem = 0;
    for (size_t end = 1; end <= length && !problem; end++) {
        if (end < length && dir[end] != '/')
            continue;
        char prefix[PATH_MAX];
        text_copy(prefix, end + 1, dir);
        problem = create_folder(prefix);
    }
    return problem;
}

static enum status cannot_write(const char *path, int problem, struct error *err)
{
    return error_set(err, STATUS_FAILED, "cannot write %s: %s", path, strerror(problem));
}

static enum status find_target(const char *path, struct target *target, struct error *err)
{
    size_t length = strlen(path);
    if (length == 0 || length >= PATH_MAX)
        return cannot_write(path, length ? ENAMETOOLONG : ENOENT, err);
    struct stat info = {0};
    target->exists = stat(path, &info) == 0;
    if (!target->exists && errno != ENOENT)
        return cannot_write(path, errno, err);
    if (S_ISDIR(info.st_mode) || path[length - 1] == '/')
        return cannot_write(path, EISDIR, err);
    if (target->exists && !S_ISREG(info.st_mode))
        return error_set(err, STATUS_FAILED, "cannot write %s: it is not a regular file", path);
    target->mode = info.st_mode & 0777;
    if (!target->exists || !realpath(path, target->path))
        text_copy(target->path, sizeof target->path, path);
    folder_of(target->folder, target->path);
    return STATUS_OK;
}

static int open_temporary(const char *path, mode_t mode, char temporary[PATH_MAX], int *fd)
{
    if (snprintf(temporary, PATH_MAX, "%s" ATOMIC_FILE_MARK "%016" PRIx64, path,
                 (uint64_t)system_random_id()) >= PATH_MAX)
        return ENAMETOOLONG;
    *fd = open(temporary, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode);
    return *fd < 0 ? errno : 0;
}

static int write_all(int fd, const char *bytes, size_t size)
{
    while (size > 0) {
        ssize_t written = write(fd, bytes, size);
        if (written < 0 && errno == EINTR)
            continue;
        if (written <= 0)
            return written < 0 ? errno : ENOSPC;
        bytes += written;
        size -= (size_t)written;
    }
    return 0;
}

static int replace(const struct target *target, const struct iovec *parts, size_t count)
{
    char temporary[PATH_MAX];
    int fd = -1;
    int problem = open_temporary(target->path, target->exists ? 0600 : 0666, temporary, &fd);
    if (problem)
        return problem;
    if (target->exists)
        (void)fchmod(fd, target->mode); /* Not every file system has permissions. */
    for (size_t i = 0; i < count && !problem; i++)
        problem = write_all(fd, parts[i].iov_base, parts[i].iov_len);
    if (!problem && fsync(fd) != 0)
        problem = errno;
    if (close(fd) != 0 && !problem)
        problem = errno;
    if (!problem && rename(temporary, target->path) != 0)
        problem = errno;
    if (problem)
        unlink(temporary);
    return problem;
}

enum status atomic_file_write(const char *path, const struct iovec *parts, size_t count,
                              struct error *err)
{
    struct target target;
    enum status status = find_target(path, &target, err);
    if (status != STATUS_OK)
        return status;
    int problem = create_folders(target.folder);
    if (!problem)
        problem = replace(&target, parts, count);
    if (!problem)
        problem = sync_folder(target.folder);
    return problem ? cannot_write(path, problem, err) : STATUS_OK;
}

enum status atomic_file_check(const char *path, struct error *err)
{
    struct target target;
    enum status status = find_target(path, &target, err);
    if (status != STATUS_OK)
        return status;

    /* Whoever can create a file in the nearest folder that exists can create the missing ones. */
    struct stat info;
    while (lstat(target.folder, &info) != 0 && errno == ENOENT && strcmp(target.folder, ".") != 0)
        folder_of(target.folder, target.folder);
    const char *slash = strrchr(target.path, '/');
    char probe[PATH_MAX], temporary[PATH_MAX];
    status = path_join(probe, target.folder, slash ? slash + 1 : target.path, err);
    if (status != STATUS_OK)
        return status;

    int fd = -1;
    int problem = open_temporary(probe, 0600, temporary, &fd);
    if (!problem) {
        unlink(temporary);
        problem = write_all(fd, "", 1); /* A full disk may still take an empty file. */
        close(fd);
    }
    return problem ? cannot_write(path, problem, err) : STATUS_OK;
}

enum status folder_create(const char *dir, struct error *err)
{
    int problem = create_folders(dir);
    if (problem)
        return error_set(err, STATUS_FAILED, "cannot create %s: %s", dir, strerror(problem));
    return STATUS_OK;
}

enum status folder_sync(const char *dir, struct error *err)
{
    int problem = sync_folder(dir);
    return problem ? cannot_write(dir, problem, err) : STATUS_OK;
}

enum status path_join(char path[PATH_MAX], const char *dir, const char *name, struct error *err)
{
    if (snprintf(path, PATH_MAX, "%s/%s", dir, name) >= PATH_MAX)
        return error_set(err, STATUS_FAILED, "the path to %s is too long: %s", name, dir);
    return STATUS_OK;
}
