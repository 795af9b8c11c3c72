#include "worker/data/cache.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/base/log.h"
#include "common/base/util.h"
#include "common/base/version.h"
#include "common/store/atomic_file.h"
#include "worker/data/cache_file.h"
#include "worker/data/cache_folder.h"

#define NAME_DIGITS 16
#define CACHES_A_WORKER 6 /* Each of three sets may be read twice. */
#define CACHES_KEPT_MIN 12

static const char *const is_damaged = "it is damaged";
static const char *const is_foreign = "another version of psd-worker wrote it";

struct fetch {
    const struct cache_task *task;
    char path[PATH_MAX];
    struct fingerprint stamps, contents; /* Of the files. The second is empty until it is needed. */
    const char *objection;               /* To the file that was last seen at `path`, or NULL. */
    struct stat seen;
    struct claim claim;
};

static const char *text_in(const json_t *notes, const char *key)
{
    return json_string_value(json_object_get(notes, key));
}

/* Files that were only touched or copied have other stamps, but are the same. */
static bool has_same_files(struct fetch *fetch, const json_t *notes)
{
    if (fingerprint_is(&fetch->stamps, text_in(notes, "stamps")))
        return true;
    if (!*fetch->contents.text)
        fetch->contents = fingerprint_contents(fetch->task->paths, fetch->task->copies);
    return fingerprint_is(&fetch->contents, text_in(notes, "contents"));
}

/* Returns NULL once the result is recalled. */
static const char *object_to_notes(struct fetch *fetch, json_t *notes)
{
    const struct cache_task *task = fetch->task;
    const char *release = text_in(notes, "release");
    if (!release || strcmp(release, PSD_RELEASE) != 0)
        return is_foreign;
    if (!fingerprint_is(&task->settings, text_in(notes, "settings")))
        return "the settings or the columns have changed";
    if (!has_same_files(fetch, notes))
        return "the table has changed";
    return cache_file_rows_are_intact(task->rows, notes) &&
                   task->recall(task->context, json_object_get(notes, "found"))
               ? NULL
               : is_damaged;
}

static const char *object_to_mapping(struct fetch *fetch)
{
    json_t *notes;
    enum cache_verdict verdict = cache_file_parse(fetch->task->rows, &notes);
    if (verdict != CACHE_SOUND)
        return verdict == CACHE_DAMAGED ? is_damaged : is_foreign;
    const char *objection = object_to_notes(fetch, notes);
    json_decref(notes);
    return objection;
}

static bool is_same_file(const struct stat *a, const struct stat *b)
{
    return a->st_ino == b->st_ino && a->st_ctim.tv_sec == b->st_ctim.tv_sec &&
           a->st_ctim.tv_nsec == b->st_ctim.tv_nsec;
}

/* Sets *found if the cache serves. One that was turned down before is not read again. */
static enum status look(struct fetch *fetch, bool *found, struct error *err)
{
    struct rows *rows = fetch->task->rows;
    struct rows_file file = {open(fetch->path, O_RDONLY | O_NONBLOCK | O_CLOEXEC), fetch->path};
    if (file.fd < 0) {
        fetch->objection = errno == ENOENT ? NULL : "it cannot be opened";
        return STATUS_OK;
    }
    struct stat info = {0};
    enum status status = STATUS_OK;
    if (fstat(file.fd, &info) != 0 || !S_ISREG(info.st_mode) || info.st_size == 0) {
        fetch->objection = is_damaged;
    } else if (!is_same_file(&info, &fetch->seen) &&
               (status = rows_file_map(&file, (size_t)info.st_size, rows, err)) == STATUS_OK) {
        fetch->seen = info;
        fetch->objection = object_to_mapping(fetch);
        *found = !fetch->objection;
    }
    if (*found)
        futimens(file.fd, NULL); /* For cache_folder_sweep. */
    else
        rows_fini(rows);
    close(file.fd);
    return status;
}

/* Whether the files are still those whose contents were taken before parsing. Parsing a large table
 * gives its stamps the time to settle. */
static bool files_held_still(struct fetch *fetch)
{
    const struct cache_task *task = fetch->task;
    struct fingerprint before = fetch->stamps;
    if (!fingerprint_stamps(task->paths, task->copies, &fetch->stamps))
        return false;
    return fingerprint_is(&before, fetch->stamps.text) ||
           fingerprint_is(&fetch->contents, fingerprint_contents(task->paths, task->copies).text);
}

static enum status publish(struct fetch *fetch, struct error *err)
{
    const struct cache_task *task = fetch->task;
    if (!files_held_still(fetch)) {
        log_line(LEVEL_WARNING, "%s changed while it was being read, so it is not cached",
                 task->title);
        return STATUS_OK;
    }
    json_t *notes = json_pack("{ss ss ss ss so}", "release", PSD_RELEASE, "settings",
                              task->settings.text, "stamps", fetch->stamps.text, "contents",
                              fetch->contents.text, "found", task->note(task->context));
    enum status status =
        notes ? cache_file_seal(&fetch->claim.file, task->rows, notes, err) : error_no_memory(err);
    json_decref(notes);
    if (status == STATUS_OK && !claim_publish(&fetch->claim, fetch->path))
        log_line(LEVEL_WARNING, "cannot replace %s: %s; %s is not cached", fetch->path,
                 strerror(errno), task->title);
    return status;
}

static enum status build(struct fetch *fetch, struct error *err)
{
    const struct cache_task *task = fetch->task;
    const struct config *config = task->config;
    if (fetch->objection)
        log_line(fetch->objection == is_damaged ? LEVEL_WARNING : LEVEL_INFO,
                 "%s: rebuilding the cache %s, as %s", task->title, fetch->path, fetch->objection);
    else
        log_line(LEVEL_INFO, "%s: building the cache %s", task->title, fetch->path);
    unlink(fetch->path); /* First, so that the disk need not hold both. */
    cache_folder_sweep(config->data.cache_dir,
                       (size_t)MAX_OF(CACHES_A_WORKER * config->cluster.workers, CACHES_KEPT_MIN) -
                           1);
    if (!*fetch->contents.text)
        fetch->contents = fingerprint_contents(task->paths, task->copies);
    return task->parse(task->context, &fetch->claim.file, err) ? err->status : publish(fetch, err);
}

/* It looks once more with the claim in hand, as the cache may have come in between. */
static enum status find_or_build(struct fetch *fetch, struct error *err)
{
    const struct cache_task *task = fetch->task;
    for (bool found = false;;) {
        if (look(fetch, &found, err))
            return err->status;
        if (found) {
            log_line(LEVEL_INFO, "%s: using the cache %s", task->title, fetch->path);
            return STATUS_OK;
        }
        if (fetch->claim.is_held)
            return build(fetch, err);
        if (claim_try(&fetch->claim, task->config->data.cache_dir, fetch->path, err))
            return err->status;
        if (!fetch->claim.is_held) {
            log_line(LEVEL_INFO, "%s: waiting for the worker that builds its cache", task->title);
            claim_await(&fetch->claim);
        }
    }
}

enum status cache_fetch(const struct cache_task *task, struct error *err)
{
    struct fetch fetch = {.task = task};
    const char *dir = task->config->data.cache_dir;
    /* Of a file that is missing, the parser knows best what to say. */
    if (!dir || !fingerprint_stamps(task->paths, task->copies, &fetch.stamps))
        return task->parse(task->context, NULL, err);
    char name[NAME_DIGITS + sizeof CACHE_SUFFIX];
    snprintf(name, sizeof name, "%.*s" CACHE_SUFFIX, NAME_DIGITS, task->subject.text);
    if (path_join(fetch.path, dir, name, err))
        return err->status;
    enum status status = find_or_build(&fetch, err);
    claim_release(&fetch.claim);
    return status;
}
