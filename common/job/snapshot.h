/* One shard's state between two steps: what a checkpoint file holds. */
#ifndef PSD_JOB_SNAPSHOT_H
#define PSD_JOB_SNAPSHOT_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct checkpoint_id {
    int64_t generation; /* Above zero. */
    int64_t step;       /* Steps completed. */
};

#define SNAPSHOT_ARRAYS_MAX 4

/* Each array covers layout_range(total, shard, shards). They are "values"; "best" once early
 * stopping has kept some; and the optimizer's state under its own names. */
struct snapshot_array {
    char name[24];
    float *data; /* Aligned to 64 bytes. */
};

struct snapshot {
    struct checkpoint_id id;
    int shard, shards;
    int64_t total;
    struct snapshot_array arrays[SNAPSHOT_ARRAYS_MAX];
    size_t array_count;
    bool is_extended; /* For writing: declaration_is_extended. */
    bool has_tables;  /* For writing. Their records are stored apart, and `total` may be 0. */
    /* JSON: "declaration", "settings", "optimizer" and on the lead "progress". With tables also
     * "tables": {"optimizer": NAME, "since": STEP, "best": VERSION or -1}. */
    char *record;
};

/* Appends an uninitialised array, or returns NULL when out of memory or arrays. Memory that
 * an earlier array left in its place is used again. */
float *snapshot_add(struct snapshot *snapshot, const char *name);

/* NULL if there is none of that name. */
float *snapshot_find(const struct snapshot *snapshot, const char *name);

/* Frees a snapshot from calloc, with its arrays and record. */
void snapshot_free(struct snapshot *snapshot);

#endif
