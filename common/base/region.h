/* Tensor memory that a transport may lend to a peer on the same host instead of copying it. Cores
 * get regions from an allocator, so that they make no system call themselves. */
#ifndef PSD_BASE_REGION_H
#define PSD_BASE_REGION_H

#include <stddef.h>
#include <stdint.h>

struct region {
    void *base; /* Zeroed at first, and aligned to 64 bytes at least. */
    size_t size;
    int fd;     /* -1 if the memory cannot be shared. */
    int64_t id; /* Never reused within a process. */
};

struct region_allocator {
    struct region *(*create)(size_t size);  /* NULL when out of memory. */
    void (*destroy)(struct region *region); /* Accepts NULL. */
};

#endif
