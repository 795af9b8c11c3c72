/* The frozen variables' file in the lead's state directory. It is written once, before the job's
 * first checkpoint, and serves all of them. Both calls block, and fail with STATUS_FAILED. */
#ifndef PSD_STORE_FROZEN_FILE_H
#define PSD_STORE_FROZEN_FILE_H

#include "common/job/frozen_values.h"

enum status frozen_file_write(const char *dir, const struct frozen_values *values,
                              struct error *err);

/* Fills in values->data, if the file is whole and of that model. */
enum status frozen_file_read(const char *dir, const struct frozen_values *values,
                             struct error *err);

#endif
