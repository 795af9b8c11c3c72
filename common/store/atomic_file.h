/* Files that appear whole or not at all, and survive a crash once written. Every call blocks, and
 * fails with STATUS_FAILED. */
#ifndef PSD_STORE_ATOMIC_FILE_H
#define PSD_STORE_ATOMIC_FILE_H

#include <limits.h>
#include <stddef.h>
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

/* Proves that `path` could be written now, and leaves nothing behind, not even a folder. */
enum status atomic_file_check(const char *path, struct error *err);

/* Creates a folder and its missing parents, durably. */
enum status folder_create(const char *dir, struct error *err);

/* Makes the names in a folder durable. */
enum status folder_sync(const char *dir, struct error *err);

enum status path_join(char path[PATH_MAX], const char *dir, const char *name, struct error *err);

#endif
