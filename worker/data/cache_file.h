/* A cache file is rows, then notes in JSON, then a trailer. The notes are:
 *
 *   {"stride": BYTES, "rows": COUNT, "checksum": DIGEST, ...}
 *
 * The trailer has their checksum, so a stale file is known without reading its rows. */
#ifndef PSD_DATA_CACHE_FILE_H
#define PSD_DATA_CACHE_FILE_H

#include <jansson.h>
#include <stdbool.h>
#include <stdint.h>

#include "common/base/error.h"
#include "worker/data/rows.h"

/* To be raised with any change to the format, or to what parsing a table gives. */
#define CACHE_VERSION 1
#define CACHE_MAGIC "psdcache"

struct cache_trailer {
    uint64_t notes_size, notes_checksum; /* XXH3-64. */
    uint64_t version;                    /* Every version ends with these two. */
    char magic[8];
};

enum cache_verdict { CACHE_SOUND, CACHE_DAMAGED, CACHE_OTHER_VERSION };

/* Completes a file that holds these finished rows. Adds its own members to `notes`. */
enum status cache_file_seal(const struct rows_file *file, const struct rows *rows, json_t *notes,
                            struct error *err);

/* `rows` maps a whole file. If it is sound, they get their stride and count, and the caller owns
 * *notes. */
enum cache_verdict cache_file_parse(struct rows *rows, json_t **notes);

/* Reads them all. */
bool cache_file_rows_are_intact(const struct rows *rows, const json_t *notes);

#endif
