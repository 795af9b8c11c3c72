/* What one worker holds of one set: a file's rows in memory, and choices among them. */
#ifndef PSD_DATA_PART_H
#define PSD_DATA_PART_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "common/base/error.h"
#include "common/config/config.h"
#include "common/job/digest.h"
#include "worker/data/array.h"
#include "worker/data/columns.h"
#include "worker/data/dialect.h"
#include "worker/data/vocabulary.h"

struct class_use {
    int64_t rows;
    int64_t place; /* Of the first; see struct reader. */
};

/* Zeroed, it is fit for part_fini. */
struct part {
    char *path, *labels_path;
    struct array features, targets; /* Values (see columns.h); numbers, or numbers of `classes`. */
    struct array weights;           /* From data.weight, in the training set. */
    /* In the order met in this file, until data_finish renumbers the rows. */
    struct vocabulary *categories, classes; /* Categories by feature, for a table. */
    struct class_use *class_uses;
    unsigned char *left_out; /* By row, as far as `left_out_size` goes. */
    size_t left_out_size, left_out_count;
    char digest[DIGEST_TEXT_SIZE];

    bool is_table;
    struct dialect dialect;
    bool decimal_comma, ends_abruptly;
    int64_t unknown_categories;
};

/* Reads a task's file. Zeroed `columns` are taken from it; any others are looked for in it. Call
 * part_fini whatever the result. */
enum status part_load(struct part *part, const struct data_source *source, int task,
                      const struct config *config, struct schema_columns *columns,
                      struct error *err);
void part_fini(struct part *part);

/* A new string with every "{task}" filled in, or NULL when out of memory. */
char *part_path(const char *pattern, int task);

/* Changes one column of features or targets from the numbers of one vocabulary to those of another.
 * A name that `to` lacks becomes a gap, and is counted in *lost. False when out of memory. */
bool part_renumber(struct array *array, size_t column, const struct vocabulary *from,
                   const struct vocabulary *to, int64_t *lost);

/* Some of a part's rows, in the file's order. */
struct selection {
    const struct part *part;
    uint32_t *rows; /* NULL if it is all of them. */
    size_t count;
};

static inline size_t selection_row(const struct selection *selection, size_t index)
{
    return selection->rows ? selection->rows[index] : index;
}

/* Chooses the rows that are not left out. */
enum status selection_init(struct selection *selection, const struct part *part, struct error *err);

/* Moves a seeded share of the rows into `held`: at least one, but never the last. */
enum status selection_split(struct selection *selection, double share, int64_t seed, int task,
                            struct selection *held, struct error *err);
void selection_fini(struct selection *selection);

#endif
