/* psctl's commands. Each prints its result on standard output. */
#ifndef PSD_CTL_COMMANDS_H
#define PSD_CTL_COMMANDS_H

#include "common/cli/options.h"

struct command_line {
    struct options options;
    bool json, offline, watch;
    const char *model;
};

/* Checks the command line, loads what the command needs, and runs it. */
enum status command_run(const struct command_line *line, struct error *err);

#endif
