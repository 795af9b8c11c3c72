/* Decides which label is which class. No I/O. */
#ifndef PSD_DATA_CLASSES_H
#define PSD_DATA_CLASSES_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "common/base/error.h"
#include "common/config/config.h"
#include "worker/data/vocabulary.h"

/* Where a label first occurs. */
struct sighting {
    const struct data_source *source;
    int task;
    bool is_table;
    int64_t place;
    int64_t training_rows; /* In all. */
};

/* The labels of every set and worker. Zeroed, it is empty. */
struct census {
    struct vocabulary labels;
    struct sighting *sightings;
};

enum status census_add(struct census *census, const char *label, struct sighting sighting,
                       struct error *err);
void census_fini(struct census *census);

/* Fills the empty `classes`. `units` is the last layer's, or 0 for `auto`. A label that does not
 * fit is an error that names its file and line. */
enum status classes_settle(const struct census *census, enum loss loss, size_t units,
                           struct vocabulary *classes, struct error *err);

#endif
