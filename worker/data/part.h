/* What one worker holds of one set: the rows of its files, in memory. */
#ifndef PSD_DATA_PART_H
#define PSD_DATA_PART_H

#include <jansson.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>

#include "common/base/error.h"
#include "common/config/config.h"
#include "common/job/digest.h"
#include "worker/data/survey.h"

/* A place among several files is the file's index, shifted by this, plus the place in it. */
#define PLACE_BITS 40

struct class_use {
    int64_t rows;
    int64_t place; /* Of the first; see struct reader. */
};

/* What it points to must outlive the part. */
struct part_options {
    const struct config *config;
    const struct data_source *source;
    int task;
    bool first_rules;                  /* See struct data_options. */
    const struct schema_columns *base; /* Of model.init, or NULL. */
    const struct survey *settled_by;   /* The whole training set's survey, or NULL. */
    struct kind_rules rules;
};

/* Zeroed, it is fit for part_fini. */
struct part {
    struct part_options options;
    struct vocabulary paths;
    FILE **copies; /* By path; see files_copy_pipe. */
    char *labels_path;
    struct survey survey; /* For a table, if the training set is one. */

    /* Categories and classes are numbered in the order met, until they are settled. */
    struct array features, targets; /* Values (see kinds.h); numbers, or numbers of `classes`. */
    struct array weights;           /* From data.weight, in the training set. */
    struct vocabulary classes;
    struct class_use *class_uses;
    unsigned char *left_out; /* By row, as far as `left_out_size` goes. */
    size_t left_out_size, left_out_count;
    char digest[DIGEST_TEXT_SIZE];

    bool is_table;
    struct dialect dialect; /* Of the first file. */
    bool decimal_comma, begins_unnamed, ends_abruptly, met_gap;
    bool departs; /* From the first rules. */
    char *warnings[ODDITY_COUNT];
    bool label_is_moved; /* The last column could not be the label, so the one before it is. */
    int64_t unknown_categories;
};

static inline const char *part_name(const struct part *part)
{
    return part->paths.names[0];
}

static inline bool part_leaves_out(const struct part *part, size_t row)
{
    return row < part->left_out_size && part->left_out[row];
}

/* Reads a task's files. Empty `columns` are taken from the first; any others are looked for in
 * them. Call part_fini whatever the result. */
enum status part_load(struct part *part, const struct part_options *options,
                      struct schema_columns *columns, struct error *err);
void part_fini(struct part *part);

/* Opens one of the files. Call reader_fini whatever the result. */
enum status part_open(const struct part *part, size_t file, const struct schema_columns *columns,
                      bool surveying, struct reader *reader, struct error *err);

/* Replaces a bare "out of memory" with the file and the ways out. Returns the error's status. */
enum status part_explain_failure(const struct part *part, struct error *err);

/* conform.c. Makes the features those of the settled `columns`, reading the files again if need be.
 * sources[i] is the surveyed feature that columns->features[i] was; NULL if they are unrelated. */
enum status part_conform(struct part *part, const struct schema_columns *columns,
                         const size_t *sources, struct error *err);

/* conform.c. Changes one column of features or targets from the numbers of one vocabulary to those
 * of another. A name that `to` lacks becomes a gap, and is counted in *lost. False when out of
 * memory. */
bool part_renumber(struct array *array, size_t column, const struct vocabulary *from,
                   const struct vocabulary *to, int64_t *lost);

#endif
