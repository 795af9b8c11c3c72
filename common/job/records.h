/* A shard's tables as checkpoints hold them. Each table is three maps from keys to records, and a
 * record is a head and then data of one size for the whole map. */
#ifndef PSD_JOB_RECORDS_H
#define PSD_JOB_RECORDS_H

#include "common/job/snapshot.h"

/* Map number MAP_KINDS * table + kind. Without early stopping the model's rows are those of
 * MAP_ROWS that have not expired. With it they are those of the best version b: all of MAP_BEST,
 * and those of MAP_ROWS with a version up to b that had not expired at b. */
enum map_kind {
    MAP_ROWS,   /* The row's values, then the optimizer's state. */
    MAP_COUNTS, /* A uint32: the steps that have used a key which has no row yet. */
    MAP_BEST,   /* The values at the best version, of a row that has changed since. */
    MAP_KINDS
};

struct __attribute__((packed, aligned(4))) record {
    int64_t key;
    uint32_t version; /* That which the last step to change it left. */
    float data[];
};

/* Records of one map, with distinct keys. */
struct record_run {
    size_t stride, count; /* The bytes from one record to the next, and the records. */
    int64_t floor;        /* The map's records with a lower version are dead, for good. */
    void *records;        /* From malloc. */
};

static inline struct record *record_at(const struct record_run *run, size_t index)
{
    return (struct record *)((char *)run->records + index * run->stride);
}

/* Some of what has changed in a shard's maps between the checkpoints `parent` and `id`, in any
 * order. A checkpoint has one part at least, and no key is in two of them. The parent is of the
 * same shard of as many shards, with the same strides, but may never have been committed. */
struct record_part {
    struct checkpoint_id id, parent; /* With a parent of zeros, the parts hold everything. */
    int shard, shards;
    int number; /* From 0. */
    bool is_last;
    size_t run_count;
    struct record_run runs[]; /* One a map. */
};

/* Frees a part from malloc, with its records. */
void record_part_free(struct record_part *part);

#endif
