/* Files that appear whole or not at all, and survive a crash once written. Every call blocks, and
 * fails with STATUS_FAILED. */
#ifndef PSD_STORE_ATOMIC_FILE_H
#define PSD_STORE_ATOMIC_FILE_H

#include <limits.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/uio.h>

#include "common/base/error.h"

/* While PATH is written it is called PATH, this mark and 16 hexadecimal digits. */
#define ATOMIC_FILE_MARK ".tmp-"

/* Writes the parts end to end: temporary file, fsync, rename, fsync of the folder. Creates missing
 * folders, follows a link to an existing file, keeps that file's permissions, and replaces nothing
 * but a regular file. A failure leaves no temporary file, and at `path` either what was there or,
 * if only the last fsync failed, the whole new file. */
enum status atomic_file_write(const char *path, const struct iovec *parts, size_t count,
                              struct error *err);

/* The same in steps, for a file too large to hold. After a failure, only discard it. */
struct atomic_file {
    bool is_open;
    int fd;
    uint64_t position;
    char path[PATH_MAX], target[PATH_MAX]; /* As given, and with links followed. */
    char temporary[PATH_MAX];              /* Empty while the file has no name. */
};

enum status atomic_file_open(struct atomic_file *file, const char *path, struct error *err);

/* For a folder that nobody tidies. Where the file system allows, the file has no name until it is
 * committed, and so goes with a killed writer. Elsewhere it goes at the next call for this path. */
enum status atomic_file_open_unnamed(struct atomic_file *file, const char *path, struct error *err);

enum status atomic_file_put(struct atomic_file *file, uint64_t offset, const void *bytes,
                            size_t size, struct error *err);

/* Optional: leaves the commit less to wait for. */
enum status atomic_file_sync(struct atomic_file *file, struct error *err);
enum status atomic_file_commit(struct atomic_file *file, struct error *err);

/* Does nothing to a file that is zeroed, committed or could not be opened. */
void atomic_file_discard(struct atomic_file *file);

bool atomic_file_is_mark(const char *suffix); /* With its digits, and no more. */

/* Reads exactly `size` bytes. Returns 0 or an errno value, ENODATA if the file ends first. */
int file_read_at(int fd, uint64_t offset, void *bytes, size_t size);

/* Proves that `path` could be written now, and leaves nothing behind, not even a folder. */
enum status atomic_file_check(const char *path, struct error *err);

/* Creates a folder and its missing parents, durably. */
enum status folder_create(const char *dir, struct error *err);

/* Makes the names in a folder durable. */
enum status folder_sync(const char *dir, struct error *err);

enum status path_join(char path[PATH_MAX], const char *dir, const char *name, struct error *err);

#endif
