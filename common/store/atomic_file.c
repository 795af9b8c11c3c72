#include "common/store/atomic_file.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/base/system.h"
#include "common/base/text.h"

#define DESCRIPTOR_LINKS "/proc/self/fd"
#define WINDOW_BYTES (16 << 20)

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

static int name_temporary(const char *path, char temporary[PATH_MAX])
{
    int length = snprintf(temporary, PATH_MAX, "%s" ATOMIC_FILE_MARK "%016" PRIx64, path,
                          (uint64_t)system_random_id());
    return length < PATH_MAX ? 0 : ENAMETOOLONG;
}

bool atomic_file_is_mark(const char *suffix)
{
    size_t mark = strlen(ATOMIC_FILE_MARK);
    return strncmp(suffix, ATOMIC_FILE_MARK, mark) == 0 &&
           strspn(suffix + mark, "0123456789abcdef") == 16 && suffix[mark + 16] == '\0';
}

static int open_temporary(const char *path, mode_t mode, char temporary[PATH_MAX], int *fd)
{
    if (name_temporary(path, temporary) != 0)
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

/* Keeps only two windows of a long write in the page cache. Filling fresh pages would take a core
 * from the training, and push its data out. Waiting uses up a report of an error, which the final
 * fsync would therefore miss. */
static int write_behind(int fd, off_t offset, const char *bytes, size_t size)
{
    const unsigned settle =
        SYNC_FILE_RANGE_WAIT_BEFORE | SYNC_FILE_RANGE_WRITE | SYNC_FILE_RANGE_WAIT_AFTER;
    size_t done = 0;
    for (; size - done > WINDOW_BYTES; done += WINDOW_BYTES) {
        int problem = write_all(fd, bytes + done, WINDOW_BYTES);
        if (problem)
            return problem;
        off_t start = offset + (off_t)done;
        if ((sync_file_range(fd, start, WINDOW_BYTES, SYNC_FILE_RANGE_WRITE) != 0 ||
             (done > 0 && sync_file_range(fd, offset, (off_t)done, settle) != 0)) &&
            errno != ENOSYS && errno != EPERM)
            return errno;
        if (done > 0)
            (void)posix_fadvise(fd, offset, (off_t)done, POSIX_FADV_DONTNEED);
    }
    return write_all(fd, bytes + done, size - done);
}

int file_read_at(int fd, uint64_t offset, void *bytes, size_t size)
{
    for (size_t done = 0; done < size;) {
        ssize_t got = pread(fd, (char *)bytes + done, size - done, (off_t)(offset + done));
        if (got == 0 || (got < 0 && errno != EINTR))
            return got < 0 ? errno : ENODATA;
        done += got > 0 ? (size_t)got : 0;
    }
    return 0;
}

/* Removes the target's temporary files on which no living writer has a lock. */
static void sweep(const struct target *target)
{
    const char *slash = strrchr(target->path, '/'), *name = slash ? slash + 1 : target->path;
    size_t length = strlen(name);
    DIR *folder = opendir(target->folder);
    for (const struct dirent *entry; folder && (entry = readdir(folder));) {
        if (strncmp(entry->d_name, name, length) != 0 ||
            !atomic_file_is_mark(entry->d_name + length))
            continue;
        int fd =
            openat(dirfd(folder), entry->d_name, O_WRONLY | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK);
        if (fd < 0)
            continue;
        if (flock(fd, LOCK_EX | LOCK_NB) == 0)
            unlinkat(dirfd(folder), entry->d_name, 0);
        close(fd);
    }
    if (folder)
        closedir(folder);
}

static enum status open_file(struct atomic_file *file, const char *path, bool is_unnamed,
                             struct error *err)
{
    struct target target;
    *file = (struct atomic_file){.fd = -1};
    enum status status = find_target(path, &target, err);
    if (status != STATUS_OK)
        return status;
    mode_t mode = target.exists ? 0600 : 0666;
    int problem = create_folders(target.folder);
    if (!problem && is_unnamed) {
        sweep(&target);
        if (access(DESCRIPTOR_LINKS, X_OK) == 0)
            file->fd = open(target.folder, O_WRONLY | O_TMPFILE | O_CLOEXEC, mode);
    }
    if (!problem && file->fd < 0)
        problem = open_temporary(target.path, mode, file->temporary, &file->fd);
    if (problem)
        return cannot_write(path, problem, err);
    /* Not every file system has locks or permissions. */
    if (is_unnamed)
        (void)flock(file->fd, LOCK_EX | LOCK_NB);
    if (target.exists)
        (void)fchmod(file->fd, target.mode);
    text_copy(file->path, sizeof file->path, path);
    text_copy(file->target, sizeof file->target, target.path);
    file->is_open = true;
    return STATUS_OK;
}

enum status atomic_file_open(struct atomic_file *file, const char *path, struct error *err)
{
    return open_file(file, path, false, err);
}

enum status atomic_file_open_unnamed(struct atomic_file *file, const char *path, struct error *err)
{
    return open_file(file, path, true, err);
}

enum status atomic_file_put(struct atomic_file *file, uint64_t offset, const void *bytes,
                            size_t size, struct error *err)
{
    int problem = offset == file->position || lseek(file->fd, (off_t)offset, SEEK_SET) >= 0
                      ? write_behind(file->fd, (off_t)offset, bytes, size)
                      : errno;
    file->position = offset + size;
    return problem ? cannot_write(file->path, problem, err) : STATUS_OK;
}

enum status atomic_file_sync(struct atomic_file *file, struct error *err)
{
    return fsync(file->fd) == 0 ? STATUS_OK : cannot_write(file->path, errno, err);
}

/* A link cannot replace a file, so an unnamed one goes by way of a temporary name too. */
static int give_name(struct atomic_file *file)
{
    char link[32];
    snprintf(link, sizeof link, DESCRIPTOR_LINKS "/%d", file->fd);
    int problem = name_temporary(file->target, file->temporary);
    if (!problem && linkat(AT_FDCWD, link, AT_FDCWD, file->temporary, AT_SYMLINK_FOLLOW) != 0)
        problem = errno;
    if (problem)
        file->temporary[0] = '\0';
    return problem;
}

enum status atomic_file_commit(struct atomic_file *file, struct error *err)
{
    int problem = fsync(file->fd) == 0 ? 0 : errno;
    if (!problem && !file->temporary[0])
        problem = give_name(file);
    file->is_open = false;
    if (close(file->fd) != 0 && !problem)
        problem = errno;
    if (!problem && rename(file->temporary, file->target) != 0)
        problem = errno;
    if (problem && file->temporary[0])
        unlink(file->temporary);
    char folder[PATH_MAX];
    folder_of(folder, file->target);
    if (!problem)
        problem = sync_folder(folder);
    return problem ? cannot_write(file->path, problem, err) : STATUS_OK;
}

void atomic_file_discard(struct atomic_file *file)
{
    if (!file->is_open)
        return;
    file->is_open = false;
    close(file->fd);
    if (file->temporary[0])
        unlink(file->temporary);
}

enum status atomic_file_write(const char *path, const struct iovec *parts, size_t count,
                              struct error *err)
{
    struct atomic_file file;
    enum status status = atomic_file_open(&file, path, err);
    for (size_t i = 0; i < count && status == STATUS_OK; i++)
        status = atomic_file_put(&file, file.position, parts[i].iov_base, parts[i].iov_len, err);
    if (status == STATUS_OK)
        status = atomic_file_commit(&file, err);
    atomic_file_discard(&file);
    return status;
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
