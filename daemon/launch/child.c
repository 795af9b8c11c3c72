#include "daemon/launch/child.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/uio.h>
#include <sys/wait.h>
#include <unistd.h>

#include "common/base/util.h"
#include "daemon/core/alloc.h"
#include "daemon/launch/exit_status.h"
#include "daemon/launch/guard.h"

enum { EXIT_CANNOT_RUN = 126, EXIT_NOT_FOUND = 127 };

static struct rlimit inherited_descriptors; /* Zero until the limit is raised. */

void child_raise_limits(void)
{
    if (getrlimit(RLIMIT_NOFILE, &inherited_descriptors) == 0)
        setrlimit(RLIMIT_NOFILE,
                  &(struct rlimit){inherited_descriptors.rlim_max, inherited_descriptors.rlim_max});
}

/* Undoes the launcher's own arrangements. What it was started to ignore stays ignored. */
static void restore_signals(void)
{
    for (int number = 1; number < NSIG; number++) {
        struct sigaction action;
        if (sigaction(number, NULL, &action) == 0 &&
            (action.sa_handler != SIG_IGN || number == SIGPIPE || number == SIGXFSZ))
            signal(number, SIG_DFL);
    }
    sigset_t none;
    sigemptyset(&none);
    sigprocmask(SIG_SETMASK, &none, NULL);
}

/* Other threads' locks stay held after a fork, so this neither allocates nor uses stdio. */
static _Noreturn void become(const struct child_request *request, pid_t launcher)
{
    setpgid(0, 0);
    prctl(PR_SET_PDEATHSIG, request->last_signal);
    if (getppid() != launcher)
        _exit(EXIT_CANNOT_RUN);
    guard_add_group(getpid(), request->last_signal);
    if (!request->keeps_stdin) {
        close(STDIN_FILENO);
        open("/dev/null", O_RDONLY);
    }
    dup2(request->out, STDOUT_FILENO);
    dup2(request->err, STDERR_FILENO);
    if (request->kept >= 0)
        fcntl(request->kept, F_SETFD, 0);
    if (inherited_descriptors.rlim_max)
        setrlimit(RLIMIT_NOFILE, &inherited_descriptors);
    restore_signals();
    execvpe(request->argv[0], (char *const *)request->argv, request->environment);

    bool is_missing = errno == ENOENT;
    const char *words[] = {"cannot run ", request->argv[0],
                           is_missing ? ": it or its interpreter is missing\n" : "\n"};
    struct iovec line[COUNT_OF(words)];
    for (size_t i = 0; i < COUNT_OF(words); i++)
        line[i] = (struct iovec){(void *)words[i], strlen(words[i])};
    (void)!writev(STDERR_FILENO, line, COUNT_OF(line));
    _exit(is_missing ? EXIT_NOT_FOUND : EXIT_CANNOT_RUN);
}

pid_t child_start(const struct child_request *request)
{
    /* Until the child has dropped our handlers, they would report its signals as ours. */
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    pid_t launcher = getpid(), pid = fork();
    if (pid == 0)
        become(request, launcher);
    int cause = errno;
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (pid > 0)
        setpgid(pid, pid); /* Whichever of the two runs first. */
    errno = cause;
    return pid;
}

void child_signal(pid_t pid, int signal)
{
    kill(-pid, signal);
    kill(-pid, SIGCONT);
}

static bool reap(pid_t pid, int options, int *status)
{
    /* While it is a zombie, no other group can get its number. */
    siginfo_t info = {0};
    while (waitid(P_PID, (id_t)pid, &info, WEXITED | WNOWAIT | options) != 0 && errno == EINTR)
        continue;
    if (info.si_pid == 0)
        return false;
    kill(-pid, SIGKILL);
    guard_drop_group(pid);
    waitpid(pid, NULL, 0);
    *status = info.si_status + (info.si_code == CLD_EXITED ? 0 : EXIT_BY_SIGNAL);
    return true;
}

bool child_reap(pid_t pid, int *status)
{
    return reap(pid, WNOHANG, status);
}

/* Closes the file, and returns its text without the last newline. */
static char *take_text(int fd)
{
    off_t size = MAX_OF(lseek(fd, 0, SEEK_END), 0);
    char *text = ALLOC(char, size + 1);
    if (pread(fd, text, (size_t)size, 0) > 0 && text[size - 1] == '\n')
        text[size - 1] = '\0';
    if (fd >= 0)
        close(fd);
    return text;
}

int child_run(const char *const *argv, struct printed *printed, struct error *err)
{
    struct child_request request = {.argv = argv,
                                    .environment = environ,
                                    .keeps_stdin = true, /* For -c /dev/stdin. */
                                    .out = memfd_create("out", MFD_CLOEXEC),
                                    .err = memfd_create("err", MFD_CLOEXEC),
                                    .kept = -1,
                                    .last_signal = SIGKILL};
    int status = STATUS_FAILED;
    pid_t pid = request.out >= 0 && request.err >= 0 ? child_start(&request) : -1;
    if (pid < 0 || !reap(pid, 0, &status))
        error_record(err, STATUS_FAILED, "cannot run %s: %s", argv[0], strerror(errno));
    else
        exit_describe(err->text, sizeof err->text, basename(argv[0]), status);
    *printed = (struct printed){take_text(request.out), take_text(request.err)};
    return status;
}

void printed_fini(struct printed *printed)
{
    free(printed->out);
    free(printed->err);
    *printed = (struct printed){0};
}
