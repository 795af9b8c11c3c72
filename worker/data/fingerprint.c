#include "worker/data/fingerprint.h"

#include <fcntl.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "common/base/util.h"
#include "common/store/atomic_file.h"

#define COARSEST_CLOCK_SECONDS 2 /* Of any file system. */
#define BLOCK_BYTES (64 << 10)

void fingerprint_add(struct fingerprint *print, const void *bytes, size_t size)
{
    struct fingerprint both[2] = {*print};
    digest_text(bytes, size, both[1].text);
    digest_text(both, sizeof both, print->text);
}

void fingerprint_add_text(struct fingerprint *print, const char *text)
{
    fingerprint_add(print, text, text ? strlen(text) + 1 : 0);
}

void fingerprint_add_names(struct fingerprint *print, char *const *names, size_t count)
{
    for (size_t i = 0; i < count; i++)
        fingerprint_add_text(print, names[i]);
    fingerprint_add_text(print, NULL);
}

bool fingerprint_add_json(struct fingerprint *print, json_t *json)
{
    char *text = json_dumps(json, JSON_COMPACT | JSON_ENCODE_ANY);
    bool ok = text != NULL;
    fingerprint_add_text(print, text);
    free(text);
    json_decref(json);
    return ok;
}

bool fingerprint_is(const struct fingerprint *print, const char *text)
{
    return text && *text && strcmp(print->text, text) == 0;
}

bool fingerprint_stamps(const struct vocabulary *paths, FILE *const *copies,
                        struct fingerprint *print)
{
    time_t settled = time(NULL) - COARSEST_CLOCK_SECONDS;
    bool are_settled = true;
    *print = (struct fingerprint){0};
    fingerprint_add_names(print, paths->names, paths->count);
    for (size_t i = 0; i < paths->count; i++) {
        struct stat info;
        if ((copies[i] ? fstat(fileno(copies[i]), &info) : stat(paths->names[i], &info)) != 0 ||
            !S_ISREG(info.st_mode))
            return false;
        /* Unlike the time of modification, that of the last change cannot be set back. */
        int64_t stamp[] = {(int64_t)info.st_dev, (int64_t)info.st_ino, info.st_size,
                           info.st_mtim.tv_sec,  info.st_mtim.tv_nsec, info.st_ctim.tv_sec,
                           info.st_ctim.tv_nsec};
        fingerprint_add(print, stamp, sizeof stamp);
        are_settled &= info.st_ctim.tv_sec < settled;
    }
    if (!are_settled)
        *print = (struct fingerprint){0};
    return true;
}

static bool add_content(struct fingerprint *print, int fd)
{
    char block[BLOCK_BYTES];
    struct stat info;
    if (fstat(fd, &info) != 0)
        return false;
    for (off_t at = 0; at < info.st_size; at += BLOCK_BYTES) {
        size_t size = (size_t)MIN_OF(info.st_size - at, BLOCK_BYTES);
        if (file_read_at(fd, (uint64_t)at, block, size))
            return false;
        fingerprint_add(print, block, size);
    }
    return true;
}

struct fingerprint fingerprint_contents(const struct vocabulary *paths, FILE *const *copies)
{
    struct fingerprint print = {0};
    for (size_t i = 0; i < paths->count; i++) {
        fingerprint_add_text(&print, paths->names[i]);
        int fd = copies[i] ? fileno(copies[i]) : open(paths->names[i], O_RDONLY | O_CLOEXEC);
        if (fd < 0)
            return (struct fingerprint){0};
        bool is_read = add_content(&print, fd);
        if (!copies[i])
            close(fd);
        if (!is_read)
            return (struct fingerprint){0};
    }
    return print;
}
