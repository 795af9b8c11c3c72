#include "daemon/launch/run_dir.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/store/atomic_file.h"
#include "daemon/launch/command.h"
#include "daemon/launch/guard.h"

#define JOB_MARK "# Written by psd-launch, and replaced on each launch.\n"
#define LOCK_ATTEMPTS 20 /* A launcher that was just killed may not have let go yet. */
#define LOCK_PAUSE_US 50000

static enum status unwritable(const char *dir, struct error *err)
{
    return error_set(err, STATUS_INVALID,
                     "cannot write in %s; choose another folder with --run-dir", dir);
}

enum status run_dir_claim(const char *dir, struct error *err)
{
    char path[PATH_MAX];
    int fd = -1;
    if (folder_create(dir, err) == STATUS_OK &&
        path_join(path, dir, ".psd-launch.lock", err) == STATUS_OK)
        fd = open(path, O_WRONLY | O_CREAT | O_CLOEXEC, 0666);
    if (fd < 0)
        return unwritable(dir, err);
    for (int attempt = 0; attempt < LOCK_ATTEMPTS; attempt++) {
        /* A file system without locks is no reason to fail. */
        if (flock(fd, LOCK_EX | LOCK_NB) == 0 || errno != EWOULDBLOCK)
            return STATUS_OK;
        usleep(LOCK_PAUSE_US);
    }
    close(fd);
    return error_set(err, STATUS_INVALID,
                     "another psd-launch is using %s; give each job its own --run-dir", dir);
}

enum status run_dir_make_temporary(const char *parent, char **dir, struct error *err)
{
    char *path = string_format("%s/psd-launch.XXXXXX", parent);
    if (!mkdtemp(path)) {
        free(path);
        return unwritable(parent, err);
    }
    guard_add_folder(path);
    *dir = path;
    return STATUS_OK;
}

static bool is_same_folder(const char *a, const char *b)
{
    struct stat first, second;
    return stat(a, &first) == 0 && stat(b, &second) == 0 && first.st_dev == second.st_dev &&
           first.st_ino == second.st_ino;
}

static bool is_address_name(const char *name)
{
    return strncmp(name, "ps-", 3) == 0 && name[3] && !name[3 + strspn(name + 3, "0123456789")];
}

static enum status remove_stale(const char *dir, const char *name, struct error *err)
{
    char *path = string_format("%s/%s", dir, name);
    enum status status = STATUS_OK;
    if (unlink(path) != 0 && errno != ENOENT)
        status = error_set(err, STATUS_INVALID, "cannot remove an earlier run's %s: %s", path,
                           strerror(errno));
    free(path);
    return status;
}

enum status run_dir_clear(const char *dir, const char *address_dir, struct error *err)
{
    enum status status = STATUS_OK;
    if (!address_dir)
        address_dir = dir;
    if (!is_same_folder(address_dir, dir) &&
        (status = run_dir_claim(address_dir, err)) != STATUS_OK)
        return status;
    DIR *listing = opendir(address_dir);
    if (!listing)
        return unwritable(address_dir, err);
    for (const struct dirent *entry; status == STATUS_OK && (entry = readdir(listing));)
        if (is_address_name(entry->d_name))
            status = remove_stale(address_dir, entry->d_name, err);
    closedir(listing);
    return status == STATUS_OK ? remove_stale(dir, RESULT_FILE_NAME, err) : status;
}

static bool is_users_own(const char *path)
{
    char first[sizeof JOB_MARK];
    FILE *file = fopen(path, "re");
    if (!file)
        return errno != ENOENT;
    bool is_own = fgets(first, sizeof first, file) && strcmp(first, JOB_MARK) != 0;
    fclose(file);
    return is_own;
}

enum status run_dir_write_job(const char *dir, const char *yaml, char **path, struct error *err)
{
    *path = string_format("%s/job.yaml", dir);
    if (is_users_own(*path)) {
        free(*path);
        *path = string_format("%s/job.resolved.yaml", dir);
    }
    FILE *file = fopen(*path, "we");
    bool is_written = file && fprintf(file, JOB_MARK "%s\n", yaml) > 0;
    if (!file || fclose(file) != 0 || !is_written)
        return error_set(err, STATUS_INVALID, "cannot write %s: %s", *path, strerror(errno));
    return STATUS_OK;
}
