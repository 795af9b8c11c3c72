/* train.output on its way to the disk. The tables' rows go first, as they come from the shards,
 * into a file that only the last write puts in place. */
#ifndef PSD_CORE_OUTPUT_H
#define PSD_CORE_OUTPUT_H

#include "daemon/core/lead/gather.h"

struct output {
    struct gather *gather;
    int64_t reading; /* Its id with the gather, or 0. */
    int unwritten;   /* Jobs. */
    struct error failure;
};

/* For a whole gather. Sets *is_written once all rows are; it starts again if they were cut short.
 */
enum status output_write_rows(struct output *output, bool *is_written, struct error *err);
void output_rows_written(struct output *output, const struct disk_job *done);
/* Takes over the history. The gather is borrowed until the job is back. */
void output_write_rest(struct output *output, struct history history);

#endif
