/* A shard's part of all the model's embedding tables. They stand beside the dense barrier, which
 * keeps each slot's row gradients until the step is whole, and then closes it for both. */
#ifndef PSD_CORE_TABLES_H
#define PSD_CORE_TABLES_H

#include "common/job/arena.h"
#include "daemon/core/documents.h"
#include "daemon/core/shard/rows/table.h"
#include "daemon/core/squares.h"

/* One message's row gradients. A slot's are a list, in the order in which they came. */
struct row_piece {
    struct row_piece *next, *next_of_table;
    size_t table, count, size; /* The last is the payload's. */
    int task, slot;
    float weight;
    const int64_t *keys; /* And then the gradients. */
    const void *lender;  /* The peer whose memory that is, or NULL if it is the piece's own. */
};

/* Copies the payloads that `lender` has lent. False when out of memory. */
bool row_pieces_reclaim(struct row_piece *first, const void *lender);
void row_pieces_free(struct row_piece *first);

struct table_work {
    struct row_piece *pieces, **end; /* Of the step, in the order of its slots. */
    size_t keys;
    enum table_fault fault;
};

struct tables {
    const struct config *config;
    struct model model; /* Their own, as they are restored before the job begins. */
    struct table *all;
    struct table_work *work;
    size_t count;
    int64_t version, oldest, best; /* The second is the oldest that can be read. */
    int64_t optimizer_since;       /* The step at which the rows' state was last fresh. */
    bool is_summed;                /* Each table's `step` has the gradients of `version`. */
    struct checkpoint_id saved;    /* The marks of change count from this. */
    bool can_extend;               /* The next checkpoint may rest on that one. */
    const struct region_allocator *shareable;
    /* lookups.c's: the rows that were read for a step, by its parity. */
    struct arena answers[2];
    int64_t answered_steps[2];
};

/* Empty, at version 0. The declaration has been accepted before. */
struct tables *tables_new(const struct node *node, const struct declaration *declaration);
void tables_free(struct tables *tables);
void tables_set_versions(struct tables *tables, int64_t version, int64_t best);
void tables_keep_best(struct tables *tables);

/* The version that a reader of `step` in that view gets. */
int64_t tables_version_of(const struct tables *tables, int64_t step, enum view view);

/* Whether the payload of a message about a table is whole entries of `with_rows` or of keys alone,
 * no more than a piece. It gives their number. */
enum status tables_check(const struct tables *tables, const struct message *message, bool with_rows,
                         size_t *count, struct error *err);
/* Whether they all belong to this shard. */
enum status tables_check_keys(const struct node *node, const int64_t *keys, size_t count,
                              struct error *err);
enum status tables_install(struct tables *tables, const struct row_piece *piece, struct error *err);

/* A step is each slot's tables_add in turn, tables_measure if it is clipped, and tables_apply. The
 * pieces must last until then. Failures are for good, and name their cause. */
void tables_add(struct tables *tables, struct row_piece *pieces, float weight);
enum status tables_measure(struct tables *tables, const struct parallel *parallel,
                           struct squares *squares, struct error *err);
enum status tables_apply(struct tables *tables, const struct parallel *parallel, double rate_factor,
                         double scale, struct error *err);

enum status tables_out_of_memory(const struct tables *tables, struct error *err);
/* Fills in one for each table. */
void tables_take_census(const struct tables *tables, struct table_census *out);

/* What a row costs beside a dense element, for deciding how many threads pay. */
#define ROW_ELEMENT_COST 8

#endif
