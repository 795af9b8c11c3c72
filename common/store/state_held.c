#include "common/store/state_held.h"

#include <errno.h>
#include <string.h>

enum status state_held_verify(const char *path, struct stat *known, struct error *err)
{
    struct stat found;
    const char *fate = NULL;
    if (stat(path, &found) != 0) {
        if (errno != ENOENT && errno != ENOTDIR)
            return error_set(err, STATUS_FAILED, "cannot find %s: %s", path, strerror(errno));
        fate = "removed";
    } else if (known->st_mode && (found.st_dev != known->st_dev || found.st_ino != known->st_ino)) {
        fate = "replaced";
    } else if (found.st_size < known->st_size) {
        fate = "cut short";
    }
    if (fate)
        return error_set(err, STATUS_FAILED, "%s was %s while psd ran, so stored state may be lost",
                         path, fate);
    *known = found;
    return STATUS_OK;
}
