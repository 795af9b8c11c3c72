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
    size_t key_count;        /* The columns under model.embeddings, which are no features. */
    struct column *keys;
    char **key_names; /* As in struct schema. */
    struct column label;
    size_t file_width; /* With the label and the ignored columns. 0 while there are no columns. */
    bool all_numbers;  /* From layout_derive_widths on. */
    bool bytes;        /* The training features were bytes. */
    bool standardise;
    enum missing missing;        /* MISSING_DEFAULT fills gaps; see schema_hint. */
    struct format_config format; /* Only the encoding, the delimiter and the words for a gap. */
    double *means, *deviations;  /* By feature. NULL unless columns_need_statistics. */
    struct vocabulary classes;
    double *target_means;
};

/* What a model reads of a table's row: the features, and then the keys. */
static inline size_t columns_read_count(const struct schema_columns *columns)
{
    return columns->count + columns->key_count;
}

static inline const struct column *columns_read_at(const struct schema_columns *columns,
                                                   size_t index)
{
    return index < columns->count ? &columns->features[index]
                                  : &columns->keys[index - columns->count];
}

void columns_free(struct schema_columns *columns);

/* Empties them, but for their format. */
void columns_clear(struct schema_columns *columns);

/* Give empty `columns` the training file's columns, in the roles that `config` names. A feature
 * that it does not call categorical counts as a number until its kind is settled. */
enum status columns_from_table(struct schema_columns *columns, const struct table *table,
                               const struct config *config, struct error *err);
enum status columns_from_array(struct schema_columns *columns, const struct array *array,
                               const struct data_config *config, struct error *err);

/* The part of columns_from_table that needs no table. */
void columns_take_table_settings(struct schema_columns *columns, const struct data_config *config);

/* Checks that the table's key columns are those of model.init, and puts them in its order. */
enum status columns_follow_keys(struct schema_columns *columns, const struct schema_columns *base,
                                const struct table *table, struct error *err);

/* Whether an item of model.embeddings.columns has wildcards. */
bool columns_is_pattern(const char *name);

/* Whether data.label, data.ignore or data.categorical is set. */
bool columns_are_named(const struct data_config *config);

/* Finds by those keys the label and the `count` features of a table whose training set is arrays.
 */
enum status columns_locate(const struct table *table, const struct config *config, size_t count,
                           size_t *positions, size_t *label_position, struct error *err);

/* Whether an array can stand for a table with these columns. */
enum status columns_admit_array(const struct schema_columns *columns, const struct array *array,
                                const char *name, struct error *err);

/* Copies what a model remembers of a format, where `format` sets it. False when out of memory. */
bool columns_remember_format(struct schema_columns *columns, const struct format_config *format);

bool columns_need_statistics(const struct schema_columns *columns);
size_t columns_count_kind(const struct schema_columns *columns, enum column_kind kind);
size_t columns_input_width(const struct schema_columns *columns);

/* `values` may be the end of `inputs`, as each gives at least one input. */
void columns_encode(const struct schema_columns *columns, const float *values, float *inputs);

#endif
