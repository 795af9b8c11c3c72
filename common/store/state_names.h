/* The names of psd's files in a state directory, which may hold other people's files too. */
#ifndef PSD_STORE_STATE_NAMES_H
#define PSD_STORE_STATE_NAMES_H

#include <limits.h>
#include <stdbool.h>

#include "common/base/error.h"
#include "common/job/snapshot.h"

#define STATE_NAME_MAX 192
#define STATE_COPIES 2 /* Of each file of records. */
#define STATE_TALLY_SUFFIX ".tally"

enum state_kind { STATE_CHECKPOINT, STATE_RECORDS, STATE_FROZEN, STATE_JOURNAL, STATE_LOCK };

struct state_file {
    enum state_kind kind;
    int shard;
    int shards; /* This and `id` are set for checkpoints and records only. */
    struct checkpoint_id id;
    struct checkpoint_id parent; /* Records are the changes since this; with zeros, everything. */
    int copy;                    /* Of records, from 0. */
    char suffix[24]; /* Empty, a journal's such as "-wal", or that of an unfinished write. */
};

static inline bool same_checkpoint(struct checkpoint_id a, struct checkpoint_id b)
{
    return a.generation == b.generation && a.step == b.step;
}

void state_file_name(const struct state_file *file, char name[STATE_NAME_MAX]);
enum status state_file_path(const char *dir, const struct state_file *file, char path[PATH_MAX],
                            struct error *err);
bool state_file_is_temporary(const struct state_file *file);

/* Lists psd's files: newest step first, then by generation, number of shards and shard. A missing
 * directory has none. The caller frees *files. */
enum status state_files_list(const char *dir, struct state_file **files, size_t *count,
                             struct error *err);

/* A file that is already gone counts as removed, as another shard may have been quicker. */
enum status state_file_remove(const char *dir, const struct state_file *file, struct error *err);

#endif
