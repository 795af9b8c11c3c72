/* The pieces of one step's gradient that a shard has. A piece is one chunk of a slot, or of the sum
 * of a node of the tree. Nodes nest, so it either brings nothing new or takes the place of all that
 * it overlaps. */
#ifndef PSD_CORE_TALLY_H
#define PSD_CORE_TALLY_H

#include "common/job/layout.h"
#include "common/job/plan.h"
#include "common/job/tree.h"
#include "daemon/core/shard/rows/tables.h"
#include "daemon/core/squares.h"

/* A stack of free chunk buffers, linked through their first bytes. */
struct spares {
    void *top;
    size_t size;
};

/* NULL when out of memory. */
void *spares_take(struct spares *spares);
void spares_return(struct spares *spares, void *buffer);
void spares_fini(struct spares *spares);

struct peer; /* Only compared here. */

/* A slot of a finished push, which has yet to be told its verdict. */
struct receipt {
    struct peer *sender; /* NULL once it has gone. */
    int task, slot;
    enum verdict verdict;
    int64_t base; /* The version that it was computed from. */
};

struct tally_slot {
    int64_t arrived; /* Chunks. */
    bool used;       /* Its gradient is part of the update. */
    struct row_piece *rows;
};

/* Where one chunk of a slot's gradient came from. */
struct origin {
    struct peer *lender; /* NULL if the piece is a buffer of ours. */
    int task, slot;
};

/* What has arrived for one step. */
struct tally {
    const struct range *range;
    struct spares *spares;
    bool open;
    int64_t step;
    int slot_count, filled, needed, whole; /* Slots: all, non-empty, wanted, and fully here. */
    struct slice *slices;
    struct tally_slot *slots;
    struct term *pieces;         /* [chunk][slot] */
    struct origin *origins;      /* Likewise. */
    int *arrived;                /* Slots, by chunk; -1 once the chunk is in use. */
    int64_t *ready, ready_count; /* Chunks that can be updated. */
    bool awaits_scale;
    int64_t measured; /* Of the ready chunks, into `squares`. */
    struct squares squares;
    struct receipt *receipts;
    size_t receipt_count, receipt_capacity;
};

/* False when out of memory; tally_fini is due either way. */
bool tally_init(struct tally *tally, int slots, const struct range *range, struct spares *spares);
void tally_fini(struct tally *tally);
void tally_open(struct tally *tally, const struct config *config, const struct plan *plan,
                int64_t step);
/* Settles the verdicts, and frees the rows. */
void tally_close(struct tally *tally);

/* How many slots a checked push adds up. */
static inline int push_slots(const struct message *push)
{
    return (int)MAX_OF(push->slots, 1);
}

/* As barrier_add. The push's elements have `width` bytes. */
enum status tally_add(struct tally *tally, const struct message *push, int64_t width,
                      struct row_piece *rows, struct peer *sender, int task, struct error *err);
bool tally_forget(struct tally *tally, const struct peer *sender);

/* Closes a chunk to further pieces, and moves those that count to the front of its row, in order
 * and with their weights. Where there can be sums, all stand there already. */
void tally_use_chunk(struct tally *tally, int64_t chunk, const float *weights);
void tally_release_chunk(struct tally *tally, int64_t chunk);

#endif
