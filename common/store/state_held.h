/* A file that psd has open goes on taking writes after it has lost its name, and all of them are
 * then lost. This tells whether a path still leads to the same file. */
#ifndef PSD_STORE_STATE_HELD_H
#define PSD_STORE_STATE_HELD_H

#include <sys/stat.h>

#include "common/base/error.h"

/* Fails with STATUS_FAILED if the file of `*known` is no longer at `path`, or has shrunk. Otherwise
 * it brings *known up to date. A zeroed *known accepts any file. */
enum status state_held_verify(const char *path, struct stat *known, struct error *err);

#endif
