/* The tables' side of checkpoints. One holds the records that have changed since this shard's last,
 * whether or not that was committed. They are copied out in parts, so that however many there are,
 * little memory is needed. */
#ifndef PSD_CORE_DELTAS_H
#define PSD_CORE_DELTAS_H

#include "daemon/core/shard/rows/tables.h"

/* How far the copying has got. The tables must not change until it has ended. */
struct delta {
    struct checkpoint_id id, parent;
    int parts;
    size_t map;
    uint32_t next_record;
};

struct delta delta_begin(struct tables *tables, struct checkpoint_id id);
/* The next part, which may be the last. NULL when out of memory. The caller owns it. */
struct record_part *delta_copy_part(struct delta *delta, struct tables *tables,
                                    const struct node *node);
/* What a checkpoint's record says of the tables. */
json_t *delta_describe(const struct tables *tables);

/* Tables on their way back from a checkpoint. */
struct restoration {
    struct tables *tables; /* NULL if the model has none. */
    bool keeps_state;      /* The rows' optimizer is the same. */
};

enum status restoration_begin(struct restoration *restoration, const struct node *node,
                              json_t *record, struct checkpoint_id id, struct error *err);
/* Whether a read gave records that these tables could have written. */
enum status restoration_check(const struct restoration *restoration, const struct disk_job *read,
                              struct error *err);
/* Fails only when out of memory. */
enum status restoration_take(struct restoration *restoration, const struct disk_job *read,
                             struct error *err);

#endif
