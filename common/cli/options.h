/* The command line of psd, psd-worker and psctl. Flags may come before or after the arguments,
 * "-" and negative numbers are arguments, and "--" ends the flags. Long flags must be spelt out,
 * so that adding one never breaks a script. Not part of libpsd: it prints help and the version.
 *
 *   bool json = false;
 *   const struct flag flags[] = {{"json", .is_set = &json}, {0}};
 *   struct options options;
 *   enum status status = options_parse(&options, "psctl", usage, flags, argc, argv, &err);
 *   if (status == STATUS_OK && !options.answered) ...
 *   options_fini(&options); */
#ifndef PSD_CLI_OPTIONS_H
#define PSD_CLI_OPTIONS_H

#include "common/config/config.h"

#define FLAGS_MAX 32

/* Strings borrowed from argv. */
struct words {
    const char **items;
    size_t count;
};

/* One of a program's own flags. Exactly one target is set; it changes only if the flag is given. */
struct flag {
    const char *name; /* Without the dashes. */
    bool *is_set;     /* Takes no value. */
    const char **text;
    int *number;        /* A whole number from 0. */
    int *task;          /* Likewise, or "auto" for TASK_AUTO. */
    struct words *list; /* May be repeated. Starts zeroed; the caller frees `items`. */
};

struct options {
    struct config_source source; /* -c or --config, --set, --ps, --run-dir */
    int task;                    /* --task, TASK_AUTO or TASK_UNSET */
    struct words arguments;
    struct words overrides; /* Owns source.overrides. */
    bool answered;          /* --help or --version was printed: exit 0. */
};

/* Describes the common flags but --task, one a line with the text at column 24, for a `usage`. */
#define OPTIONS_HELP                                                                \
    "  -c, --config FILE     the cluster file (default: $PSD_CONFIG)\n"             \
    "      --set KEY=VALUE   override a key of the file, such as train.epochs=10\n" \
    "      --ps ADDR[,ADDR]  the shards' addresses, in place of cluster.ps\n"       \
    "      --run-dir DIR     where the paths that the job writes start from\n"      \
    "  -h, --help            print this help\n"                                     \
    "      --version         print the version\n"

/* `usage` is the whole text of --help. `flags` ends with a NULL name. Call options_fini whatever
 * the result. */
enum status options_parse(struct options *options, const char *program, const char *usage,
                          const struct flag *flags, int argc, char **argv, struct error *err);
void options_fini(struct options *options);

/* Finds the first argument among `commands`, which ends with NULL. */
enum status options_command(const struct options *options, const char *const *commands, int *index,
                            struct error *err);

/* Requires `least` to `most` arguments, any command included. `synopsis` shows the right call:
 * "psctl add NAME VALUE". */
enum status options_expect(const struct options *options, size_t least, size_t most,
                           const char *synopsis, struct error *err);

#endif
