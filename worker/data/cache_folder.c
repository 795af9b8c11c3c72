#include "worker/data/cache_folder.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "common/base/thread.h"
#include "common/store/atomic_file.h"

#define BEAT_SECONDS 1
#define SILENCE_SECONDS 5
#define UNUSED_SECONDS (7 * 24 * 3600)
#define POLL_NS 20000000

/* In seconds. A time in the future counts as past, so that a wrong clock makes nobody wait. */
static double idle_time(const struct stat *info)
{
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    return fabs(difftime(now.tv_sec, info->st_mtim.tv_sec) +
                (double)(now.tv_nsec - info->st_mtim.tv_nsec) * 1e-9);
}

/* A thread, as a builder also spends long stretches only reading. */
static void *beat(void *argument)
{
    struct claim *claim = argument;
    struct timespec next;
    do {
        futimens(claim->file.fd, NULL);
        clock_gettime(CLOCK_REALTIME, &next);
        next.tv_sec += BEAT_SECONDS;
    } while (sem_timedwait(&claim->done, &next) != 0);
    return NULL;
}

static enum status refuse(const char *doing, const char *path, struct error *err)
{
    return error_set(err, STATUS_FAILED,
                     "cannot %s %s: %s; data.cache_dir must be a folder that workers can write to",
                     doing, path, strerror(errno));
}

enum status claim_try(struct claim *claim, const char *dir, const char *path, struct error *err)
{
    struct stat info;
    if (snprintf(claim->partial, PATH_MAX, "%s" CACHE_PARTIAL_SUFFIX, path) >= PATH_MAX) {
        errno = ENAMETOOLONG;
        return refuse("write to", dir, err);
    }
    if (folder_create(dir, err)) {
        error_prefix(err, "data.cache_dir");
        return err->status;
    }
    if (lstat(claim->partial, &info) == 0 && idle_time(&info) > SILENCE_SECONDS &&
        unlink(claim->partial) != 0 && errno != ENOENT)
        return refuse("remove", claim->partial, err);

    /* It holds the user's data, which may be private, and is never written to again. */
    int fd = open(claim->partial, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, S_IRUSR);
    if (fd < 0)
        return errno == EEXIST ? STATUS_OK : refuse("write to", dir, err);
    claim->is_held = true;
    claim->file = (struct rows_file){fd, claim->partial};
    claim->beats = sem_init(&claim->done, 0, 0) == 0 && thread_start(&claim->heart, beat, claim);
    return STATUS_OK;
}

void claim_await(const struct claim *claim)
{
    struct stat info;
    while (lstat(claim->partial, &info) == 0 && idle_time(&info) <= SILENCE_SECONDS)
        nanosleep(&(struct timespec){.tv_nsec = POLL_NS}, NULL);
}

static bool has_its_name(const struct claim *claim)
{
    struct stat own, named;
    return fstat(claim->file.fd, &own) == 0 && lstat(claim->partial, &named) == 0 &&
           own.st_dev == named.st_dev && own.st_ino == named.st_ino;
}

bool claim_publish(const struct claim *claim, const char *path)
{
    return !has_its_name(claim) || rename(claim->partial, path) == 0;
}

void claim_release(struct claim *claim)
{
    if (!claim->is_held)
        return;
    if (claim->beats) {
        sem_post(&claim->done);
        pthread_join(claim->heart, NULL);
        sem_destroy(&claim->done);
    }
    if (has_its_name(claim))
        unlink(claim->partial);
    close(claim->file.fd);
    claim->is_held = false;
}

struct entry {
    double idle;
    char name[NAME_MAX + 1];
};

static int by_idle_time(const void *left, const void *right)
{
    double a = ((const struct entry *)left)->idle, b = ((const struct entry *)right)->idle;
    return (a > b) - (a < b);
}

void cache_folder_sweep(const char *dir, size_t keep)
{
    DIR *folder = opendir(dir);
    if (!folder)
        return;
    /* The most recently used so far, with room for one more. */
    struct entry *kept = calloc(keep + 1, sizeof *kept);
    size_t count = 0;
    for (const struct dirent *file; kept && (file = readdir(folder));) {
        const char *name = file->d_name;
        bool is_partial = fnmatch("*" CACHE_SUFFIX CACHE_PARTIAL_SUFFIX, name, 0) == 0;
        struct stat info;
        if ((!is_partial && fnmatch("*" CACHE_SUFFIX, name, 0) != 0) ||
            fstatat(dirfd(folder), name, &info, AT_SYMLINK_NOFOLLOW) != 0)
            continue;
        double idle = idle_time(&info);
        if (idle > (is_partial ? SILENCE_SECONDS : UNUSED_SECONDS)) {
            unlinkat(dirfd(folder), name, 0);
        } else if (!is_partial) {
            kept[count].idle = idle;
            memcpy(kept[count++].name, name, strlen(name) + 1);
        }
        if (count > keep) {
            qsort(kept, count, sizeof *kept, by_idle_time);
            unlinkat(dirfd(folder), kept[--count].name, 0);
        }
    }
    free(kept);
    closedir(folder);
}
