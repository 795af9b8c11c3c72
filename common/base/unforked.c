#include "common/base/unforked.h"

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#define SOCKET_TYPE (SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC)

/* Held across fork(), so that no child gets a socket that is not listed yet. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

/* By descriptor, the inode of the last socket made there, or 0. Closing need not be reported: the
 * descriptor's next user has another inode. */
static ino_t *inodes;
static size_t inode_count;

static ino_t socket_inode(int fd)
{
    struct stat info;
    return fstat(fd, &info) == 0 && S_ISSOCK(info.st_mode) ? info.st_ino : 0;
}

static void take_lock(void)
{
    pthread_mutex_lock(&lock);
}

static void drop_lock(void)
{
    pthread_mutex_unlock(&lock);
}

/* The numbers stay taken, as the child's copies of our objects still name them. */
static void disconnect_child(void)
{
    int saved = errno;
    for (int fd = 0; (size_t)fd < inode_count; fd++) {
        if (inodes[fd] == 0 || inodes[fd] != socket_inode(fd))
            continue;
        close(fd); /* First, in case no other descriptor is free. */
        int dead = socket(AF_UNIX, SOCKET_TYPE, 0);
        if (dead >= 0 && dead != fd) {
            dup3(dead, fd, O_CLOEXEC);
            close(dead);
        }
    }
    errno = saved;
    drop_lock();
}

static void watch_forks(void)
{
    pthread_atfork(take_lock, drop_lock, disconnect_child);
}

static bool list(int fd)
{
    if ((size_t)fd >= inode_count) {
        size_t count = 2 * ((size_t)fd + 1);
        ino_t *grown = realloc(inodes, count * sizeof *grown);
        if (!grown)
            return false;
        memset(grown + inode_count, 0, (count - inode_count) * sizeof *grown);
        inodes = grown;
        inode_count = count;
    }
    inodes[fd] = socket_inode(fd);
    return true;
}

int unforked_socket(int family)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, watch_forks);
    take_lock();
    int fd = socket(family, SOCKET_TYPE, 0);
    if (fd >= 0 && !list(fd)) {
        close(fd);
        fd = -1;
        errno = ENOMEM;
    }
    drop_lock();
    return fd;
}
