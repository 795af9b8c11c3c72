/* What the lead reads of the tables, for the output and for clients: their summaries, one table's
 * rows by ascending key, or the rows of some keys. Each names a step, and is answered with `gone`
 * if the tables have moved on from it. */
#ifndef PSD_CORE_SCANS_H
#define PSD_CORE_SCANS_H

#include "daemon/core/peers.h"
#include "daemon/core/shard/rows/key_order.h"
#include "daemon/core/shard/rows/tables.h"

/* The table whose rows are going out. Starts as zeros. */
struct scan {
    int64_t id, table, version;
    struct key_order order;
    size_t sent;
};

/* STATUS_FAILED is a lack of memory. */
enum status scans_answer(struct scan *scan, const struct tables *tables, struct peer *lead,
                         const struct message *request, struct error *err);
/* Frees its memory. The tables may then change. */
void scan_drop(struct scan *scan);

#endif
