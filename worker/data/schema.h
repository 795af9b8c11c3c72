/* What a model expects of its data: the columns, how they become inputs, and what the outputs mean.
 * Training makes it, the model file stores it, and `eval` and `predict` read data under it. */
#ifndef PSD_DATA_SCHEMA_H
#define PSD_DATA_SCHEMA_H

#include <stdbool.h>
#include <stddef.h>

#include "common/base/error.h"
#include "common/config/config.h"

#define SCHEMA_VERSION 3 /* A schema is written as the oldest version that can express it. */
#define SCHEMA_KEY_NAME_MAX 200

struct schema_columns;

/* A row's targets are `target_width` floats:
 * - cross_entropy: one, the class number;
 * - binary_cross_entropy: one for each output, from 0 to 1; with one output it is the class number;
 * - a regression: one for each output, scaled (see schema_unscale). */
struct schema {
    enum loss loss;
    size_t input_width; /* May be 0 if there are keys. */
    /* The columns under model.embeddings, in the file's order. A name is the header's, or else the
     * column's index; it is printable and has 1 to SCHEMA_KEY_NAME_MAX bytes. */
    size_t key_count;
    const char *const *key_names;
    size_t output_width; /* The last layer's units, `auto` resolved. */
    size_t target_width;
    /* As many as outputs for cross_entropy, 2 for one binary output, else 0. */
    size_t class_count;
    const char *const *class_names; /* UTF-8, by class number. */
    /* A scaled target is (value - mean) / deviation, with 0 and 1 where nothing is scaled. There is
     * a mean for each target, and one deviation for all, so `rmse` in the user's units is
     * target_deviation * sqrt(mean squared error). */
    const double *target_means;
    double target_deviation;
    struct schema_columns *columns; /* Private to worker/data. */
};

/* One line of JSON for the model's metadata, which the caller frees. NULL when out of memory. */
char *schema_to_json(const struct schema *schema);

/* A job that leaves data.missing unset and meets no gap is stored as older workers store it, with
 * "missing": "error", so that they can share the job. This text, which may differ between workers,
 * then says that later gaps are to be filled. It is "" for any other job. The caller frees it; NULL
 * when out of memory. */
char *schema_hint(const struct schema *schema);

/* `hint` may be NULL. Checks every field. The caller owns *out, and must still compare the widths
 * with the layers. */
enum status schema_from_json(const char *text, const char *hint, struct schema **out,
                             struct error *err);
void schema_free(struct schema *schema);

/* The net's output number `output` of a regression, in the user's units. */
double schema_unscale(const struct schema *schema, size_t output, float value);

/* Scales a row's targets in place. */
void schema_scale(const struct schema *schema, float *targets);

#endif
