/* Reads a table's rows for training while the kinds of its columns are still open.
 *
 * Most tables are read once: a column is taken to be what its first value is, and what its cells
 * hold is tallied. If that proves wrong, survey_revise asks for another pass. The kinds are settled
 * later, from every worker's tallies, and survey_suits then says whether the values can stay. */
#ifndef PSD_DATA_SURVEY_H
#define PSD_DATA_SURVEY_H

#include <jansson.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "worker/data/reader.h"

/* A column that begins with such a number may need more digits than float32 has. */
#define SURVEY_LARGE_NUMBER 0x1p16f

enum stance {
    STANCE_OPEN,     /* There has been no value yet. */
    STANCE_ASSUMED,  /* The kind is that of the first value, or text after a misfit. */
    STANCE_DECLARED, /* By data.categorical. */
    STANCE_SETTLED,  /* By the training set. */
    STANCE_SKIPPED,  /* It will be left out, so its gaps must not cost rows. */
};

struct column_survey {
    enum stance stance;
    struct column reading; /* How its cells are being read. It borrows the name. */
    bool is_large;         /* Its numbers are also tallied in double precision. */
    bool may_be_codes;     /* Its numbers are still few enough to have their spellings compared. */

    /* Of this pass. */
    struct tally tally;
    size_t name_bytes;
    int64_t gaps;
    bool has_value, misfit, absent;
    json_t *spellings; /* How each code with decimals was first written. */
    char *fault;       /* The first error, which counts only if the column is used. */
};

struct survey {
    struct column_survey *features, label;
    size_t count;
    bool parts_codes; /* 4.1 and 4.10 in one column become two categories. */
    bool again;
    int64_t rows, misshapen_rows;
    char *shape_fault, *weight_fault, *mark_fault;
};

/* False when out of memory. Call survey_fini either way; it also accepts a zeroed survey. */
bool survey_init(struct survey *survey, const struct schema_columns *columns,
                 enum date_order order);
void survey_fini(struct survey *survey);

/* Takes over what the whole training set has shown. */
void survey_follow(struct survey *survey, const struct survey *training, struct kind_rules rules);

/* As reader_next, but a bad cell or a row of the wrong length is noted and is no error. Categories
 * are numbered by the tallies' names. */
enum status survey_next(struct survey *survey, struct reader *reader, float *values, float *label,
                        bool *found, struct error *err);

/* Keeps the error's text if `place` is empty. An error that is not the data's fault is passed on.
 */
enum status survey_keep_fault(char **place, struct error *err);

/* Ends a pass, whose rows are `values`. If another is needed, it prepares for that and gives true.
 */
bool survey_revise(struct survey *survey, const struct array *values, enum missing missing,
                   bool is_whole);

/* Lists the values of columns with few whole numbers, which another part may show to be codes.
 * False when out of memory. */
bool survey_list_numbers(struct survey *survey, const struct array *values);

/* Whether a column's values are what column_read would give, but for the categories' numbers. */
bool survey_suits(const struct column_survey *survey, const struct column *column);

/* A new object that maps the index of each category, and "label", to how its codes with decimals
 * were written. NULL when out of memory. */
json_t *survey_spellings(const struct survey *survey);

/* A new array of [FEATURE, TEXT], with -1 for what concerns no feature. NULL when out of memory. */
json_t *survey_faults(const struct survey *survey);

/* What a finished survey is still needed for: a new object, or NULL when out of memory; and, in
 * place of survey_init, false if it is damaged or when out of memory. */
json_t *survey_to_json(const struct survey *survey);
bool survey_from_json(struct survey *survey, const struct schema_columns *columns, json_t *json);

#endif
