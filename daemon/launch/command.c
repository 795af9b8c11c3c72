#include "daemon/launch/command.h"

#include <limits.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>
#include <uv.h>

#include "daemon/core/alloc.h"

#define DEFAULT_PATH "/bin:/usr/bin" /* As execvp has it. */

static char *format_list(const char *format, va_list args)
{
    char *text;
    return must(vasprintf(&text, format, args) < 0 ? NULL : text);
}

char *string_format(const char *format, ...)
{
    va_list args;
    va_start(args, format);
    char *text = format_list(format, args);
    va_end(args);
    return text;
}

void command_add(struct command *command, const char *format, ...)
{
    command->argv = must(reallocarray(command->argv, command->count + 2, sizeof *command->argv));
    va_list args;
    va_start(args, format);
    command->argv[command->count++] = format_list(format, args);
    va_end(args);
    command->argv[command->count] = NULL;
}

void command_add_all(struct command *command, const char *const *words)
{
    for (; *words; words++)
        command_add(command, "%s", *words);
}

void command_fini(struct command *command)
{
    for (size_t i = 0; i < command->count; i++)
        free((void *)command->argv[i]);
    free(command->argv);
    *command = (struct command){0};
}

static bool is_program(const char *path)
{
    struct stat info;
    return stat(path, &info) == 0 && S_ISREG(info.st_mode) && access(path, X_OK) == 0;
}

/* Debian's profile-sync-daemon also installs a psd, as a script in /usr/bin. */
static bool is_namesake(const char *path)
{
    char real[PATH_MAX];
    const char *slash = strrchr(path, '/');
    char *dir = string_format("%.*s/", (int)(slash - path), path);
    bool is_there = strcmp(slash, "/psd") == 0 && realpath(dir, real) && !strcmp(real, "/usr/bin");
    free(dir);
    FILE *file = is_there ? fopen(path, "re") : NULL;
    if (!file)
        return false;
    char start[2];
    bool is_script = fread(start, sizeof start, 1, file) == 1 && memcmp(start, "#!", 2) == 0;
    fclose(file);
    return is_script;
}

static char *find_in(const char *dir, size_t length, const char *name)
{
    char *path =
        length ? string_format("%.*s/%s", (int)length, dir, name) : string_format("./%s", name);
    if (is_program(path) && !is_namesake(path))
        return path;
    free(path);
    return NULL;
}

static char *find_in_list(const char *dirs, const char *name)
{
    for (;; dirs++) {
        size_t length = strcspn(dirs, ":");
        char *path = find_in(dirs, length, name);
        dirs += length;
        if (path || !*dirs)
            return path;
    }
}

static char *find_on_path(const char *name)
{
    const char *dirs = getenv("PATH");
    return find_in_list(dirs ? dirs : DEFAULT_PATH, name);
}

bool program_exists(const char *name)
{
    if (strchr(name, '/'))
        return is_program(name);
    char *path = find_on_path(name);
    bool exists = path;
    free(path);
    return exists;
}

static char *find_near_launcher(const char *name)
{
    char self[PATH_MAX];
    if (uv_exepath(self, &(size_t){sizeof self}) != 0)
        return NULL;
    *strrchr(self, '/') = '\0';
    char *sbin = string_format("%s/../sbin", self), *path = find_in(self, strlen(self), name);
    if (!path)
        path = find_in(sbin, strlen(sbin), name);
    free(sbin);
    return path;
}

enum status program_find(const char *name, char **path, struct error *err)
{
    if ((*path = find_near_launcher(name)) || (*path = find_on_path(name)) ||
        (*path = find_in_list("/usr/local/sbin:/usr/sbin", name)))
        return STATUS_OK;
    return error_set(err, STATUS_INVALID, "cannot find %s beside psd-launch, in ../sbin or on PATH",
                     name);
}
