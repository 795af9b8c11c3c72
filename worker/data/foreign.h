/* Files that are no table and no array, refused by their names. No I/O. */
#ifndef PSD_DATA_FOREIGN_H
#define PSD_DATA_FOREIGN_H

#include <stdbool.h>

#include "common/base/error.h"
#include "worker/data/csv.h"
#include "worker/data/input.h"

/* Judges by the first bytes. `is_binary` says that it cannot be text, whatever else it is. */
enum status foreign_refuse_head(const struct input *input, bool is_binary, struct error *err);

/* Judges by the first lines. */
enum status foreign_refuse_text(const char *name, struct cell text, struct error *err);

#endif
