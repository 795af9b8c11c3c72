/* train.history: the learning curve as a table, and beside it as a picture. */
#ifndef PSD_HOST_HISTORY_FILE_H
#define PSD_HOST_HISTORY_FILE_H

#include "common/base/error.h"
#include "common/job/history.h"

/* Writes the CSV and, with the extension replaced by .svg, the chart; each atomically. Blocks. */
enum status history_write(const char *csv_path, const char *job_name, const struct history *history,
                          struct error *err);

#endif
