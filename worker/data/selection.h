/* Some of a part's rows, in the file's order. */
#ifndef PSD_DATA_SELECTION_H
#define PSD_DATA_SELECTION_H

#include <stddef.h>
#include <stdint.h>

#include "worker/data/part.h"

struct selection {
    const struct part *part;
    uint32_t *rows; /* NULL if it is all of them. */
    size_t count;
};

static inline size_t selection_row(const struct selection *selection, size_t index)
{
    return selection->rows ? selection->rows[index] : index;
}

/* Chooses the rows that are not left out. */
enum status selection_init(struct selection *selection, const struct part *part, struct error *err);

/* Moves a seeded share of the rows into `held`: at least one, but never the last. */
enum status selection_split(struct selection *selection, double share, int64_t seed, int task,
                            struct selection *held, struct error *err);
void selection_fini(struct selection *selection);

#endif
