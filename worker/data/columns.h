/* A model's columns, and how a row of their values (see kinds.h) becomes the net's inputs. */
#ifndef PSD_DATA_COLUMNS_H
#define PSD_DATA_COLUMNS_H

#include <stdbool.h>
#include <stddef.h>

#include "common/base/error.h"
#include "common/config/config.h"
#include "worker/data/array.h"
#include "worker/data/kinds.h"

struct schema_columns {
    size_t count;            /* Of features. */
    struct column *features; /* NULL for an array, which is like a table with its label last. */
    struct column label;
    size_t file_width; /* With the label and the ignored columns. */
    bool bytes;        /* The training features were bytes. */
    bool standardise;
    enum missing missing;        /* MISSING_DEFAULT fills gaps; see schema_hint. */
    struct format_config format; /* Only the encoding, the delimiter and the words for a gap. */
    double *means, *deviations;  /* By feature. NULL unless columns_need_statistics. */
    struct vocabulary classes;
    double *target_means;
};

void columns_free(struct schema_columns *columns);

/* Give empty `columns` the training file's columns, in the roles that `config` names. A feature
 * that it does not call categorical counts as a number until its kind is settled. */
enum status columns_from_table(struct schema_columns *columns, const struct table *table,
                               const struct data_config *config, struct error *err);
enum status columns_from_array(struct schema_columns *columns, const struct array *array,
                               const struct data_config *config, struct error *err);

/* Whether data.label, data.ignore or data.categorical is set. */
bool columns_are_named(const struct data_config *config);

/* Finds by those keys the label and the `count` features of a table whose training set is arrays.
 */
enum status columns_locate(const struct table *table, const struct data_config *config,
                           size_t count, size_t *positions, size_t *label_position,
                           struct error *err);

/* Whether an array can stand for a table with these columns. */
enum status columns_admit_array(const struct schema_columns *columns, const struct array *array,
                                const char *name, struct error *err);

/* Copies what a model remembers of a format, where `format` sets it. False when out of memory. */
bool columns_remember_format(struct schema_columns *columns, const struct format_config *format);

bool columns_need_statistics(const struct schema_columns *columns);
size_t columns_count_kind(const struct schema_columns *columns, enum column_kind kind);
size_t columns_input_width(const struct schema_columns *columns);

/* `values` and `inputs` may be the same if all the features are numbers. */
void columns_encode(const struct schema_columns *columns, const float *values, float *inputs);

#endif
