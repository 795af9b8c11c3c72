/* A model's embedding tables, out of the records of all the shards in a checkpoint. */
#ifndef PSD_CTL_OFFLINE_ROWS_H
#define PSD_CTL_OFFLINE_ROWS_H

#include "common/client/control.h"
#include "common/store/record_reader.h"

struct offline_rows {
    struct record_reader *reader;
    const struct declaration *declaration;
    int64_t step, best; /* The second is early stopping's best version, or -1. */
    struct table_summary summaries[TABLES_MAX];
};

/* Both read every row. The first fills in the summaries, which the second begins with. */
enum status offline_rows_summarise(struct offline_rows *rows, struct error *err);
enum status offline_rows_pour(const struct offline_rows *rows, const struct row_sink *sink,
                              struct error *err);

#endif
