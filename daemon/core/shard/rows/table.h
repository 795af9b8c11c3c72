/* A shard's part of one embedding table. There is one copy of each row, from which three versions
 * can be read: the newest; the one before, with the help of what the last step overwrote; and early
 * stopping's best, with the help of a log of the rows that have changed since.
 *
 * Reading changes nothing, as a slot can be computed twice. Admission and expiry are decided from
 * the versions that records bear, so it makes no difference when dead ones are swept away. */
#ifndef PSD_CORE_TABLE_H
#define PSD_CORE_TABLE_H

#include "common/job/key_set.h"
#include "daemon/core/shard/rows/record_map.h"
#include "daemon/core/shard/rows/row_optimizer.h"

#define NO_BEST (-1)

struct table {
    const struct table_spec *spec;
    size_t index;
    int64_t seed;
    int64_t version, best;
    struct record_map maps[MAP_KINDS];
    uint32_t swept[MAP_KINDS]; /* Where the search for dead records goes on. */
    /* The next step's keys and gradients. Once that is applied, it is the undo map: what each of
     * those keys read as in the step, and whether that was a row. */
    struct row_sums step;
    bool *had_row;
    size_t had_row_capacity;
};

void table_init(struct table *table, const struct table_spec *spec, size_t index,
                const struct config *config, const struct region_allocator *regions);
void table_fini(struct table *table);

/* Gives a key its row at version 0, unless it has one. False when out of memory. */
bool table_install(struct table *table, int64_t key, const float *values, float first_state);
/* Takes in a checkpoint's records. Rows without `with_state` get fresh state. False when out of
 * memory. */
bool table_restore(struct table *table, enum map_kind kind, const struct record_run *run,
                   bool with_state, float first_state);

/* The values of that record of MAP_ROWS, at a version that can be read; NULL if it was no row then.
 */
const float *table_values(const struct table *table, uint32_t number, int64_t version);
/* What a slot at that version reads for each key. Training cannot read the best version. */
void table_read(const struct table *table, int64_t version, bool trains, const int64_t *keys,
                size_t count, float *rows);

enum table_fault { TABLE_FINE, TABLE_NO_MEMORY, TABLE_NOT_FINITE };
/* Applies table->step, and moves on a version. After a fault the table is of no further use. */
enum table_fault table_apply(struct table *table, const struct row_step *step);
void table_keep_best(struct table *table);

/* Records of that map below this version are dead in every version from `version` on, and the best.
 */
int64_t table_floor(const struct table *table, enum map_kind kind, int64_t version);

#endif
