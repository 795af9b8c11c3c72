/* Finding programs, and building their command lines. */
#ifndef PSD_LAUNCH_COMMAND_H
#define PSD_LAUNCH_COMMAND_H

#include <stdbool.h>
#include <stddef.h>

#include "common/base/error.h"

/* Starts zeroed, and owns its words. */
struct command {
    const char **argv; /* Ended by NULL. */
    size_t count;
};

void command_add(struct command *command, const char *format, ...) PRINTF_LIKE(2);

/* `words` ends with NULL. */
void command_add_all(struct command *command, const char *const *words);
#define COMMAND_ADD(command, ...) command_add_all(command, (const char *const[]){__VA_ARGS__, NULL})

void command_fini(struct command *command);

/* Whether a shell could run it: a path, or a name on PATH. */
bool program_exists(const char *name);

/* Finds one of psd's own programs, by preference the one that came with this launcher. On success
 * the caller owns *path. */
enum status program_find(const char *name, char **path, struct error *err);

/* The caller owns the result. */
char *string_format(const char *format, ...) PRINTF_LIKE(1);

#endif
