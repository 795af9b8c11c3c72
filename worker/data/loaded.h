/* The inside of struct data, shared by the files that implement data.h. */
#ifndef PSD_DATA_LOADED_H
#define PSD_DATA_LOADED_H

#include <jansson.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "worker/data/data.h"
#include "worker/data/part.h"

struct data {
    const struct config *config;
    const struct data_source *sources[SET_COUNT];
    struct part parts[SET_COUNT];
    struct selection selections[SET_COUNT]; /* With validation_split, two are of one part. */
    char *summary;
    struct schema *schema;

    /* From data_finish on. */
    int64_t *rows_by_task[SET_COUNT];
    int64_t total_rows[SET_COUNT];
    bool any_categorical;
    double *class_weights; /* By class, or NULL. */
    char digest[DIGEST_TEXT_SIZE];
    json_t *description; /* An array of lines. */
};

/* summary.c. Fills data->summary from the loaded parts. */
enum status summary_write(struct data *data, struct error *err);

/* summary.c. Settles the rows, the digest and the schema from `count` workers' summaries. */
enum status summary_merge(struct data *data, const psd_bytes *offers, int count, struct error *err);

/* weighting.c. A new object of this worker's training rows by class, or NULL when out of memory. */
json_t *weighting_count_classes(const struct data *data);

/* weighting.c. Settles class_weights, given an array of each part's counts if they are balanced. */
enum status weighting_settle(struct data *data, const json_t *counts, struct error *err);

/* describe.c */
enum status describe_data(struct data *data, struct error *err);

/* Whether each worker has rows of its own in the set. */
bool data_set_is_split(const struct data *data, enum data_set set);

#endif
