/* Looks into a model file without mapping or holding it, as it may be larger than memory. */
#ifndef PSD_STORE_MODEL_PROBE_H
#define PSD_STORE_MODEL_PROBE_H

#include "common/job/declaration.h"

/* Whether the file is, byte for byte, what a model_writer gives for weights with that digest. */
bool model_file_matches(const char *path, const struct declaration *declaration,
                        const char *digest);

/* An embedding table in a model file. */
struct stored_table {
    int fd, width;
    int64_t rows;
    uint64_t keys_at, rows_at;
};

/* A file that is malformed or lacks the table is STATUS_INVALID. The caller closes table->fd. */
enum status stored_table_open(struct stored_table *table, const char *path, const char *name,
                              struct error *err);

/* Copies the key's row, if it has one. */
enum status stored_table_find(const struct stored_table *table, int64_t key, float *row,
                              bool *is_found, struct error *err);

#endif
