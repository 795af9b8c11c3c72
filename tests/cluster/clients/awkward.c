/* A worker with an awkward habit, named by its argument. It prints what went wrong, if anything.
 *
 *     forecasts      has split data, and checks every forecast against the slot that follows
 *     blocks-log     does not return from its first log line until the file "go" exists
 *     blocks-asked   likewise for `interrupted`, once the file "block" exists
 *     forks          leaves a child behind when it has its first slot, and waits to be killed
 *     closes-first   closes descriptors 0 to 2 before psd_open, and goes on printing
 *     closes-later   likewise after psd_declare */
#include <psd.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static const char *habit;

static bool has_habit(const char *name)
{
    return strcmp(habit, name) == 0;
}

static void require(bool holds, const char *what)
{
    if (!holds) {
        fprintf(stderr, "failed: %s\n", what);
        _exit(9);
    }
}

static void block_until_told(void)
{
    fputs("blocked\n", stderr);
    while (access("go", F_OK) != 0)
        usleep(5000);
}

static void log_line(void *context, int priority, const char *line)
{
    (void)context;
    (void)priority;
    fprintf(stderr, "%s\n", line);
    if (has_habit("blocks-log"))
        block_until_told();
}

static int interrupted(void *context)
{
    (void)context;
    if (has_habit("blocks-asked") && access("block", F_OK) == 0)
        block_until_told();
    return 0;
}

static void close_standard_descriptors(void)
{
    for (int fd = 0; fd <= 2; fd++)
        close(fd);
}

static void print_to_nowhere(void)
{
    for (int fd = 1; fd <= 2; fd++)
        require(write(fd, "a stray message\n", 16) < 0, "a closed descriptor took a write");
    require(read(0, &(long long){0}, sizeof(long long)) < 0, "a closed descriptor gave input");
}

/* The child stays until the file "go" exists or the test's folder is gone. */
static void fork_and_wait(void)
{
    pid_t child = fork();
    require(child >= 0, "fork");
    if (child > 0)
        fputs("forked\n", stderr);
    while (access("go", F_OK) != 0 && access("job.yaml", F_OK) == 0)
        usleep(5000);
    _exit(0);
}

static long long sum_of_rows(const psd_slot *slot)
{
    long long sum = 0;
    for (size_t i = 0; i < slot->row_count; i++)
        sum += slot->rows[i] + 1;
    return sum;
}

static psd_status train(psd *job)
{
    const psd_slot *slot;
    psd_slot forecast = {.step = -1};
    long long forecast_sum = 0;
    psd_status status;
    while ((status = psd_next(job, &slot)) == PSD_OK && slot->work != PSD_END) {
        if (has_habit("forks"))
            fork_and_wait();
        if (has_habit("forecasts") && forecast.step >= 0) {
            require(forecast.step == slot->step && forecast.index == slot->index &&
                        forecast_sum == sum_of_rows(slot),
                    "the forecast is the next slot");
            puts("as forecast");
        }
        slot->gradient[0] = 1;
        if (has_habit("closes-first") || has_habit("closes-later"))
            print_to_nowhere();
        if ((status = psd_push(job, 1, 0)) != PSD_OK)
            break;
        const psd_slot *next = psd_forecast(job);
        forecast = next ? *next : (psd_slot){.step = -1};
        forecast_sum = next ? sum_of_rows(next) : 0;
    }
    return status;
}

int main(int argc, char **argv)
{
    require(argc == 2, "one argument");
    habit = argv[1];
    psd_options options = PSD_OPTIONS_INIT;
    options.log = log_line;
    options.interrupted = interrupted;
    psd_model model = PSD_MODEL_INIT;
    model.variables = &(psd_variable){.name = "w"};
    model.variable_count = 1;
    model.values = &(float){0};
    static const int64_t parts[] = {1000, 100, 3};
    model.train = has_habit("forecasts") ? (psd_rows){.parts = parts} : (psd_rows){.count = 8};

    if (has_habit("closes-first"))
        close_standard_descriptors();
    psd *job;
    psd_shared step;
    psd_status status = psd_open(&options, &job);
    if (status == PSD_OK && (has_habit("closes-first") || has_habit("forks")))
        status = psd_get(job, "global_step", &step);
    if (status == PSD_OK)
        status = psd_declare(job, &model);
    if (has_habit("closes-later"))
        close_standard_descriptors();
    if (status == PSD_OK)
        status = train(job);
    if (status == PSD_OK)
        status = psd_done(job);
    if (status != PSD_OK)
        fprintf(stderr, "failed: %s\n", psd_error(job));
    psd_close(job);
    return (int)status;
}
