/* Which files hold a checkpoint's records: its own, its parent's, and so on back to a base, which
 * has no parent. Compaction gives a checkpoint a second file, with an older parent or none. All
 * this goes by names alone, so no damage can mislead it. */
#ifndef PSD_STORE_RECORD_CHAIN_H
#define PSD_STORE_RECORD_CHAIN_H

#include "common/store/state_names.h"

struct chain_link {
    struct state_file name; /* Of a copy that is there. */
    int copies;
    uint64_t bytes; /* Of that copy. */
};

struct record_chain {
    struct chain_link *links; /* Newest first. */
    size_t count;
};

/* Appends the chain of the checkpoint and shard of `head`, out of a listing of `dir`. The caller
 * frees chain->links whatever the outcome. */
enum status record_chain_find(const char *dir, const struct state_file *files, size_t count,
                              const struct state_file *head, struct record_chain *chain,
                              struct error *err);

/* Deletes the files of records that no checkpoint in `keep` needs: this shard's, and any that
 * another number of shards wrote. */
enum status record_chain_prune(const char *dir, int shard, int shards,
                               const struct checkpoint_id *keep, size_t keep_count,
                               struct error *err);

/* How many of the newest links to merge into one now; 0 or at least 2. `is_damaged` says that a
 * copy of some link is known to be bad. */
size_t record_chain_due(const struct record_chain *chain, bool is_damaged);

#endif
