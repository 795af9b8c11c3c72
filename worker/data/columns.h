/* How a file's columns become a net's inputs.
 *
 * A row is first read as one *value* for each feature: a number, or a category's number, with NaN
 * for a gap. That is how it is stored. columns_encode turns values into inputs. */
#ifndef PSD_DATA_COLUMNS_H
#define PSD_DATA_COLUMNS_H

#include <stdbool.h>
#include <stddef.h>

#include "common/base/error.h"
#include "common/config/config.h"
#include "worker/data/array.h"
#include "worker/data/table.h"
#include "worker/data/vocabulary.h"

/* One column of the training table. */
struct column {
    char *name; /* NULL without a header. */
    size_t position;
    bool categorical;
    struct vocabulary categories;
};

struct schema_columns {
    size_t count;            /* Of features. */
    struct column *features; /* NULL for an array, which is like a table with its label last. */
    struct column label;
    size_t file_width; /* With the label and the ignored columns. */
    bool bytes;        /* The training features were bytes. */
    bool standardise;
    enum missing missing;
    double *means, *deviations; /* By feature. NULL unless columns_need_statistics. */
    struct vocabulary classes;
    double *target_means;
};

void columns_free(struct schema_columns *columns);

/* Give a zeroed `columns` the training file's columns, in the roles that `config` names. */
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

bool columns_need_statistics(const struct schema_columns *columns);
bool columns_is_categorical(const struct schema_columns *columns, size_t feature);
bool columns_any_categorical(const struct schema_columns *columns);
size_t columns_input_width(const struct schema_columns *columns);

/* `values` and `inputs` may be the same unless a feature is categorical. */
void columns_encode(const struct schema_columns *columns, const float *values, float *inputs);

/* A column for a message: its name in quotes, or its position. */
#define COLUMN_TITLE_SIZE 64
const char *column_title(const struct column *column, char title[COLUMN_TITLE_SIZE]);

#endif
