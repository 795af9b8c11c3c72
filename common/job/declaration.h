/* What workers tell psd about the model and its data. It travels and is stored as JSON:
 *
 *   {"variables": [{"name": "layers.0.weight", "shape": [256, 784]}, ...],
 *    "rows": {"train": 60000, "validation": 0, "test": [10, 12]},
 *    "metric": "accuracy", "means": ["mae"], "first_values": "<digest>", "data": "<digest>",
 *    "metadata": {"key": "text", ...}}
 *
 * A list of row counts, one a worker, marks a set of which each worker holds its own part. Only
 * "variables" and the training rows are required. The last variables may have "trained": false, and
 * then bypass the optimizer. The very last may have "frozen": true: no step reads or writes them.
 * "aliases": [{"name": "head.weight", "of": "embedding.weight"}, ...] gives variables more names.
 * "tables": [{"name": "user", "width": 16, "scale": 0.01, "min_count": 1, "expire_steps": 0}, ...]
 * are embedding tables. A model that has some need have no variables.
 */
#ifndef PSD_JOB_DECLARATION_H
#define PSD_JOB_DECLARATION_H

#include <jansson.h>
#include <stdbool.h>
#include <stdint.h>

#include "common/base/error.h"
#include "common/job/layout.h"
#include "common/job/tables.h"

#define VARIABLES_MAX 16384 /* With their aliases. */
#define VARIABLE_NAME_MAX 255
#define VARIABLE_RANK_MAX 8
#define PARAMETERS_MAX (INT64_C(1) << 32)
#define ROWS_MAX (INT64_C(1) << 40)
#define DECLARED_DIGEST_MAX 1024 /* Bytes in "first_values" or "data". */
#define METADATA_KEYS_MAX 4096
#define METADATA_BYTES_MAX (16 << 20)    /* Keys and texts together. */
#define METADATA_FORMAT_KEY "psd.format" /* Reserved for the model file's version. */
#define METADATA_HINT_PREFIX "psd.hint." /* Such keys may differ; the job keeps its first. */

struct variable {
    const char *name;
    int rank;
    int64_t shape[VARIABLE_RANK_MAX];
    int64_t first, count; /* Its place when the variables are laid end to end. */
    size_t original;      /* Its own index, or for an alias that of its variable. */
};

enum data_set { SET_TRAIN, SET_VALIDATION, SET_TEST, SET_COUNT };
extern const char *const data_set_names[]; /* Ended by NULL, like metric_names. */

struct row_counts {
    int64_t total;
    int64_t *parts; /* NULL when every worker has every row. */
    int part_count;
};

enum metric { METRIC_NONE, METRIC_ACCURACY, METRIC_RMSE };
extern const char *const metric_names[];

#define MEANS_MAX 8
#define MEAN_NAME_MAX 24

/* The names of the means that workers report in an evaluation, beside the loss and the metric. */
struct mean_names {
    int count;
    char names[MEANS_MAX][MEAN_NAME_MAX + 1];
};

struct declaration {
    json_t *json;               /* Owns the strings and `metadata`. */
    struct variable *variables; /* After them, up to `name_count`, come the aliases. */
    size_t variable_count, name_count;
    int64_t total;   /* The elements that shards hold and steps change. */
    int64_t frozen;  /* So many more follow those. */
    int64_t trained; /* The elements before this one are the optimizer's. */
    struct table_spec *tables;
    size_t table_count;
    struct row_counts rows[SET_COUNT];
    enum metric metric;
    struct mean_names means;
    json_t *metadata; /* Strings by key, or NULL. */
};

/* Checks `json` and takes a reference to it. The caller owns *out. */
enum status declaration_new(json_t *json, struct declaration **out, struct error *err);
void declaration_free(struct declaration *declaration);

/* The elements of all variables, frozen or not. */
static inline int64_t declaration_size(const struct declaration *declaration)
{
    return declaration->total + declaration->frozen;
}

/* Whether it has frozen variables or aliases, which a psd that does not know them would lose. */
static inline bool declaration_is_extended(const struct declaration *declaration)
{
    return declaration->frozen > 0 || declaration->name_count > declaration->variable_count;
}

/* A shard's range. With tables every shard takes part in every step, so an empty range then has one
 * chunk, of no elements. */
static inline struct range declaration_range(const struct declaration *declaration, int shard,
                                             int shards)
{
    struct range range = layout_range(declaration->total, shard, shards);
    range.chunks += range.chunks == 0 && declaration->table_count > 0;
    return range;
}

/* NULL if there is no variable or alias of that name. */
const struct variable *declaration_find(const struct declaration *declaration, const char *name);

/* The table's index, or -1 if there is none of that name. */
int declaration_find_table(const struct declaration *declaration, const char *name);

/* A difference is STATUS_REFUSED, with the first differing field named. */
enum status declaration_match(const struct declaration *job, const struct declaration *newcomer,
                              struct error *err);

#endif
