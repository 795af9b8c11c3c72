/* DIR/ps-SHARD holds one line, HOST:PORT. Its publisher keeps it locked, which tells a predecessor
 * that is slow to exit that the file is no longer its own. */
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/base/system.h"
#include "common/transport/listen.h"

static bool name_file(char path[PATH_MAX], const char *dir, int shard)
{
    errno = ENAMETOOLONG;
    return snprintf(path, PATH_MAX, "%s/ps-%d", dir, shard) < PATH_MAX;
}

/* A failure shows when the file is created. */
static void make_parents(char *path)
{
    for (char *slash = strchr(path + 1, '/'); slash; slash = strchr(slash + 1, '/')) {
        *slash = '\0';
        mkdir(path, 0777);
        *slash = '/';
    }
}

static void format_dialable(const struct address *bound, char text[ADDRESS_TEXT_MAX])
{
    struct address address = *bound;
    if (strcmp(bound->host, "0.0.0.0") == 0 || strcmp(bound->host, "::") == 0)
        gethostname(address.host, sizeof address.host);
    address_format(&address, text);
}

enum status address_publish(const char *dir, int shard, const struct address *bound,
                            struct error *err)
{
    char text[ADDRESS_TEXT_MAX], path[PATH_MAX], temporary[PATH_MAX + 32];
    format_dialable(bound, text);
    int fd = -1;
    if (name_file(path, dir, shard)) {
        make_parents(path);
        snprintf(temporary, sizeof temporary, "%s/.ps-%" PRIx64, dir, system_random_id());
        fd = open(temporary, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
    }
    if (fd >= 0) {
        /* The descriptor stays open for the lock's sake. Some file systems have no locks. */
        fcntl(fd, F_SETLK, &(struct flock){.l_type = F_WRLCK});
        /* Over NFS, other hosts see the bytes only after a close or a sync. */
        if (dprintf(fd, "%s\n", text) > 0 && fdatasync(fd) == 0 && rename(temporary, path) == 0)
            return STATUS_OK;
    }
    error_record(err, STATUS_FAILED, "cannot publish the address in %s: %s", dir, strerror(errno));
    if (fd >= 0) {
        close(fd);
        unlink(temporary);
    }
    return STATUS_FAILED;
}

void address_withdraw(const char *dir, int shard)
{
    char path[PATH_MAX];
    int fd = name_file(path, dir, shard) ? open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC) : -1;
    if (fd < 0)
        return;
    struct flock lock = {.l_type = F_RDLCK}; /* F_GETLK sees only other processes' locks. */
    if (fcntl(fd, F_GETLK, &lock) != 0 || lock.l_type == F_UNLCK)
        unlink(path);
    close(fd);
}

static enum status read_published(const char *dir, int shard, struct address *out,
                                  struct error *err)
{
    char path[PATH_MAX], text[ADDRESS_TEXT_MAX + 1] = "";
    int fd = name_file(path, dir, shard) ? open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC) : -1;
    if (fd < 0 && errno == ENOENT)
        return error_set(err, STATUS_FAILED, "no address is published in %s", path);
    if (fd < 0)
        return error_set(err, STATUS_FAILED, "cannot read %s: %s", path, strerror(errno));
    ssize_t length = read(fd, text, ADDRESS_TEXT_MAX);
    close(fd);
    text[strcspn(text, "\r\n")] = '\0';
    if (length <= 0 || address_parse(text, out, err) != STATUS_OK || out->port == 0)
        return error_set(err, STATUS_FAILED, "%s does not hold HOST:PORT", path);
    return STATUS_OK;
}

enum status address_look_up(const struct config *config, int shard, struct address *out,
                            struct error *err)
{
    const char *dir = config->cluster.address_dir;
    bool is_given = config->cluster.ps_from_flag && config->cluster.ps[shard].port != 0;
    if (dir && !is_given && read_published(dir, shard, out, err) == STATUS_OK)
        return STATUS_OK;
    *out = config->cluster.ps[shard];
    if (out->port != 0)
        return STATUS_OK;
    if (dir)
        return STATUS_FAILED;
    return error_set(err, STATUS_INVALID,
                     "cluster.ps gives psd %d port 0, so its address is unknown; pass --ps with "
                     "the address that it prints, or set cluster.address_dir",
                     shard);
}
