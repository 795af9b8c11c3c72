/* The rows of all tables, by table and by ascending key. Each shard sends its own in that order, a
 * piece at a time, so the lead never holds more than two pieces a shard. */
#ifndef PSD_CORE_MERGE_H
#define PSD_CORE_MERGE_H

#include "daemon/core/documents.h"
#include "daemon/core/lead/shards.h"

struct merge_piece {
    int64_t *keys; /* And then the rows. */
    size_t count;
};

struct merge_source {
    struct merge_piece pieces[2]; /* The second waits for the first to be used up. */
    size_t taken;                 /* Of the first. */
    int64_t received;             /* Rows of this table. */
    bool is_asked;
};

struct merge {
    struct shards *shards;
    const struct declaration *declaration;
    const struct table_summary *held; /* [shard][table] */
    struct message scan; /* What shards are asked with; its table is the present one. */
    struct merge_source *sources;
    int *heap; /* Shards, by their next key. */
};

/* Borrows all but `scan`, which names the id, the step and the view. */
struct merge *merge_new(struct shards *shards, const struct declaration *declaration,
                        const struct table_summary *held, struct message scan);
void merge_free(struct merge *merge);

enum status merge_hear(struct merge *merge, int shard, const struct message *rows,
                       struct error *err);
/* The most rows that merge_take gives next, and their table. 0 once all are through. */
size_t merge_room(const struct merge *merge, size_t *table);
/* Returns how many rows it gave, which is 0 while a shard is awaited. */
size_t merge_take(struct merge *merge, int64_t *keys, float *rows);

#endif
