#include "common/transport/regions.h"

#include <fcntl.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#include "common/base/mapping.h"
#include "common/base/util.h"

#define HUGE_PAGE_SIZE (2 << 20)

static size_t mapped_size(size_t size)
{
    return MAX_OF(size, 1);
}

static void region_destroy(struct region *region)
{
    if (!region)
        return;
    mapping_unmap(region->base, mapped_size(region->size));
    if (region->fd >= 0)
        close(region->fd);
    free(region);
}

/* Only the huge pages that lie wholly inside a mapping can back it, so a large one starts on one.
 */
static void *map_anonymous(size_t size)
{
    size_t slack = size >= HUGE_PAGE_SIZE ? HUGE_PAGE_SIZE : 0,
           page = (size_t)sysconf(_SC_PAGESIZE);
    char *start =
        mmap(NULL, size + slack, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (start == MAP_FAILED || slack == 0)
        return start;
    size_t before = -(uintptr_t)start % HUGE_PAGE_SIZE, kept = (size + page - 1) / page * page;
    if (before > 0)
        munmap(start, before);
    munmap(start + before + kept, slack - before);
    return start + before;
}

/* Maps `fd`, or anonymous memory for -1. On failure the descriptor stays the caller's. */
static struct region *region_map(size_t size, int fd)
{
    static atomic_int_least64_t last_id;

    struct region *region = malloc(sizeof *region);
    if (!region)
        return NULL;
    void *base = fd >= 0 ? mmap(NULL, mapped_size(size), PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0)
                         : map_anonymous(mapped_size(size));
    if (base == MAP_FAILED) {
        free(region);
        return NULL;
    }
    if (size >= HUGE_PAGE_SIZE)
        madvise(base, size, MADV_HUGEPAGE);
    *region = (struct region){.base = base, .size = size, .fd = fd, .id = ++last_id};
    return region;
}

static struct region *private_create(size_t size)
{
    return region_map(size, -1);
}

static rlim_t limit_of(int resource)
{
    struct rlimit limit;
    return getrlimit(resource, &limit) == 0 ? limit.rlim_cur : RLIM_INFINITY;
}

/* Mappings that exist stay writable. Linux before 5.1 lacks the seal for later ones. */
static bool seal(int fd)
{
    int seals = F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL;
    return fcntl(fd, F_ADD_SEALS, seals | F_SEAL_FUTURE_WRITE) == 0 ||
           fcntl(fd, F_ADD_SEALS, seals) == 0;
}

static struct region *shareable_create(size_t size)
{
    /* A memfd counts as a file, and passing the limit raises SIGXFSZ. */
    int fd = mapped_size(size) > limit_of(RLIMIT_FSIZE)
                 ? -1
                 : memfd_create("psd", MFD_CLOEXEC | MFD_ALLOW_SEALING);
    if (fd < 0)
        return private_create(size);
    /* The upper half of the descriptors is left for connections and files. */
    struct region *region = NULL;
    if ((rlim_t)fd < limit_of(RLIMIT_NOFILE) / 2 && ftruncate(fd, (off_t)mapped_size(size)) == 0)
        region = region_map(size, fd);
    if (region && seal(fd))
        return region;
    if (region)
        region_destroy(region);
    else
        close(fd);
    return private_create(size);
}

const struct region_allocator shareable_regions = {shareable_create, region_destroy};
const struct region_allocator private_regions = {private_create, region_destroy};
