/* Where parsed rows live: records of one size, in a mapping of memory or of a file. They are added,
 * then finished, and never change afterwards, so that workers can share the file. */
#ifndef PSD_DATA_ROWS_H
#define PSD_DATA_ROWS_H

#include <stdbool.h>
#include <stddef.h>

#include "common/base/error.h"

struct rows_file {
    int fd;
    const char *name; /* For messages. */
};

/* It starts with `stride`, and with `file` unless the rows are to stay in memory. Zeroed, it is fit
 * for rows_fini. */
struct rows {
    size_t stride, count;
    const struct rows_file *file; /* They are written from its start. NULL once finished. */
    unsigned char *bytes;         /* Until they are finished, only those not yet written. */
    size_t used, mapped;
    bool is_on_disk; /* `bytes` maps a file. */
};

/* Points *row at a new row, which the caller fills before it adds the next. */
enum status rows_add(struct rows *rows, void **row, struct error *err);
enum status rows_finish(struct rows *rows, struct error *err);
void rows_fini(struct rows *rows);

static inline const unsigned char *rows_at(const struct rows *rows, size_t row)
{
    return rows->bytes + row * rows->stride;
}

/* Says that from now on they are read in no order, so that reading ahead on disk is a waste. */
void rows_expect_shuffling(const struct rows *rows);

/* Whether using the row now would wait for the disk; and, without waiting, asks the disk for it. */
bool rows_would_wait(const struct rows *rows, size_t row);
void rows_request(const struct rows *rows, size_t row);

enum status rows_file_write(const struct rows_file *file, const void *bytes, size_t size,
                            size_t offset, struct error *err);

/* Maps the file's first `size` bytes, which must be above 0, in place of what `rows` holds. */
enum status rows_file_map(const struct rows_file *file, size_t size, struct rows *rows,
                          struct error *err);

#endif
