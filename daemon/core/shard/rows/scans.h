/* What the lead reads of the tables, for the output and for clients: their summaries, one table's
 * rows by ascending key, or the rows of some keys. Each names a step, and is answered with `gone`
 * if the tables have moved on from it. The first two begin with a pass over every row, which is
 * made in turns, so that the shard is never silent for long. */
#ifndef PSD_CORE_SCANS_H
#define PSD_CORE_SCANS_H

#include "daemon/core/peers.h"
#include "daemon/core/shard/rows/key_order.h"
#include "daemon/core/shard/rows/tables.h"

/* Starts as zeros. */
struct scan {
    struct message request; /* The latest for summaries or for rows in order. */
    bool is_owed;
    size_t table; /* How far its pass has got. */
    uint32_t next;
    struct table_summary *summaries;
    struct key_order order;
    size_t sent; /* Of those in order. */
};

/* For both, STATUS_FAILED is a lack of memory. */
enum status scans_take(struct scan *scan, const struct tables *tables, struct peer *lead,
                       const struct message *request, struct error *err);
/* Takes a turn at the answer that is owed, if any, and yields if there is more to do. */
enum status scans_advance(struct scan *scan, const struct tables *tables, struct peer *lead,
                          struct error *err);
/* Frees its memory, and takes back its progress. The tables may then change. */
void scan_drop(struct scan *scan);

#endif
