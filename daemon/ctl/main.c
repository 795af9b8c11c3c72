/* psctl: watches and steers a job, and reads and writes its shared variables. */
#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>

#include "common/base/log.h"
#include "common/base/system.h"
#include "daemon/ctl/commands.h"

static const char usage[] =
    "Usage: psctl [-c FILE] COMMAND\n"
    "\n"
    "Commands:\n"
    "  status                show the job's progress, its processes and whom it waits for\n"
    "  list                  print the shared variables and the model's shapes\n"
    "  get NAME              print a shared variable or one of the model's\n"
    "  set NAME VALUE        set a shared variable to a JSON number or array, and print it\n"
    "  add NAME VALUE        add to a shared variable atomically, and print the sum\n"
    "  rows TABLE KEY...     print rows of an embedding table\n"
    "  done --task I         count worker I as done\n"
    "  save                  commit a checkpoint now\n"
    "  export OUT            write the model as a safetensors file\n"
    "  stop                  end the job after the current step; it can be resumed\n"
    "  reset                 move the stored state aside, so that the job starts afresh\n"
    "  keygen FILE           write a new random key for security.key_file\n"
    "\n"
    "Options:\n"
    "      --json            print the result as one line of JSON\n"
    "      --watch           show the status every second, until the job ends\n"
    "      --offline         export from the state directory, without psd\n"
    "      --model FILE      take the rows from a model file, without psd\n"
    "      --task I          the worker that is done (default: $PSD_TASK)\n" OPTIONS_HELP;

int main(int argc, char **argv)
{
    system_hold_standard_descriptors();
    log_set_name("psctl");
    signal(SIGPIPE, SIG_IGN);
    signal(SIGXFSZ, SIG_IGN);

    struct command_line line = {0};
    const struct flag flags[] = {{"json", .is_set = &line.json},
                                 {"offline", .is_set = &line.offline},
                                 {"model", .text = &line.model},
                                 {"watch", .is_set = &line.watch},
                                 {0}};
    struct error err;
    enum status status = options_parse(&line.options, "psctl", usage, flags, argc, argv, &err);
    if (status == STATUS_OK && !line.options.answered)
        status = command_run(&line, &err);
    options_fini(&line.options);
    if (status == STATUS_OK && (fflush(stdout) != 0 || ferror(stdout)))
        status = error_set(&err, STATUS_FAILED,
                           "the command succeeded, but its result cannot be printed: %s",
                           strerror(errno));
    if (status != STATUS_OK)
        log_line(LEVEL_ERROR, "%s", err.text);
    return (int)status;
}
