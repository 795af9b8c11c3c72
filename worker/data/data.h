/* A job's training, validation and test sets, from the user's files to float32 batches.
 *
 *     data_load(config, (struct data_options){.task = task}, &data, err);
 *     const psd_bytes *offers = NULL;
 *     if (data_is_split(data))
 *         psd_exchange(handle, data_summary(data).data, data_summary(data).size, &offers);
 *     data_finish(data, offers, err);
 *
 * Everything below data_finish needs it to have succeeded. Bad data is STATUS_INVALID. */
#ifndef PSD_DATA_DATA_H
#define PSD_DATA_DATA_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "common/base/error.h"
#include "common/client/psd.h"
#include "common/config/config.h"
#include "common/job/declaration.h"
#include "worker/data/schema.h"

struct data;

struct data_options {
    int task;
    /* The schema of model.init, or NULL. data_load takes it over, whatever the result. */
    struct schema *base;
    /* Reads as the first release did wherever that gave other rows or columns, so that a job which
     * it began can go on: row numbers stay, large numbers are rounded, 4.10 is 4.1, a repeated
     * header is a row, a stray quote joins lines, and bytes after gzip data are ignored. */
    bool first_rules;
};

/* Reads this task's files. `config` has a model and a training set, and must outlive *out. */
enum status data_load(const struct config *config, struct data_options options, struct data **out,
                      struct error *err);
void data_free(struct data *data);

/* Whether a path holds "{task}", so that the workers must exchange summaries. */
bool data_is_split(const struct data *data);

/* This worker's rows, statistics, categories and classes. Lasts until data_free. */
psd_bytes data_summary(const struct data *data);

/* Settles the schema and checks the labels against the loss and the last layer. `offers` holds each
 * worker's summary by task, or is NULL if the data is not split. All workers get the same bits. */
enum status data_finish(struct data *data, const psd_bytes *offers, struct error *err);

/* Whether the first rules, without a base, might have given other data. */
bool data_departs_from_first_rules(const struct data *data);

/* Ready for psd_model. Like the three results after it, it lasts until data_free. */
psd_rows data_rows(const struct data *data, enum data_set set);

const struct schema *data_schema(const struct data *data);

/* A hash of the data as understood, equal on all workers. Paths and spelling do not count. */
const char *data_digest(const struct data *data);

/* Lines for the log that say what was understood, without line ends. NULL after the last. Some
 * begin with DATA_WARNING. After data_finish has failed, they are the problems that its error sums
 * up. */
#define DATA_WARNING "warning: "
const char *data_description(const struct data *data, size_t line);

/* Fills inputs[count][input_width] and targets[count][target_width] from the rows that a psd_slot
 * names. Allocates nothing and changes nothing, so threads may call it at once. */
void data_gather(const struct data *data, enum data_set set, const int64_t *rows, size_t count,
                 float *inputs, float *targets);

/* Fills keys[key_count][count] for the same rows, under data_gather's terms. */
void data_gather_keys(const struct data *data, enum data_set set, const int64_t *rows, size_t count,
                      int64_t *keys);

/* Whether model.class_weight or data.weight is set. Only training rows have weights. */
bool data_is_weighted(const struct data *data);

/* Fills weights[count] for the same rows of the training set, under data_gather's terms. A weight
 * is finite and not negative, and multiplies its row's loss. */
void data_gather_weights(const struct data *data, const int64_t *rows, size_t count,
                         float *weights);

#endif
