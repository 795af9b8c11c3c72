/* The structures of psd.h that begin with their size. They grow only at the end, and zero in a new
 * member must mean what its absence did. */
#ifndef PSD_CLIENT_SIZED_H
#define PSD_CLIENT_SIZED_H

#include <stddef.h>

#include "common/base/error.h"

struct sized_type {
    const char *name, *initializer;
    size_t first_size; /* In the first release. */
    size_t size;       /* In this one. */
};

extern const struct sized_type sized_options, sized_model, sized_table;

/* Copies a program's structure, of any release, into one of this release. Members that it lacks
 * become zero. One that this release lacks must be zero, as it would be ignored. */
enum status sized_copy(const struct sized_type *type, void *to, const void *from,
                       struct error *err);

#endif
