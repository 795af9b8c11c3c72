/* Keeps what parsing a table gave in data.cache_dir, for other workers and later runs. It logs what
 * it does as it happens, since that may take long. */
#ifndef PSD_DATA_CACHE_H
#define PSD_DATA_CACHE_H

#include <jansson.h>
#include <stdbool.h>
#include <stdio.h>

#include "common/base/error.h"
#include "common/config/config.h"
#include "worker/data/fingerprint.h"
#include "worker/data/rows.h"

struct cache_task {
    const struct config *config;
    const char *title;              /* For the log. */
    const struct vocabulary *paths; /* The files that are parsed... */
    FILE *const *copies;            /* ...as in struct part. */
    struct fingerprint subject;  /* Names the cache. A subject has one, so a new one replaces it. */
    struct fingerprint settings; /* All else that shapes the result. */

    void *context;
    struct rows *rows;
    /* Fills and finishes `rows`. `file` is as in struct rows. */
    enum status (*parse)(void *context, const struct rows_file *file, struct error *err);
    /* All else that `parse` found. A new value, or NULL when out of memory. */
    json_t *(*note)(void *context);
    /* Stands in for `parse`, once `rows` is filled. False if they or the notes make no sense, and
     * then it leaves nothing behind. */
    bool (*recall)(void *context, json_t *notes);
};

/* Recalls the result if a sound cache has it. Otherwise it parses, into a new cache if the job has
 * a folder for them. */
enum status cache_fetch(const struct cache_task *task, struct error *err);

#endif
