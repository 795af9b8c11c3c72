#include "worker/data/files.h"

#include <errno.h>
#include <glob.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "worker/data/cache_folder.h"

#define TASK_MARK "{task}"
#define ANY_TASK "[0-9]*"
#define WILDCARDS "*?["
#define COPY_BYTES (64 << 10)

/* `text` is no longer than the mark. */
static char *fill_marks(const char *pattern, const char *text)
{
    char *path = malloc(strlen(pattern) + 1), *to = path;
    if (!path)
        return NULL;
    while (*pattern) {
        if (strncmp(pattern, TASK_MARK, strlen(TASK_MARK)) == 0) {
            to = stpcpy(to, text);
            pattern += strlen(TASK_MARK);
        } else {
            *to++ = *pattern++;
        }
    }
    *to = '\0';
    return path;
}

char *files_path(const char *pattern, int task)
{
    char digits[16];
    _Static_assert(CONFIG_WORKERS_MAX < 1000000, "a task's digits fit the mark's place");
    snprintf(digits, sizeof digits, "%d", task);
    return fill_marks(pattern, digits);
}

/* The folders that exist as they are written, such as the cluster file's, are no patterns. */
static char *escape_folders(char *path)
{
    char *escaped = malloc(2 * strlen(path) + 1), *to = escaped;
    const char *rest = path;
    for (char *slash = strchr(path, '/'); escaped && slash; slash = strchr(slash + 1, '/')) {
        *slash = '\0';
        if (access(path, F_OK) == 0)
            rest = slash;
        *slash = '/';
    }
    for (; escaped && *path; *to++ = *path++)
        if (path < rest && strchr(WILDCARDS "\\", *path))
            *to++ = '\\';
    if (escaped)
        *to = '\0';
    return escaped;
}

static bool is_written(const struct config *config, const char *path)
{
    return (config->train.output && strcmp(path, config->train.output) == 0) ||
           (config->train.history && strcmp(path, config->train.history) == 0) ||
           (config->data.cache_dir && strcmp(path, config->data.cache_dir) == 0) ||
           strstr(basename(path), CACHE_SUFFIX);
}

/* Takes over `path`, which may be NULL for lack of memory. */
static enum status add_matches(const struct config *config, char *path, bool must_match,
                               struct vocabulary *paths, struct error *err)
{
    if (!path)
        return error_no_memory(err);
    bool ok = true, matched = !strpbrk(path, WILDCARDS) || access(path, F_OK) == 0;
    if (matched) {
        ok = vocabulary_add(paths, path) != VOCABULARY_ABSENT;
    } else {
        glob_t found = {0};
        char *pattern = escape_folders(path);
        ok = pattern && glob(pattern, GLOB_NOSORT, NULL, &found) != GLOB_NOSPACE;
        for (size_t i = 0; ok && i < found.gl_pathc; i++) {
            if (is_written(config, found.gl_pathv[i]))
                continue;
            ok = vocabulary_add(paths, found.gl_pathv[i]) != VOCABULARY_ABSENT;
            matched = true;
        }
        globfree(&found);
        free(pattern);
    }
    enum status status = !ok ? error_no_memory(err)
                         : matched || !must_match
                             ? STATUS_OK
                             : error_set(err, STATUS_INVALID, "no file matches %s", path);
    free(path);
    return status;
}

static const char *pattern_at(const struct data_source *source, size_t index)
{
    return index ? source->further.items[index - 1] : source->features;
}

enum status files_list(const struct config *config, const struct data_source *source, int task,
                       struct vocabulary *paths, struct error *err)
{
    for (size_t i = 0; i <= source->further.count; i++)
        if (add_matches(config, files_path(pattern_at(source, i), task), true, paths, err))
            return err->status;
    vocabulary_sort(paths);
    return STATUS_OK;
}

/* Whether the path is the pattern with digits for its first mark, which ANY_TASK cannot say. */
static bool has_task_number(const char *pattern, const char *path)
{
    size_t before = (size_t)(strstr(pattern, TASK_MARK) - pattern);
    char after = pattern[before + strlen(TASK_MARK)];
    return strncmp(pattern, path, before) != 0 || (after && strchr(WILDCARDS, after)) ||
           path[before + strspn(path + before, "0123456789")] == after;
}

enum status files_list_unread(const struct config *config, const struct data_source *source,
                              struct vocabulary *paths, struct error *err)
{
    enum status status = STATUS_OK;
    for (size_t i = 0; source->per_task && i <= source->further.count && status == STATUS_OK; i++) {
        const char *pattern = pattern_at(source, i);
        struct vocabulary all = {0}, read = {0};
        status = add_matches(config, fill_marks(pattern, ANY_TASK), false, &all, err);
        for (int task = 0; task < config->cluster.workers && status == STATUS_OK; task++)
            status = add_matches(config, files_path(pattern, task), false, &read, err);
        for (size_t j = 0; j < all.count && status == STATUS_OK; j++)
            if (vocabulary_find(&read, all.names[j]) == VOCABULARY_ABSENT &&
                has_task_number(pattern, all.names[j]) &&
                vocabulary_add(paths, all.names[j]) == VOCABULARY_ABSENT)
                status = error_no_memory(err);
        vocabulary_fini(&all);
        vocabulary_fini(&read);
    }
    vocabulary_sort(paths);
    return status;
}

enum status files_copy_pipe(const char *path, FILE **copy, struct error *err)
{
    struct stat info;
    *copy = NULL;
    FILE *pipe = stat(path, &info) == 0 && S_ISFIFO(info.st_mode) ? fopen(path, "rbe") : NULL;
    if (!pipe)
        return STATUS_OK;
    char bytes[COPY_BYTES];
    bool ok = (*copy = tmpfile());
    while (ok && !feof(pipe)) {
        size_t size = fread(bytes, 1, sizeof bytes, pipe);
        ok = !ferror(pipe) && fwrite(bytes, 1, size, *copy) == size;
    }
    enum status status =
        ok && fflush(*copy) == 0
            ? STATUS_OK
            : error_set(err, STATUS_FAILED,
                        "cannot copy the pipe %s to a temporary file: %s; save it as a file", path,
                        strerror(errno));
    fclose(pipe);
    return status;
}
