/* Checkpoint files: one safetensors file a shard, versioned, checksummed and written atomically.
 * Every call blocks; psd makes them off its event loop, one at a time. */
#ifndef PSD_STORE_CHECKPOINT_H
#define PSD_STORE_CHECKPOINT_H

#include "common/base/error.h"
#include "common/job/snapshot.h"

/* Lists, newest step first, the checkpoints of which the directory holds a file for this shard:
 * its own, or any that another number of shards wrote. It goes by names alone, so a damaged file
 * is listed too. The caller frees *ids. */
enum status checkpoint_list(const char *dir, int shard, int shards, struct checkpoint_id **ids,
                            size_t *count, struct error *err);

enum status checkpoint_write(const char *dir, const struct snapshot *snapshot, struct error *err);

/* Reads and verifies this shard's range, piecing it together if another number of shards wrote it.
 * The record comes from the file that holds the range's start. Shard 0 of 1 gets the whole model.
 * The caller owns *out. */
enum status checkpoint_read(const char *dir, struct checkpoint_id id, int shard, int shards,
                            struct snapshot **out, struct error *err);

/* Deletes the files that checkpoint_list would list, except those of the checkpoints in `keep`. */
enum status checkpoint_prune(const char *dir, int shard, int shards,
                             const struct checkpoint_id *keep, size_t keep_count,
                             struct error *err);

#endif
