#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "common/base/log.h"
#include "common/base/system.h"
#include "common/base/util.h"
#include "common/config/scalar.h"
#include "worker/blas.h"
#include "worker/commands.h"

static const char usage[] =
    "Usage: psd-worker train -c FILE [--task I] [--json]\n"
    "       psd-worker eval MODEL (DATA | FEATURES LABELS) [--json]\n"
    "       psd-worker predict MODEL DATA [--keep COLUMN]... [--top K]\n"
    "\n"
    "train    computes gradients for the job in a cluster file, until the job ends\n"
    "eval     measures a trained model on labelled data\n"
    "predict  writes CSV with a prediction for each row; DATA may be - for standard input\n"
    "\n"
    "      --task I          this worker's index (default: from the environment, or 0),\n"
    "                        or auto to join as an extra worker\n"
    "      --json            print the result as one line of JSON\n"
    "      --progress-fd N   draw the progress bar on this descriptor\n"
    "      --keep COLUMN     copy this column of the input to the predictions\n"
    "      --top K           write only the K likeliest classes of each row\n"
    "      --delimiter MARK, --encoding NAME, --header true|false, --skip-rows N,\n"
    "      --date-order day_first|month_first\n"
    "                        how DATA is written, where that cannot be found out\n" OPTIONS_HELP
    "\n"
    "See psd-worker(1).\n";

enum command { COMMAND_TRAIN, COMMAND_EVAL, COMMAND_PREDICT, COMMAND_UNKNOWN };
static const char *const command_names[] = {"train", "eval", "predict", NULL};

static const struct {
    size_t least, most;
    const char *synopsis;
} calls[] = {
    [COMMAND_TRAIN] = {1, 1, "psd-worker train -c FILE"},
    [COMMAND_EVAL] = {3, 4, "psd-worker eval MODEL (DATA | FEATURES LABELS)"},
    [COMMAND_PREDICT] = {3, 3, "psd-worker predict MODEL DATA"},
};

struct invocation {
    struct options options;
    int command;
    bool json;
    int progress_fd;
    struct words keep;
    int top, skip_rows; /* Or -1. */
    const char *delimiter, *encoding, *header, *date_order;
};

static enum status check_flags(const struct invocation *call, struct error *err)
{
    const struct config_source *source = &call->options.source;
    bool trains = call->command == COMMAND_TRAIN, predicts = call->command == COMMAND_PREDICT;
    const struct {
        const char *name;
        bool given, applies;
    } flags[] = {
        {"config", source->path != NULL, trains},
        {"set", source->override_count > 0, trains},
        {"ps", source->ps != NULL, trains},
        {"run-dir", source->run_dir != NULL, trains},
        {"task", call->options.task != TASK_UNSET, trains},
        {"progress-fd", call->progress_fd >= 0, trains},
        {"json", call->json, !predicts},
        {"keep", call->keep.count > 0, predicts},
        {"top", call->top >= 0, predicts},
        {"delimiter", call->delimiter != NULL, !trains},
        {"encoding", call->encoding != NULL, !trains},
        {"header", call->header != NULL, !trains},
        {"skip-rows", call->skip_rows >= 0, !trains},
        {"date-order", call->date_order != NULL, !trains},
    };
    for (size_t i = 0; i < COUNT_OF(flags); i++)
        if (flags[i].given && !flags[i].applies)
            return error_set(err, STATUS_INVALID, "--%s does not apply to %s; see --help",
                             flags[i].name, command_names[call->command]);
    if (call->top == 0)
        return error_set(err, STATUS_INVALID, "--top is 0; expected a number of classes from 1");
    if (call->progress_fd >= 0 && fcntl(call->progress_fd, F_GETFD) < 0)
        return error_set(err, STATUS_INVALID, "--progress-fd is %d; expected an open descriptor",
                         call->progress_fd);
    return STATUS_OK;
}

static enum status parse(struct invocation *call, int argc, char **argv, struct error *err)
{
    const struct flag flags[] = {{"json", .is_set = &call->json},
                                 {"progress-fd", .number = &call->progress_fd},
                                 {"keep", .list = &call->keep},
                                 {"top", .number = &call->top},
                                 {"delimiter", .text = &call->delimiter},
                                 {"encoding", .text = &call->encoding},
                                 {"header", .text = &call->header},
                                 {"skip-rows", .number = &call->skip_rows},
                                 {"date-order", .text = &call->date_order},
                                 {0}};
    enum status status = options_parse(&call->options, "psd-worker", usage, flags, argc, argv, err);
    if (status != STATUS_OK || call->options.answered)
        return status;
    status = options_command(&call->options, command_names, &call->command, err);
    if (status == STATUS_OK)
        status = options_expect(&call->options, calls[call->command].least,
                                calls[call->command].most, calls[call->command].synopsis, err);
    return status == STATUS_OK ? check_flags(call, err) : status;
}

static sigset_t ending_signals(void)
{
    sigset_t signals;
    sigemptyset(&signals);
    sigaddset(&signals, SIGINT);
    sigaddset(&signals, SIGTERM);
    return signals;
}

/* A worker holds nothing that needs saving, and psd takes over its slots when its connections
 * close. So it exits from here, in the middle of whatever load or product is under way. */
static void *await_signal(void *report)
{
    sigset_t signals = ending_signals();
    int number;
    if (sigwait(&signals, &number) == 0 && report_interruption(report, number))
        _exit(128 + number);
    return NULL;
}

/* Call it before any other thread starts. Without the thread, the signals simply kill. */
static void watch_signals(struct report *report)
{
    signal(SIGPIPE, SIG_IGN);
    signal(SIGXFSZ, SIG_IGN);
    sigset_t signals = ending_signals(), before;
    pthread_sigmask(SIG_BLOCK, &signals, &before);
    pthread_t thread;
    if (pthread_create(&thread, NULL, await_signal, report) == 0)
        pthread_detach(thread);
    else
        pthread_sigmask(SIG_SETMASK, &before, NULL);
}

static enum status read_format(const struct invocation *call, struct format_config *format,
                               struct error *err)
{
    int header = call->header ? scalar_word(call->header, header_names) : 0;
    int order = call->date_order ? scalar_word(call->date_order, date_order_names) : 0;
    if (header < 0)
        return error_set(err, STATUS_INVALID, "--header is \"%.40s\"; expected true or false",
                         call->header);
    if (order < 0)
        return error_set(err, STATUS_INVALID,
                         "--date-order is \"%.40s\"; expected day_first or month_first",
                         call->date_order);
    if (call->delimiter && !config_delimiter(call->delimiter))
        return error_set(err, STATUS_INVALID,
                         "--delimiter is \"%.40s\"; expected one mark, or tab, or space",
                         call->delimiter);
    *format = (struct format_config){.encoding = (char *)call->encoding,
                                     .delimiter = (char *)call->delimiter,
                                     .header = (enum header_key)header,
                                     .skip_rows = MAX_OF(call->skip_rows, 0),
                                     .date_order = (enum date_order)order};
    return STATUS_OK;
}

static enum status run_offline(const struct invocation *call, struct error *err)
{
    const struct words *words = &call->options.arguments;
    struct stream_options options = {.features = words->items[2],
                                     .labels = words->count > 3 ? words->items[3] : NULL,
                                     .keep = call->keep.items,
                                     .keep_count = call->keep.count};
    if (read_format(call, &options.format, err) || blas_start(1, err))
        return err->status;
    if (call->command == COMMAND_PREDICT)
        return predict_run(words->items[1], options, (size_t)MAX_OF(call->top, 0), err);
    return eval_run(words->items[1], options, call->json, err);
}

int main(int argc, char **argv)
{
    system_hold_standard_descriptors();
    blas_restart(argv);
    log_set_name("psd-worker");

    static struct report report; /* The signal thread may outlive main's frame. */
    struct invocation call = {
        .command = COMMAND_UNKNOWN, .progress_fd = -1, .top = -1, .skip_rows = -1};
    struct error err;
    enum status status = parse(&call, argc, argv, &err);
    bool offline = call.command == COMMAND_EVAL || call.command == COMMAND_PREDICT;
    report_init(&report, call.json && !offline, call.progress_fd);

    if (status == STATUS_OK && offline)
        status = run_offline(&call, &err);
    if (status != STATUS_OK) {
        report_end(&report, NULL, &err);
    } else if (call.command == COMMAND_TRAIN) {
        watch_signals(&report);
        status = train_run(&call.options.source, call.options.task, &report);
    }
    options_fini(&call.options);
    free(call.keep.items);
    return (int)status;
}
