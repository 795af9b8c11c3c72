#include "common/base/log.h"

#include <errno.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/base/text.h"

static char name[64] = "psd";

void log_set_name(const char *format, ...)
{
    va_list args;
    va_start(args, format);
    vsnprintf(name, sizeof name, format, args);
    va_end(args);
}

/* JOURNAL_STREAM is inherited through redirections, so it counts only if it names our stderr. */
static bool writes_to_journal(void)
{
    const char *stream = getenv("JOURNAL_STREAM");
    struct stat info;
    if (!stream || fstat(STDERR_FILENO, &info) != 0)
        return false;
    char ours[48];
    snprintf(ours, sizeof ours, "%ju:%ju", (uintmax_t)info.st_dev, (uintmax_t)info.st_ino);
    return strcmp(stream, ours) == 0;
}

void log_line(enum log_level level, const char *format, ...)
{
    char text[1024];
    va_list args;
    va_start(args, format);
    vsnprintf(text, sizeof text, format, args);
    va_end(args);

    char line[2048] = "";
    if (writes_to_journal())
        text_append(line, sizeof line, "<%d>", (int)level);
    else if (isatty(STDERR_FILENO))
        text_append(line, sizeof line, "\r\033[K");
    text_append(line, sizeof line, "%s: %s", name, level == LEVEL_WARNING ? "warning: " : "");
    size_t length = strlen(line);
    text_printable(line + length, sizeof line - length - 1, text);
    length = strlen(line);
    line[length++] = '\n';
    while (write(STDERR_FILENO, line, length) < 0 && errno == EINTR)
        continue;
}
