#include "daemon/launch/exit_status.h"

#include <signal.h>
#include <stdio.h>

#include "common/base/util.h"

bool exit_is_by_signal(int status)
{
    return status > EXIT_BY_SIGNAL;
}

bool exit_is_crash(int status)
{
    int signal = status - EXIT_BY_SIGNAL;
    return signal == SIGSEGV || signal == SIGBUS || signal == SIGILL || signal == SIGFPE ||
           signal == SIGABRT || signal == SIGTRAP || signal == SIGSYS;
}

bool exit_is_cause(int status)
{
    return status == STATUS_INVALID || status == STATUS_REFUSED;
}

struct signal_name signal_name(int signal)
{
#define NAMED(signal) [signal] = #signal
    static const char *const names[] = {
        NAMED(SIGHUP),  NAMED(SIGINT),    NAMED(SIGQUIT), NAMED(SIGILL),  NAMED(SIGTRAP),
        NAMED(SIGABRT), NAMED(SIGBUS),    NAMED(SIGFPE),  NAMED(SIGKILL), NAMED(SIGUSR1),
        NAMED(SIGSEGV), NAMED(SIGUSR2),   NAMED(SIGPIPE), NAMED(SIGALRM), NAMED(SIGTERM),
        NAMED(SIGXCPU), NAMED(SIGVTALRM), NAMED(SIGXFSZ), NAMED(SIGPROF), NAMED(SIGIO),
        NAMED(SIGPWR),  NAMED(SIGSYS),
    };
#undef NAMED
    struct signal_name name;
    if ((size_t)signal < COUNT_OF(names) && names[signal])
        snprintf(name.text, sizeof name.text, "%s", names[signal]);
    else
        snprintf(name.text, sizeof name.text, "signal %d", signal);
    return name;
}

void exit_describe(char *text, size_t capacity, const char *name, int status)
{
    if (exit_is_by_signal(status) && status - EXIT_BY_SIGNAL < NSIG)
        snprintf(text, capacity, "%s was ended by %s", name,
                 signal_name(status - EXIT_BY_SIGNAL).text);
    else
        snprintf(text, capacity, "%s exited with status %d", name, status);
}
