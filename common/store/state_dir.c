#include "common/store/state_dir.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "common/base/text.h"
#include "common/config/config.h"
#include "common/store/atomic_file.h"
#include "common/store/state_held.h"
#include "common/store/state_names.h"

#define RESETS_A_SECOND_MAX 1000

/* Lock files are never removed or moved: two processes could then lock different files. */
static enum status take_lock(const char *dir, int shard, int *lock_fd, struct error *err)
{
    char path[PATH_MAX];
    if (state_file_path(dir, &(struct state_file){.kind = STATE_LOCK, .shard = shard}, path, err) !=
        STATUS_OK)
        return STATUS_FAILED;
    int fd = open(path, O_RDWR | O_CREAT | O_CLOEXEC | O_NOFOLLOW, 0666);
    if (fd < 0)
        return error_set(err, STATUS_FAILED, "cannot write %s: %s", path, strerror(errno));
    if (flock(fd, LOCK_EX | LOCK_NB) == 0) {
        *lock_fd = fd;
        return STATUS_OK;
    }
    int problem = errno;
    close(fd);
    if (problem != EWOULDBLOCK)
        return error_set(err, STATUS_FAILED, "cannot lock %s: %s", path, strerror(problem));
    return error_set(err, STATUS_INVALID,
                     "the state directory %s is locked: it is in use by a running psd (shard %d); "
                     "stop that first, or choose another state.dir",
                     dir, shard);
}

static enum status remove_temporaries(const char *dir, int shard, struct error *err)
{
    struct state_file *files = NULL;
    size_t count = 0;
    enum status status = state_files_list(dir, &files, &count, err);
    for (size_t i = 0; i < count && status == STATUS_OK; i++)
        if (files[i].shard == shard && state_file_is_temporary(&files[i]))
            status = state_file_remove(dir, &files[i], err);
    free(files);
    return status;
}

enum status state_dir_lock(const char *dir, int shard, int *lock_fd, struct error *err)
{
    int fd = -1;
    char path[PATH_MAX];
    enum status status = folder_create(dir, err);
    if (status == STATUS_OK)
        status = take_lock(dir, shard, &fd, err);
    if (status == STATUS_OK)
        status = remove_temporaries(dir, shard, err);
    if (status == STATUS_OK)
        status = state_file_path(dir, &(struct state_file){.kind = STATE_LOCK, .shard = shard},
                                 path, err);
    if (status == STATUS_OK)
        status = atomic_file_check(path, err);
    if (status == STATUS_OK) {
        *lock_fd = fd;
        return STATUS_OK;
    }
    if (fd >= 0)
        close(fd);
    if (status == STATUS_FAILED)
        error_prefix(err, "the state directory is unusable");
    return status;
}

enum status state_dir_verify(const char *dir, int shard, int lock_fd, struct error *err)
{
    char path[PATH_MAX];
    struct stat lock;
    enum status status =
        state_file_path(dir, &(struct state_file){.kind = STATE_LOCK, .shard = shard}, path, err);
    if (status == STATUS_OK && fstat(lock_fd, &lock) != 0)
        status = error_set(err, STATUS_FAILED, "cannot find %s: %s", path, strerror(errno));
    if (status == STATUS_OK)
        status = state_held_verify(path, &lock, err);
    if (status != STATUS_OK)
        error_prefix(err, "the state directory is gone");
    return status;
}

/* A subfolder, because the directory itself may be a mount point or have a read-only parent. */
static enum status make_aside(const char *dir, char aside[PATH_MAX], struct error *err)
{
    time_t now = time(NULL);
    struct tm utc;
    gmtime_r(&now, &utc);
    for (int attempt = 1;; attempt++) {
        char name[STATE_NAME_MAX];
        strftime(name, sizeof name, "reset-%Y%m%dT%H%M%SZ", &utc);
        if (attempt > 1)
            text_append(name, sizeof name, "-%d", attempt);
        if (path_join(aside, dir, name, err) != STATUS_OK)
            return STATUS_FAILED;
        if (mkdir(aside, 0777) == 0)
            return STATUS_OK;
        if (errno != EEXIST || attempt == RESETS_A_SECOND_MAX)
            return error_set(err, STATUS_FAILED, "cannot create %s: %s", aside, strerror(errno));
    }
}

static enum status move_file(const struct state_file *file, const char *from_dir,
                             const char *to_dir, struct error *err)
{
    char from[PATH_MAX], to[PATH_MAX];
    if (state_file_path(from_dir, file, from, err) != STATUS_OK ||
        state_file_path(to_dir, file, to, err) != STATUS_OK)
        return STATUS_FAILED;
    if (rename(from, to) != 0)
        return error_set(err, STATUS_FAILED, "cannot move %s: %s", from, strerror(errno));
    return STATUS_OK;
}

/* Moves all or, as far as the disk allows, none. */
static enum status move_aside(const char *dir, const struct state_file *files, size_t count,
                              char aside[PATH_MAX], struct error *err)
{
    if (make_aside(dir, aside, err) != STATUS_OK)
        return STATUS_FAILED;
    size_t moved = 0;
    while (moved < count && move_file(&files[moved], dir, aside, err) == STATUS_OK)
        moved++;
    if (moved == count)
        return folder_sync(aside, err) == STATUS_OK ? folder_sync(dir, err) : STATUS_FAILED;

    struct error ignored;
    while (moved > 0)
        move_file(&files[--moved], aside, dir, &ignored);
    if (rmdir(aside) != 0)
        error_prefix(err, "part of the state is now in %s", aside);
    return STATUS_FAILED;
}

/* The caller closes the first *held descriptors whatever the outcome. */
static enum status take_all_locks(const char *dir, int *locks, size_t *held, struct error *err)
{
    struct state_file *files = NULL;
    size_t count = 0;
    enum status status = state_files_list(dir, &files, &count, err);
    for (size_t i = 0; i < count && status == STATUS_OK; i++) {
        if (files[i].kind != STATE_LOCK || files[i].suffix[0])
            continue;
        status = take_lock(dir, files[i].shard, &locks[*held], err);
        *held += status == STATUS_OK;
    }
    free(files);
    return status;
}

enum status state_dir_reset(const char *dir, char *moved_to, size_t capacity, struct error *err)
{
    int locks[CONFIG_SHARDS_MAX + 1];
    struct state_file *files = NULL;
    size_t held = 0, count = 0, movable = 0;
    enum status status = take_all_locks(dir, locks, &held, err);
    if (status == STATUS_OK)
        status = state_files_list(dir, &files, &count, err);
    for (size_t i = 0; i < count; i++)
        if (files[i].kind != STATE_LOCK)
            files[movable++] = files[i];

    char aside[PATH_MAX] = "";
    if (movable > 0)
        status = move_aside(dir, files, movable, aside, err);
    text_copy(moved_to, capacity, status == STATUS_OK ? aside : "");
    free(files);
    while (held > 0)
        close(locks[--held]);
    return status;
}
