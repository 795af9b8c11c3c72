/* Says in the user's terms how two declarations differ. Causes are compared before their effects:
 * the data decides shapes and metadata, and the shapes decide the first values. */
#include "common/job/declaration.h"

#include <inttypes.h>
#include <stdbool.h>
#include <string.h>

#include "common/base/text.h"
#include "common/base/util.h"

#define SHAPE_TEXT_MAX (VARIABLE_RANK_MAX * 12 + 3)

static enum status match_rows(const struct row_counts *job, const struct row_counts *newcomer,
                              const char *set, struct error *err)
{
    if (job->total != newcomer->total)
        return error_set(err, STATUS_REFUSED,
                         "the number of %s rows is %" PRId64 ", but the job has %" PRId64, set,
                         newcomer->total, job->total);
    if (job->part_count != newcomer->part_count)
        return error_set(err, STATUS_REFUSED,
                         "the number of per-worker parts of the %s rows is %d, but the job has %d",
                         set, newcomer->part_count, job->part_count);
    for (int i = 0; i < job->part_count; i++)
        if (job->parts[i] != newcomer->parts[i])
            return error_set(err, STATUS_REFUSED,
                             "the number of %s rows in part %d is %" PRId64
                             ", but the job has %" PRId64,
                             set, i, newcomer->parts[i], job->parts[i]);
    return STATUS_OK;
}

static void format_shape(const struct variable *variable, char text[SHAPE_TEXT_MAX])
{
    text_copy(text, SHAPE_TEXT_MAX, "[");
    for (int i = 0; i < variable->rank; i++)
        text_append(text, SHAPE_TEXT_MAX, "%s%" PRId64, i ? ", " : "", variable->shape[i]);
    text_append(text, SHAPE_TEXT_MAX, "]");
}

static enum status match_variables(const struct declaration *job,
                                   const struct declaration *newcomer, struct error *err)
{
    for (size_t i = 0; i < MIN_OF(job->variable_count, newcomer->variable_count); i++) {
        const struct variable *ours = &job->variables[i], *theirs = &newcomer->variables[i];
        if (strcmp(ours->name, theirs->name) != 0)
            return error_set(err, STATUS_REFUSED, "variable %zu is \"%s\", but the job has \"%s\"",
                             i, theirs->name, ours->name);
        if (ours->rank == theirs->rank &&
            memcmp(ours->shape, theirs->shape, sizeof ours->shape) == 0)
            continue;
        char expected[SHAPE_TEXT_MAX], found[SHAPE_TEXT_MAX];
        format_shape(ours, expected);
        format_shape(theirs, found);
        return error_set(err, STATUS_REFUSED, "the shape of \"%s\" is %s, but the job has %s",
                         ours->name, found, expected);
    }
    if (job->variable_count != newcomer->variable_count)
        return error_set(err, STATUS_REFUSED, "the number of variables is %zu, but the job has %zu",
                         newcomer->variable_count, job->variable_count);
    if (job->trained != newcomer->trained)
        return error_set(err, STATUS_REFUSED,
                         "the number of trained parameters is %" PRId64
                         ", but the job has %" PRId64,
                         newcomer->trained, job->trained);
    if (job->frozen != newcomer->frozen)
        return error_set(err, STATUS_REFUSED,
                         "the number of frozen parameters is %" PRId64 ", but the job has %" PRId64,
                         newcomer->frozen, job->frozen);
    return STATUS_OK;
}

static enum status match_aliases(const struct declaration *job, const struct declaration *newcomer,
                                 struct error *err)
{
    for (size_t i = job->variable_count; i < MIN_OF(job->name_count, newcomer->name_count); i++) {
        const struct variable *ours = &job->variables[i], *theirs = &newcomer->variables[i];
        if (strcmp(ours->name, theirs->name) != 0 || ours->original != theirs->original)
            return error_set(err, STATUS_REFUSED,
                             "\"%s\" is an alias of \"%s\", where the job has \"%s\" of \"%s\"",
                             theirs->name, newcomer->variables[theirs->original].name, ours->name,
                             job->variables[ours->original].name);
    }
    if (job->name_count != newcomer->name_count)
        return error_set(err, STATUS_REFUSED, "the number of aliases is %zu, but the job has %zu",
                         newcomer->name_count - newcomer->variable_count,
                         job->name_count - job->variable_count);
    return STATUS_OK;
}

static enum status match_tables(const struct declaration *job, const struct declaration *newcomer,
                                struct error *err)
{
    for (size_t i = 0; i < MIN_OF(job->table_count, newcomer->table_count); i++) {
        const struct table_spec *ours = &job->tables[i], *theirs = &newcomer->tables[i];
        const char *differs = strcmp(ours->name, theirs->name) != 0        ? "name"
                              : ours->width != theirs->width               ? "width"
                              : ours->scale != theirs->scale               ? "scale"
                              : ours->min_count != theirs->min_count       ? "min_count"
                              : ours->expire_steps != theirs->expire_steps ? "expire_steps"
                                                                           : NULL;
        if (differs)
            return error_set(err, STATUS_REFUSED,
                             "the table \"%s\" differs in its %s from the job's \"%s\"",
                             theirs->name, differs, ours->name);
    }
    if (job->table_count != newcomer->table_count)
        return error_set(err, STATUS_REFUSED, "the number of tables is %zu, but the job has %zu",
                         newcomer->table_count, job->table_count);
    return STATUS_OK;
}

static bool same_text(const json_t *left, const json_t *right, const char *key)
{
    const char *a = json_string_value(json_object_get(left, key));
    const char *b = json_string_value(json_object_get(right, key));
    return a && b ? strcmp(a, b) == 0 : a == b;
}

static bool is_hint(const char *key)
{
    return strncmp(key, METADATA_HINT_PREFIX, strlen(METADATA_HINT_PREFIX)) == 0;
}

/* The first key of `left`, other than a hint, under which `right` has something else, or NULL. */
static const char *differing_key(json_t *left, const json_t *right)
{
    for (void *at = json_object_iter(left); at; at = json_object_iter_next(left, at))
        if (!is_hint(json_object_iter_key(at)) && !same_text(left, right, json_object_iter_key(at)))
            return json_object_iter_key(at);
    return NULL;
}

enum status declaration_match(const struct declaration *job, const struct declaration *newcomer,
                              struct error *err)
{
    static const char *const sets[SET_COUNT] = {"training", "validation", "test"};

    for (int set = 0; set < SET_COUNT; set++)
        if (match_rows(&job->rows[set], &newcomer->rows[set], sets[set], err) != STATUS_OK)
            return STATUS_REFUSED;
    if (!same_text(job->json, newcomer->json, "data"))
        return error_set(err, STATUS_REFUSED, "the data's content differs from the job's");
    if (match_variables(job, newcomer, err) != STATUS_OK ||
        match_aliases(job, newcomer, err) != STATUS_OK ||
        match_tables(job, newcomer, err) != STATUS_OK)
        return STATUS_REFUSED;
    if (job->metric != newcomer->metric)
        return error_set(err, STATUS_REFUSED, "the metric is %s, but the job has %s",
                         metric_names[newcomer->metric], metric_names[job->metric]);
    if (memcmp(&job->means, &newcomer->means, sizeof job->means) != 0)
        return error_set(err, STATUS_REFUSED,
                         "the names of the reported means differ from the job's");
    if (!same_text(job->json, newcomer->json, "first_values"))
        return error_set(err, STATUS_REFUSED,
                         "the first values (train.seed or model.init) differ from the job's");

    const char *key = differing_key(job->metadata, newcomer->metadata);
    if (!key)
        key = differing_key(newcomer->metadata, job->metadata);
    if (key)
        return error_set(err, STATUS_REFUSED,
                         "the model's metadata \"%.100s\" differs from the job's", key);
    return STATUS_OK;
}
