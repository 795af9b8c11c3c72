/* The bytes of one checkpoint file, without any I/O. It is a safetensors file whose last tensor is
 * a hash of every byte before it. */
#ifndef PSD_STORE_CHECKPOINT_FORMAT_H
#define PSD_STORE_CHECKPOINT_FORMAT_H

#include "common/job/snapshot.h"
#include "common/store/safetensors.h"

/* The second is the first with a declaration that may have frozen variables and aliases. The third
 * has embedding tables, whose records are in other files, and may have no variables. */
#define CHECKPOINT_FORMAT "1"
#define CHECKPOINT_FORMAT_EXTENDED "2"
#define CHECKPOINT_FORMAT_TABLES "3"
#define CHECKPOINT_CHECKSUM_BYTES 16

/* A file to be written. It borrows the snapshot's arrays and points into itself. */
struct checkpoint_image {
    struct iovec parts[SNAPSHOT_ARRAYS_MAX + 3]; /* Header, arrays, record, checksum. */
    size_t part_count;
    unsigned char checksum[CHECKPOINT_CHECKSUM_BYTES];
};

/* Call checkpoint_image_fini whatever the outcome. */
enum status checkpoint_image_init(struct checkpoint_image *image, const struct snapshot *snapshot,
                                  struct error *err);
void checkpoint_image_fini(struct checkpoint_image *image);

/* A file that was read. It borrows from that file. */
struct checkpoint_view {
    struct checkpoint_id id;
    int shard, shards;
    int64_t total;
    const struct tensor *arrays; /* Each is F32 and covers the shard's range. */
    size_t array_count;
    const struct tensor *record; /* Text without a terminator. */
};

/* Checks version, checksum and contents. Any fault is STATUS_FAILED. */
enum status checkpoint_verify(const struct safetensors *file, struct checkpoint_view *view,
                              struct error *err);

#endif
