/* What one worker holds of one set: the rows of its files. */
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
#include "worker/data/cache.h"
#include "worker/data/survey.h"

/* A place among several files is the file's index, shifted by this, plus the place in it. */
#define PLACE_BITS 40

struct class_use {
    int64_t rows;
    int64_t place; /* Of the first; see struct reader. */
};

/* How a surveyed feature, or the label, becomes a settled one. */
struct recoding {
    size_t source;
    float *numbers; /* Of categories or classes, by their number in the part. Otherwise NULL. */
    size_t count;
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

    /* A table's row is its keys, values (see kinds.h), label and any weight. Of arrays, only
     * classes are here. Categories and classes are numbered in the order met. */
    struct rows rows;
    struct rows reread;                      /* The values, if the survey's would not do. */
    struct array features, targets, weights; /* Within those, or else the files' arrays. */
    struct recoding *recodings, label;       /* By settled feature; NULL if none is needed. */
    size_t recoding_count;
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

/* For a message about all its files. */
static inline const char *part_title(const struct part *part)
{
    return part->paths.count > 1 ? part->options.source->features : part_name(part);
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

/* pass.c. Reads the files once, into a part that has no rows. `file` is as in struct rows. */
enum status part_read(struct part *part, struct schema_columns *columns, bool is_training,
                      const struct rows_file *file, struct error *err);

/* The bytes in a row of a table, and the arrays within the finished rows. */
size_t part_row_size(const struct schema_columns *columns, bool has_weight);
void part_find_arrays(struct part *part, const struct schema_columns *columns, bool has_weight);

/* False when out of memory. */
bool part_leave_out(struct part *part, size_t row);

/* pass.c. Opens one of the files. Call reader_fini whatever the result. */
enum status part_open(const struct part *part, size_t file, const struct schema_columns *columns,
                      bool surveying, struct reader *reader, struct error *err);

/* Replaces a bare "out of memory" with the file and the ways out. Returns the error's status. */
enum status part_explain_failure(const struct part *part, struct error *err);

/* part_notes.c. Completes a task that reads the part's files under these columns, and runs it. The
 * caller has begun its fingerprints with what sets it apart from the part's other tasks. */
enum status part_fetch(struct part *part, const struct schema_columns *columns,
                       struct cache_task *task, struct error *err);

/* part_notes.c. What part_load found in a table beside the rows, and its classes alone, as
 * [[NAME, ROWS, PLACE], ...]. New values, or NULL when out of memory. */
json_t *part_to_json(const struct part *part, const struct schema_columns *columns);
json_t *part_classes_to_json(const struct part *part);

/* part_notes.c. Completes a part that has only its paths and rows, and `columns` if they are empty.
 * False if it is damaged, or when out of memory; both may then be half filled. */
bool part_from_json(struct part *part, struct schema_columns *columns, json_t *json);

/* conform.c. Makes the features those of the settled `columns`, reading the files again if need be.
 * sources[i] is the surveyed feature that columns->features[i] was; NULL if they are unrelated. */
enum status part_conform(struct part *part, const struct schema_columns *columns,
                         const size_t *sources, struct error *err);

/* conform.c. The same for its classes. */
enum status part_conform_classes(struct part *part, const struct vocabulary *classes,
                                 struct error *err);

/* conform.c. A row as it was settled. */
void part_read_features(const struct part *part, size_t row, float *values);
void part_read_targets(const struct part *part, size_t row, float *targets);

#endif
