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

/* The labels of every set and worker. It starts with nothing but `config`. */
struct census {
    const struct config *config;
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

/* The same check against classes that are settled already. `whose` is "model.init's" or the like.
 */
enum status classes_check(const struct census *census, const struct vocabulary *classes,
                          const char *whose, struct error *err);

/* Records that the label is none of the classes, which it lists, and returns STATUS_INVALID. */
enum status classes_refuse(const char *label, const struct vocabulary *classes, const char *whose,
                           struct error *err);

#endif
