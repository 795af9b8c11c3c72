/* Reads a file of records, taking each block from whichever copy has it sound. It holds no
 * descriptor between calls, so any number of files can be merged. Every fault is STATUS_FAILED. */
#ifndef PSD_STORE_RECORD_FILE_H
#define PSD_STORE_RECORD_FILE_H

#include "common/store/record_format.h"

struct stored_run {
    size_t map, stride;
    uint64_t count, offset;
};

struct record_file {
    const char *dir;
    struct state_file name; /* Its `copy` is the one to try first. */
    struct error *damage;   /* Gets the first fault that the other copy made good. */
    size_t map_count, run_count;
    int64_t *floors;
    struct stored_run *runs;
};

/* Reads the index of the file whose first three members are set. Call record_file_fini whatever the
 * outcome. */
enum status record_file_load(struct record_file *file, struct error *err);
void record_file_fini(struct record_file *file);

/* `block` needs room for the checksum too. */
enum status record_file_read(struct record_file *file, uint64_t offset, void *block, size_t size,
                             struct error *err);

#endif
