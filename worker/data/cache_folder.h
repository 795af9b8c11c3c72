/* How workers take turns in data.cache_dir.
 *
 * Whoever creates NAME.partial builds NAME there and renames it, so NAME is never written to. The
 * builder keeps touching the file. Once that stops, because it has died or been stopped, another
 * worker removes the file and takes over. The worst that a lost race costs is a second parse. */
#ifndef PSD_DATA_CACHE_FOLDER_H
#define PSD_DATA_CACHE_FOLDER_H

#include <limits.h>
#include <pthread.h>
#include <semaphore.h>
#include <stdbool.h>
#include <stddef.h>

#include "common/base/error.h"
#include "worker/data/rows.h"

#define CACHE_SUFFIX ".psd-cache"
#define CACHE_PARTIAL_SUFFIX ".partial"

/* The right to build one cache. It starts zeroed, and must not move. */
struct claim {
    bool is_held;
    struct rows_file file;
    char partial[PATH_MAX];
    bool beats;
    pthread_t heart;
    sem_t done;
};

/* Succeeds without setting is_held if another worker holds it. */
enum status claim_try(struct claim *claim, const char *dir, const char *path, struct error *err);

/* After such a try, waits until that worker has finished or has fallen silent. */
void claim_await(const struct claim *claim);

/* Gives the file the cache's path, unless it has been removed. False, with errno, if that fails. */
bool claim_publish(const struct claim *claim, const char *path);

/* Removes the file unless it was published. Mappings of it last. */
void claim_release(struct claim *claim);

/* Removes abandoned files, and all caches but the `keep` most recently used of the last week. */
void cache_folder_sweep(const char *dir, size_t keep);

#endif
