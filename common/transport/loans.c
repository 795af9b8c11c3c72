#include "common/transport/loans.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/base/mapping.h"
#include "common/base/util.h"

#define LOAN_ALIGNMENT 4

struct loan {
    int64_t id;
    char *base; /* Borrowed regions only. */
    int64_t size;
};

static size_t table_count(const struct fifo *table)
{
    return table->size / sizeof(struct loan);
}

/* NULL if the id is absent. Either way, *index is where it belongs. */
static const struct loan *table_find(const struct fifo *table, int64_t id, size_t *index)
{
    const struct loan *loans = fifo_head(table);
    size_t low = 0, high = table_count(table);
    while (low < high) {
        size_t middle = (low + high) / 2;
        if (loans[middle].id < id)
            low = middle + 1;
        else
            high = middle;
    }
    *index = low;
    return low < table_count(table) && loans[low].id == id ? &loans[low] : NULL;
}

/* The room must have been reserved. */
static const struct loan *table_insert(struct fifo *table, size_t index, struct loan loan)
{
    struct loan *at = (struct loan *)fifo_head(table) + index;
    memmove(at + 1, at, table->size - index * sizeof loan);
    table->size += sizeof loan;
    *at = loan;
    return at;
}

bool loans_lend(struct loans *loans, struct message *message, int *passed_fd)
{
    const struct region *region = message->region;
    if (!region || region->fd < 0 || message->size == 0)
        return false;
    int64_t offset = (const char *)message->payload - (const char *)region->base;
    if (offset % LOAN_ALIGNMENT != 0)
        return false;
    size_t index;
    if (!table_find(&loans->lent, region->id, &index)) {
        if (table_count(&loans->lent) == LOANS_MAX ||
            !fifo_reserve(&loans->lent, sizeof(struct loan)))
            return false;
        /* A copy, as the region may be destroyed before the socket takes the header. */
        *passed_fd = fcntl(region->fd, F_DUPFD_CLOEXEC, 0);
        if (*passed_fd < 0)
            return false;
        table_insert(&loans->lent, index, (struct loan){.id = region->id});
    }
    message->lent_region = region->id;
    message->lent_offset = offset;
    return true;
}

enum status loans_take_fd(struct loans *loans, int fd, struct error *err)
{
    if (loans->arrived_count == COUNT_OF(loans->arrived_fds)) {
        close(fd);
        return error_set(err, STATUS_INVALID, "the peer passes descriptors that no message uses");
    }
    loans->arrived_fds[loans->arrived_count++] = fd;
    return STATUS_OK;
}

static enum status map_region(int fd, struct loan *loan, struct error *err)
{
    /* Reading a mapping whose file has shrunk raises SIGBUS. */
    int seals = fcntl(fd, F_GET_SEALS);
    struct stat file;
    if (seals < 0 || !(seals & F_SEAL_SHRINK) || fstat(fd, &file) != 0 || file.st_size == 0)
        return error_set(err, STATUS_INVALID, "a lent region is empty or could shrink");
    loan->size = file.st_size;
    loan->base = mmap(NULL, (size_t)loan->size, PROT_READ, MAP_SHARED, fd, 0);
    if (loan->base == MAP_FAILED)
        return error_set(err, STATUS_FAILED, "cannot map %" PRId64 " bytes of shared memory: %s",
                         loan->size, strerror(errno));
    return STATUS_OK;
}

static enum status find_or_map(struct loans *loans, int64_t id, const struct loan **out,
                               struct error *err)
{
    size_t index;
    if ((*out = table_find(&loans->borrowed, id, &index)))
        return STATUS_OK;
    if (id <= 0 || loans->arrived_count == 0)
        return error_set(err, STATUS_INVALID, "region %" PRId64 " was never lent", id);
    if (table_count(&loans->borrowed) == LOANS_MAX)
        return error_set(err, STATUS_INVALID, "the peer lends more than %d regions", LOANS_MAX);
    if (!fifo_reserve(&loans->borrowed, sizeof(struct loan)))
        return error_no_memory(err);

    int fd = loans->arrived_fds[0];
    loans->arrived_fds[0] = loans->arrived_fds[1];
    loans->arrived_count--;
    struct loan loan = {.id = id};
    enum status status = map_region(fd, &loan, err);
    close(fd);
    if (status == STATUS_OK)
        *out = table_insert(&loans->borrowed, index, loan);
    return status;
}

enum status loans_borrow(struct loans *loans, struct message *message, struct error *err)
{
    const struct loan *loan;
    enum status status = find_or_map(loans, message->lent_region, &loan, err);
    if (status != STATUS_OK)
        return status;
    int64_t offset = message->lent_offset;
    if (offset < 0 || offset % LOAN_ALIGNMENT != 0 || message->size > loan->size - offset)
        return error_set(err, STATUS_INVALID,
                         "%" PRId64 " lent bytes at offset %" PRId64
                         " are misaligned or outside their region of %" PRId64,
                         message->size, offset, loan->size);
    message->payload = loan->base + offset;
    message->borrowed = true;
    return STATUS_OK;
}

void loans_fini(struct loans *loans)
{
    const struct loan *borrowed = fifo_head(&loans->borrowed);
    for (size_t i = 0; i < table_count(&loans->borrowed); i++)
        mapping_unmap(borrowed[i].base, (size_t)borrowed[i].size);
    while (loans->arrived_count > 0)
        close(loans->arrived_fds[--loans->arrived_count]);
    fifo_fini(&loans->lent);
    fifo_fini(&loans->borrowed);
}
