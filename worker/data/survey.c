#include "worker/data/survey.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "common/base/util.h"

#define LISTED_COLUMNS_MAX 4096 /* Of more, the lists would not fit a summary. */

bool survey_init(struct survey *survey, const struct schema_columns *columns, enum date_order order)
{
    *survey = (struct survey){.features = calloc(columns->count + 1, sizeof *survey->features),
                              .label.reading.verbatim = columns->label.verbatim};
    for (; survey->features && survey->count < columns->count; survey->count++) {
        const struct column *column = &columns->features[survey->count];
        survey->features[survey->count] = (struct column_survey){
            .stance = column->kind == KIND_CATEGORY ? STANCE_DECLARED : STANCE_OPEN,
            .reading = {.name = column->name,
                        .kind = column->kind,
                        .date_order = order ? order : DATE_MONTH_FIRST}};
    }
    return survey->features;
}

static void forget_pass(struct column_survey *column)
{
    tally_fini(&column->tally);
    json_decref(column->spellings);
    free(column->fault);
    *column = (struct column_survey){.stance = column->stance,
                                     .reading = column->reading,
                                     .is_large = column->is_large,
                                     .may_be_codes = column->may_be_codes};
}

static void forget_rows(struct survey *survey)
{
    forget_pass(&survey->label);
    free(survey->shape_fault);
    free(survey->weight_fault);
    free(survey->mark_fault);
    survey->shape_fault = survey->weight_fault = survey->mark_fault = NULL;
    survey->rows = survey->misshapen_rows = 0;
    survey->again = false;
}

void survey_fini(struct survey *survey)
{
    for (size_t i = 0; i < survey->count; i++)
        forget_pass(&survey->features[i]);
    forget_rows(survey);
    free(survey->features);
    *survey = (struct survey){0};
}

static enum finding judge(const struct column_survey *survey, struct kind_rules rules,
                          struct column *column)
{
    *column =
        (struct column){.name = survey->reading.name,
                        .kind = survey->stance == STANCE_DECLARED ? KIND_CATEGORY : KIND_NUMBER,
                        .verbatim = survey->reading.verbatim};
    return column_judge(column, &survey->tally, rules);
}

void survey_follow(struct survey *survey, const struct survey *training, struct kind_rules rules)
{
    for (size_t i = 0; i < survey->count; i++) {
        struct column_survey *column = &survey->features[i];
        column->stance = judge(&training->features[i], rules, &column->reading) == FOUND_USABLE
                             ? STANCE_SETTLED
                             : STANCE_SKIPPED;
    }
}

static float value_at(const struct array *values, size_t row, size_t feature)
{
    return array_floats(values, row)[feature];
}

static void count_rises(struct tally *tally, const struct array *values, size_t feature)
{
    float last = NAN;
    for (size_t row = 0; row < values->header.rows; row++) {
        float value = value_at(values, row, feature);
        if (isnan(value))
            continue;
        tally->counts[TALLY_RISES] += value > last && value == truncf(value);
        tally->counts[TALLY_STEPS] += value == last + 1;
        last = value;
    }
}

/* Whether the column has cost rows under `missing: drop`, and will not even be used. */
static bool drops_in_vain(const struct column_survey *column, size_t rows, int64_t usable_rows,
                          bool is_whole)
{
    struct column scratch;
    if ((size_t)usable_rows == rows || column->absent || column->misfit)
        return false;
    if (column->stance == STANCE_OPEN)
        return is_whole && !column->has_value;
    return column->stance == STANCE_ASSUMED &&
           judge(column, (struct kind_rules){0}, &scratch) == FOUND_DISTINCT;
}

bool survey_revise(struct survey *survey, const struct array *values, enum missing missing,
                   bool is_whole)
{
    bool again = survey->again;
    for (size_t i = 0; i < survey->count; i++) {
        struct column_survey *column = &survey->features[i];
        if (column->stance == STANCE_ASSUMED && column->reading.kind == KIND_NUMBER) {
            column->tally.counts[TALLY_NUMBERS] = survey->rows - column->gaps;
            if (i == 0 || name_suggests_row_numbers(column->reading.name))
                count_rises(&column->tally, values, i);
        }
        if (missing == MISSING_DROP &&
            drops_in_vain(column, values->header.rows, survey->rows, is_whole)) {
            column->stance = STANCE_SKIPPED;
            again = true;
        }
        if (column->misfit) {
            column->reading.kind = KIND_CATEGORY;
            column->reading.origin = 0;
            again = true;
        }
    }
    for (size_t i = 0; again && i < survey->count; i++)
        if (survey->features[i].stance != STANCE_SKIPPED)
            forget_pass(&survey->features[i]);
    if (again)
        forget_rows(survey);
    return again;
}

/* How many different values the column has, if they are few and whole, and else 0. */
static size_t find_codes(const struct array *values, size_t feature, float codes[KINDS_FEW_VALUES])
{
    size_t count = 0;
    for (size_t row = 0; row < values->header.rows; row++) {
        float value = value_at(values, row, feature);
        size_t i = 0;
        while (i < count && codes[i] != value)
            i++;
        if (i < count || isnan(value))
            continue;
        if (count == KINDS_FEW_VALUES || value != truncf(value) || fabsf(value) >= 0x1p24f)
            return 0;
        codes[count++] = value;
    }
    return count;
}

bool survey_list_numbers(struct survey *survey, const struct array *values)
{
    for (size_t i = 0; i < survey->count; i++) {
        struct column_survey *column = &survey->features[i];
        float codes[KINDS_FEW_VALUES];
        if (column->reading.kind == KIND_CATEGORY)
            continue;
        size_t count = column->reading.kind == KIND_NUMBER && survey->count <= LISTED_COLUMNS_MAX
                           ? find_codes(values, i, codes)
                           : 0;
        if (count == 0)
            column->tally.counts[TALLY_UNLISTED] = tally_filled(&column->tally);
        for (size_t j = 0; j < count; j++) {
            char name[16];
            snprintf(name, sizeof name, "%d", (int)codes[j]);
            if (vocabulary_add(&column->tally.names, name) == VOCABULARY_ABSENT)
                return false;
        }
    }
    return true;
}

bool survey_suits(const struct column_survey *survey, const struct column *column)
{
    const struct column *reading = &survey->reading;
    const int64_t *counts = survey->tally.counts;
    if (survey->stance == STANCE_SKIPPED || survey->absent || counts[TALLY_OVERFLOWS])
        return false;
    if (survey->stance == STANCE_OPEN)
        return true;
    bool order_holds = (!counts[TALLY_AMBIGUOUS] || reading->date_order == column->date_order) &&
                       (!counts[TALLY_DAY_FIRST] || column->date_order != DATE_MONTH_FIRST) &&
                       (!counts[TALLY_MONTH_FIRST] || column->date_order != DATE_DAY_FIRST);
    return reading->kind == column->kind && reading->origin == column->origin && order_holds;
}

json_t *survey_spellings(const struct survey *survey)
{
    json_t *json = json_object();
    int failed = survey->label.spellings && json_object_set(json, "label", survey->label.spellings);
    for (size_t i = 0; i < survey->count; i++) {
        const struct column_survey *column = &survey->features[i];
        char key[24];
        snprintf(key, sizeof key, "%zu", i);
        if (column->spellings && column->reading.kind == KIND_CATEGORY)
            failed |= json_object_set(json, key, column->spellings);
    }
    if (!failed)
        return json;
    json_decref(json);
    return NULL;
}

static bool add_fault(json_t *faults, json_int_t feature, const char *text)
{
    return !text ||
           json_array_append_new(faults, json_pack("[Io]", feature, message_to_json(text))) == 0;
}

json_t *survey_faults(const struct survey *survey)
{
    char shape[2 * ERROR_TEXT_MAX];
    snprintf(shape, sizeof shape, "%s (%lld rows have a wrong length)",
             survey->shape_fault ? survey->shape_fault : "", (long long)survey->misshapen_rows);
    json_t *faults = json_array();
    bool ok = add_fault(faults, -1, survey->misshapen_rows > 1 ? shape : survey->shape_fault) &&
              add_fault(faults, -1, survey->label.fault) &&
              add_fault(faults, -1, survey->weight_fault) &&
              add_fault(faults, -1, survey->mark_fault);
    for (size_t i = 0; ok && i < survey->count; i++)
        ok = add_fault(faults, (json_int_t)i, survey->features[i].fault);
    if (ok)
        return faults;
    json_decref(faults);
    return NULL;
}

static json_t *column_survey_to_json(const struct column_survey *column)
{
    const struct column *reading = &column->reading;
    return json_pack("{si s[ifib] sI sb so sO* so}", "stance", column->stance, "reading",
                     reading->kind, reading->origin, reading->date_order, reading->verbatim, "gaps",
                     (json_int_t)column->gaps, "absent", column->absent, "tally",
                     tally_to_json(&column->tally), "spellings", column->spellings, "fault",
                     messages_to_json(&column->fault, 1));
}

json_t *survey_to_json(const struct survey *survey)
{
    json_t *columns = json_array();
    for (size_t i = 0; columns && i <= survey->count; i++) {
        if (json_array_append_new(
                columns,
                column_survey_to_json(i < survey->count ? &survey->features[i] : &survey->label))) {
            json_decref(columns);
            columns = NULL;
        }
    }
    char *faults[] = {survey->shape_fault, survey->weight_fault, survey->mark_fault};
    return json_pack("{so so sI}", "columns", columns, "faults",
                     messages_to_json(faults, COUNT_OF(faults)), "misshapen_rows",
                     (json_int_t)survey->misshapen_rows);
}

static bool column_survey_from_json(struct column_survey *column, json_t *json)
{
    int stance, kind, order, verbatim, absent;
    json_int_t gaps;
    json_t *tally, *spellings = NULL, *fault;
    if (json_unpack(json, "{si s[iFib] sI sb so s?o so}", "stance", &stance, "reading", &kind,
                    &column->reading.origin, &order, &verbatim, "gaps", &gaps, "absent", &absent,
                    "tally", &tally, "spellings", &spellings, "fault", &fault))
        return false;
    column->stance = (enum stance)stance;
    column->reading.kind = (enum column_kind)kind;
    column->reading.date_order = (enum date_order)order;
    column->reading.verbatim = verbatim;
    column->gaps = gaps;
    column->absent = absent;
    column->spellings = json_incref(spellings);
    return tally_merge(&column->tally, tally) && messages_from_json(fault, &column->fault, 1);
}

bool survey_from_json(struct survey *survey, const struct schema_columns *columns, json_t *json)
{
    const json_t *list = json_object_get(json, "columns");
    char *faults[3] = {0};
    if (!survey_init(survey, columns, DATE_ORDER_UNKNOWN))
        return false;
    bool ok = messages_from_json(json_object_get(json, "faults"), faults, COUNT_OF(faults));
    survey->shape_fault = faults[0];
    survey->weight_fault = faults[1];
    survey->mark_fault = faults[2];
    survey->misshapen_rows = json_integer_value(json_object_get(json, "misshapen_rows"));
    for (size_t i = 0; ok && i <= survey->count; i++)
        ok = column_survey_from_json(i < survey->count ? &survey->features[i] : &survey->label,
                                     json_array_get(list, i));
    return ok;
}
