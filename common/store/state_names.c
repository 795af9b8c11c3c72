#include "common/store/state_names.h"

#include <dirent.h>
#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "common/base/text.h"
#include "common/config/config.h"
#include "common/store/atomic_file.h"

#define ID_FORMAT "%09" PRId64 "-%016" PRIx64

static void name_checkpoint(const struct state_file *file, char name[STATE_NAME_MAX])
{
    snprintf(name, STATE_NAME_MAX, "step-" ID_FORMAT ".shard-%d-of-%d", file->id.step,
             (uint64_t)file->id.generation, file->shard, file->shards);
    if (file->parent.generation)
        text_append(name, STATE_NAME_MAX, ".since-" ID_FORMAT, file->parent.step,
                    (uint64_t)file->parent.generation);
    if (file->kind == STATE_RECORDS)
        text_append(name, STATE_NAME_MAX, ".copy-%d.rows", file->copy);
    else
        text_append(name, STATE_NAME_MAX, ".safetensors");
}

void state_file_name(const struct state_file *file, char name[STATE_NAME_MAX])
{
    if (file->kind == STATE_CHECKPOINT || file->kind == STATE_RECORDS)
        name_checkpoint(file, name);
    else if (file->kind == STATE_FROZEN)
        snprintf(name, STATE_NAME_MAX, "frozen.shard-%d.safetensors", file->shard);
    else if (file->kind == STATE_JOURNAL)
        snprintf(name, STATE_NAME_MAX, "journal.shard-%d.sqlite", file->shard);
    else
        snprintf(name, STATE_NAME_MAX, "psd.shard-%d.lock", file->shard);
    text_append(name, STATE_NAME_MAX, "%s", file->suffix);
}

enum status state_file_path(const char *dir, const struct state_file *file, char path[PATH_MAX],
                            struct error *err)
{
    char name[STATE_NAME_MAX];
    state_file_name(file, name);
    return path_join(path, dir, name, err);
}

bool state_file_is_temporary(const struct state_file *file)
{
    return atomic_file_is_mark(file->suffix);
}

/* Steps over `before` and a number from 0 to `limit`. */
static bool scan(const char **at, const char *before, int base, int64_t limit, int64_t *number)
{
    size_t length = strlen(before);
    if (strncmp(*at, before, length) != 0)
        return false;
    char *end;
    *number = strtoll(*at + length, &end, base);
    *at = end;
    return *number >= 0 && *number <= limit;
}

static bool scan_id(const char **at, const char *before, struct checkpoint_id *id)
{
    return scan(at, before, 10, INT64_MAX, &id->step) &&
           scan(at, "-", 16, INT64_MAX, &id->generation);
}

/* What follows a checkpoint's id and shard. */
static enum state_kind scan_ending(const char *at, struct state_file *file)
{
    struct checkpoint_id parent = {0};
    int64_t copy;
    scan_id(&at, ".since-", &parent);
    if (!scan(&at, ".copy-", 10, STATE_COPIES - 1, &copy))
        return STATE_CHECKPOINT;
    file->parent = parent;
    file->copy = (int)copy;
    return STATE_RECORDS;
}

static bool scan_numbers(const char *at, struct state_file *file)
{
    int64_t shard = 0, shards = 0;
    if (scan(&at, "journal.shard-", 10, CONFIG_SHARDS_MAX, &shard))
        file->kind = STATE_JOURNAL;
    else if (scan(&at, "frozen.shard-", 10, 0, &shard))
        file->kind = STATE_FROZEN;
    else if (scan(&at, "psd.shard-", 10, CONFIG_SHARDS_MAX, &shard))
        file->kind = STATE_LOCK;
    else if (scan_id(&at, "step-", &file->id) &&
             scan(&at, ".shard-", 10, CONFIG_SHARDS_MAX, &shard) &&
             scan(&at, "-of-", 10, CONFIG_SHARDS_MAX, &shards) && shard < shards)
        file->kind = scan_ending(at, file);
    else
        return false;
    file->shard = (int)shard;
    file->shards = (int)shards;
    return true;
}

/* A name is ours only if we would have spelt it exactly so. */
static bool parse_name(const char *name, struct state_file *file)
{
    *file = (struct state_file){0};
    if (!scan_numbers(name, file))
        return false;
    char ours[STATE_NAME_MAX];
    state_file_name(file, ours);
    if (strncmp(name, ours, strlen(ours)) != 0)
        return false;
    const char *suffix = name + strlen(ours);
    text_copy(file->suffix, sizeof file->suffix, suffix);
    bool journals = strcmp(suffix, "-wal") == 0 || strcmp(suffix, "-shm") == 0 ||
                    strcmp(suffix, "-journal") == 0 || strcmp(suffix, STATE_TALLY_SUFFIX) == 0;
    return !suffix[0] || state_file_is_temporary(file) || (file->kind == STATE_JOURNAL && journals);
}

static int compare_files(const void *left, const void *right)
{
    const struct state_file *a = left, *b = right;
    if (a->id.step != b->id.step)
        return a->id.step > b->id.step ? -1 : 1;
    if (a->id.generation != b->id.generation)
        return a->id.generation > b->id.generation ? -1 : 1;
    return a->shards != b->shards ? a->shards - b->shards : a->shard - b->shard;
}

enum status state_files_list(const char *dir, struct state_file **files, size_t *count,
                             struct error *err)
{
    struct dirent **entries = NULL;
    int entry_count = scandir(dir, &entries, NULL, NULL);
    if (entry_count < 0 && errno != ENOENT)
        return error_set(err, STATUS_FAILED, "cannot list %s: %s", dir, strerror(errno));

    struct state_file *found = calloc(entry_count > 0 ? (size_t)entry_count : 1, sizeof *found);
    size_t used = 0;
    for (int i = 0; i < entry_count; i++) {
        if (found && parse_name(entries[i]->d_name, &found[used]))
            used++;
        free(entries[i]);
    }
    free(entries);
    if (!found)
        return error_no_memory(err);
    qsort(found, used, sizeof *found, compare_files);
    *files = found;
    *count = used;
    return STATUS_OK;
}

enum status state_file_remove(const char *dir, const struct state_file *file, struct error *err)
{
    char path[PATH_MAX];
    enum status status = state_file_path(dir, file, path, err);
    if (status == STATUS_OK && unlink(path) != 0 && errno != ENOENT)
        return error_set(err, STATUS_FAILED, "cannot remove %s: %s", path, strerror(errno));
    return status;
}
