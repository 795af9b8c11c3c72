/* The inside of struct data, shared by the files that implement data.h. */
#ifndef PSD_DATA_LOADED_H
#define PSD_DATA_LOADED_H

#include <jansson.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "worker/data/classes.h"
#include "worker/data/data.h"
#include "worker/data/selection.h"

struct data {
    const struct config *config;
    struct data_options options;
    const struct data_source *sources[SET_COUNT];
    struct part parts[SET_COUNT];
    struct selection selections[SET_COUNT]; /* With validation_split, two are of one part. */
    char *summary;
    struct schema *schema;

    /* From data_finish on. */
    int64_t *rows_by_task[SET_COUNT];
    int64_t total_rows[SET_COUNT];
    bool has_row_numbers;
    char merged_codes[64]; /* Two spellings of a code that different parts have, or "". */
    double *class_weights; /* By class, or NULL. */
    char digest[DIGEST_TEXT_SIZE];
    json_t *findings;    /* Lines about the columns that only settling can write. */
    json_t *description; /* An array of lines. */
};

/* Whether each worker has rows of its own in the set. */
static inline bool data_set_is_split(const struct data *data, enum data_set set)
{
    bool carved = set == SET_VALIDATION && data->config->data.validation_split > 0;
    return data->sources[carved ? SET_TRAIN : set]->per_task;
}

static inline bool data_scales_targets(const struct data *data)
{
    return loss_is_regression(data->schema->loss) && data->schema->columns->standardise;
}

/* What all the workers' summaries add up to. */
struct merged {
    size_t count;          /* Of features, before any is left out. */
    struct tally *tallies; /* By feature; NULL for arrays. */
    struct moments *features, *targets;
    struct census census;
    json_t *class_rows; /* Each part's training rows by class, if they are to be balanced. */
    json_t *faults;     /* As from survey_faults. */
    bool has_gaps;
};

/* summary.c. Fills data->summary from the loaded parts. */
enum status summary_write(struct data *data, struct error *err);

/* summary.c. Adds up `count` workers' summaries, and sets the data's rows and digest. Call
 * merged_fini whatever the result. */
enum status summary_merge(struct data *data, const psd_bytes *offers, int count,
                          struct merged *merged, struct error *err);
void merged_fini(struct merged *merged);

/* settle.c. Completes the schema, and brings the parts in line with it. */
enum status settle_data(struct data *data, struct merged *merged, struct error *err);

/* problems.c. Fails if the data has faults or a column's finding needs the user, and names them
 * all. `findings` is by feature, or is NULL if what concerns single features does not count. */
enum status problems_refuse(struct data *data, const struct merged *merged,
                            const enum finding *findings, struct error *err);

/* problems.c. If any features have this finding, adds `lead` to the text, and then what to paste so
 * that they become key columns. */
void problems_suggest_keys(const struct data *data, const struct merged *merged,
                           const enum finding *findings, enum finding finding, const char *lead,
                           char *text, size_t capacity);

/* weighting.c. A new object of this worker's training rows by class, or NULL when out of memory. */
json_t *weighting_count_classes(const struct data *data);

/* weighting.c. Settles class_weights, given an array of each part's counts if they are balanced. */
enum status weighting_settle(struct data *data, const json_t *counts, struct error *err);

/* describe.c. Fills data->findings, while the columns are still those that were surveyed. */
enum status describe_findings(struct data *data, const struct merged *merged,
                              const enum finding *findings, struct error *err);

/* describe.c. Fills data->description. */
enum status describe_data(struct data *data, struct error *err);

/* doubts.c. Adds to the description a warning for all that may have been misread. */
enum status doubts_add(struct data *data, struct error *err);

#endif
