#include "daemon/launch/guard.h"

#include <errno.h>
#include <ftw.h>
#include <limits.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "common/base/text.h"
#include "common/base/util.h"
#include "common/config/config.h"

#define GROUPS_MAX (CONFIG_SHARDS_MAX + CONFIG_WORKERS_MAX + 1) /* The one is psctl. */
#define REMOVAL_ATTEMPTS 20 /* What has just been killed may yet create a file. */
#define REMOVAL_PAUSE_US 50000
#define OPEN_FOLDERS_MAX 8

struct group {
    pid_t id;
    int signal; /* 0 takes the group off the list. */
};

/* Only the group is sent, unless the note is about the folder. */
struct note {
    struct group group;
    char folder[PATH_MAX];
};

struct duties {
    struct group groups[GROUPS_MAX];
    size_t count;
    char folder[PATH_MAX];
};

static struct {
    pid_t pid;
    int socket;
} guard = {.socket = -1};

static void take_note(struct duties *duties, const struct note *note)
{
    if (note->group.id == 0) {
        text_copy(duties->folder, sizeof duties->folder, note->folder);
    } else if (note->group.signal == 0) {
        for (size_t i = 0; i < duties->count; i++)
            if (duties->groups[i].id == note->group.id)
                duties->groups[i] = duties->groups[--duties->count];
    } else if (duties->count < GROUPS_MAX) {
        duties->groups[duties->count++] = note->group;
    }
}

static int remove_entry(const char *path, const struct stat *info, int kind, struct FTW *place)
{
    (void)info, (void)kind, (void)place;
    remove(path);
    return 0;
}

static void remove_folder(const char *path)
{
    for (int attempt = 0; attempt < REMOVAL_ATTEMPTS; attempt++) {
        nftw(path, remove_entry, OPEN_FOLDERS_MAX, FTW_DEPTH | FTW_PHYS);
        if (access(path, F_OK) != 0)
            return;
        usleep(REMOVAL_PAUSE_US);
    }
}

/* What is aimed at the launcher's group or process name misses, as does a polite signal to all. */
static void stand_apart(void)
{
    setpgid(0, 0);
    prctl(PR_SET_NAME, "psd-guard");
    signal(SIGHUP, SIG_IGN);
    signal(SIGINT, SIG_IGN);
    signal(SIGQUIT, SIG_IGN);
    signal(SIGTERM, SIG_IGN);
    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
        close(fd);
}

static _Noreturn void keep_watch(int launcher)
{
    static struct duties duties;

    stand_apart();
    struct note note;
    ssize_t size;
    while ((size = recv(launcher, &note, sizeof note, 0)) > 0 || (size < 0 && errno == EINTR))
        if (size > 0)
            take_note(&duties, &note);
    for (size_t i = 0; i < duties.count; i++)
        kill(-duties.groups[i].id, duties.groups[i].signal);
    if (duties.folder[0])
        remove_folder(duties.folder);
    _exit(0);
}

enum status guard_start(struct error *err)
{
    int ends[2];
    pid_t pid = socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) == 0 ? fork() : -1;
    if (pid < 0)
        return error_set(err, STATUS_FAILED, "cannot start a process: %s", strerror(errno));
    close(ends[pid == 0]);
    if (pid == 0)
        keep_watch(ends[0]);
    setpgid(pid, pid); /* Whichever of the two runs first. */
    guard.pid = pid;
    guard.socket = ends[1];
    return STATUS_OK;
}

static void tell(const void *note, size_t size)
{
    while (send(guard.socket, note, size, MSG_NOSIGNAL) < 0 && errno == EINTR)
        continue;
}

void guard_add_group(pid_t group, int signal)
{
    tell(&(struct group){group, signal}, sizeof(struct group));
}

void guard_drop_group(pid_t group)
{
    guard_add_group(group, 0);
}

void guard_add_folder(const char *path)
{
    struct note note = {0};
    text_copy(note.folder, sizeof note.folder, path);
    tell(&note, sizeof note);
}

void guard_finish(int64_t patience_us)
{
    struct pollfd hang_up = {guard.socket, POLLIN, 0};
    if (shutdown(guard.socket, SHUT_WR) == 0 &&
        poll(&hang_up, 1, (int)(patience_us / MILLISECOND)) > 0)
        waitpid(guard.pid, NULL, 0);
}
