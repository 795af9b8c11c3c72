/* A trained model: one safetensors file of F32 tensors under their declared names. The format
 * has no links, so an alias is a copy. The data of a model with embedding tables begins with all
 * their keys, which keeps those aligned, and then all their rows. */
#ifndef PSD_STORE_MODEL_FILE_H
#define PSD_STORE_MODEL_FILE_H

#include <stdbool.h>

#include "common/base/error.h"
#include "common/job/declaration.h"
#include "common/store/safetensors.h"

/* Stored in the metadata, under METADATA_FORMAT_KEY. The second has embedding tables. */
#define MODEL_FORMAT "1"
#define MODEL_FORMAT_TABLES "2"

/* For a model without tables. Atomic, and the same bytes for the same declaration and values.
 * Creates missing folders. */
enum status model_file_write(const char *path, const struct declaration *declaration,
                             const float *values, struct error *err);

/* The same for any model, whose tables pass through in batches. After a failure, only free it. */
struct model_writer;

/* Borrows nothing. There is a summary for each table. The caller owns *out. */
enum status model_writer_open(const char *path, const struct declaration *declaration,
                              const struct table_summary *summaries, struct model_writer **out,
                              struct error *err);

/* The next rows of a table, by ascending key. Both arrays may have any alignment. */
enum status model_writer_add(struct model_writer *writer, size_t table, const void *keys,
                             const void *values, size_t count, struct error *err);

/* Adds the variables, and puts the file in place if the rows were those of the summaries. */
enum status model_writer_finish(struct model_writer *writer, const struct declaration *declaration,
                                const float *values, struct error *err);

/* Leaves nothing of a file that was not finished. */
void model_writer_free(struct model_writer *writer);

/* Makes all that precedes the data. The caller frees header->iov_base. */
enum status model_file_header(const struct declaration *declaration,
                              const struct table_summary *summaries, struct iovec *header,
                              struct error *err);

/* Refuses a model in a later format. Other programs' files carry no version, and pass. */
enum status model_file_check_format(const char *path, const json_t *metadata, struct error *err);

/* safetensors_open with that check. */
enum status model_file_open(const char *path, struct safetensors **out, struct error *err);

#endif
