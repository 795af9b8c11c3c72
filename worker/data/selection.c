#include "worker/data/selection.h"

#include <math.h>
#include <stdlib.h>

#include "common/base/util.h"
#include "common/job/shuffle.h"

#define SPLIT_STREAM (-1)

enum status selection_init(struct selection *selection, const struct part *part, struct error *err)
{
    size_t rows = part->features.header.rows;
    *selection = (struct selection){.part = part, .count = rows};
    if (part->left_out_count == 0)
        return STATUS_OK;
    selection->rows = malloc(rows * sizeof *selection->rows);
    if (!selection->rows)
        return error_no_memory(err);
    selection->count = 0;
    for (size_t row = 0; row < rows; row++)
        if (!part_leaves_out(part, row))
            selection->rows[selection->count++] = (uint32_t)row;
    return STATUS_OK;
}

enum status selection_split(struct selection *selection, double share, int64_t seed, int task,
                            struct selection *held, struct error *err)
{
    size_t count = selection->count;
    *held = (struct selection){.part = selection->part};
    if (count < 2)
        return STATUS_OK;
    size_t rounded = (size_t)llround(share * (double)count);
    size_t wanted = MIN_OF(MAX_OF(rounded, 1), count - 1);
    bool *chosen = calloc(count, sizeof *chosen);
    uint32_t *kept = malloc(count * sizeof *kept);
    held->rows = malloc(wanted * sizeof *held->rows);
    if (!chosen || !kept || !held->rows) {
        free(chosen);
        free(kept);
        return error_no_memory(err);
    }

    struct shuffle shuffle;
    shuffle_init(&shuffle, (int64_t)count, seed, SPLIT_STREAM, task);
    for (size_t i = 0; i < wanted; i++)
        chosen[shuffle_at(&shuffle, (int64_t)i)] = true;
    for (size_t i = 0; i < count; i++) {
        uint32_t row = (uint32_t)selection_row(selection, i);
        if (chosen[i])
            held->rows[held->count++] = row;
        else
            kept[i - held->count] = row;
    }
    free(chosen);
    free(selection->rows);
    selection->rows = kept;
    selection->count = count - wanted;
    return STATUS_OK;
}

void selection_fini(struct selection *selection)
{
    free(selection->rows);
    *selection = (struct selection){0};
}
