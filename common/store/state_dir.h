/* A shard's hold on the state directory. Shards on one host share the directory; each locks only
 * its own name in it. */
#ifndef PSD_STORE_STATE_DIR_H
#define PSD_STORE_STATE_DIR_H

#include <stddef.h>

#include "common/base/error.h"

/* Creates the directory if need be, proves that it is writable, takes shard `shard`'s lock and
 * removes that shard's temporary files. The lock lasts until *lock_fd is closed. A lock
 * held by another process is STATUS_INVALID; any other trouble is STATUS_FAILED. */
enum status state_dir_lock(const char *dir, int shard, int *lock_fd, struct error *err);

/* Fails with STATUS_FAILED if `dir` is no longer the directory in which `lock_fd` was taken, or has
 * been emptied. Check before using it, as it may be another job's, and after writing to it. */
enum status state_dir_verify(const char *dir, int shard, int lock_fd, struct error *err);

/* Moves psd's own files into a new subfolder, deleting nothing, and names where it went; `moved_to`
 * is empty if there was none. Refuses while any psd holds a lock in it. */
enum status state_dir_reset(const char *dir, char *moved_to, size_t capacity, struct error *err);

#endif
