/* The part of columns.h that gives a table's columns the roles which the cluster file names. */
#include <fnmatch.h>
#include <stdlib.h>
#include <string.h>

#include "common/base/text.h"
#include "common/job/tables.h"
#include "worker/data/columns.h"

#define KEYS_KEY "model.embeddings.columns"

enum use { USE_NUMBER, USE_LABEL, USE_IGNORE, USE_WEIGHT, USE_CATEGORY, USE_KEY };

static const char *const use_keys[] = {[USE_LABEL] = "data.label",
                                       [USE_IGNORE] = "data.ignore",
                                       [USE_WEIGHT] = "data.weight",
                                       [USE_CATEGORY] = "data.categorical",
                                       [USE_KEY] = KEYS_KEY};

/* Calling the label categorical is harmless: the loss decides what it is. */
static enum status assign(const struct table *table, char *const *names, size_t count, enum use use,
                          enum use *uses, struct error *err)
{
    for (size_t i = 0; i < count; i++) {
        size_t column;
        if (table_find(table, names[i], &column, err)) {
            error_prefix(err, "%s", use_keys[use]);
            return err->status;
        }
        if (uses[column] == USE_LABEL && use != USE_CATEGORY)
            return error_set(err, STATUS_INVALID,
                             "%s names \"%s\", which is the label of %s; set data.label "
                             "to the column to predict",
                             use_keys[use], names[i], table->name);
        if (use == USE_KEY && uses[column] != USE_NUMBER && uses[column] != USE_KEY)
            return error_set(err, STATUS_INVALID,
                             KEYS_KEY " and %s both name column \"%s\" of %s; keep one",
                             use_keys[uses[column]], names[i], table->name);
        if (uses[column] == USE_NUMBER)
            uses[column] = use;
    }
    return STATUS_OK;
}

bool columns_is_pattern(const char *name)
{
    return strpbrk(name, "*?[");
}

/* pandas and R put row numbers there, which would give away the class in a sorted table. */
static bool is_unnamed_first(const struct table *table, size_t column)
{
    return column == 0 && table->names && !*table->names[0];
}

/* A pattern passes over the columns that have another role. But the last column is the label only
 * for want of data.label, and that a pattern such as "C*" takes it in shows that it is not. */
static enum status assign_matches(const struct table *table, const char *pattern,
                                  bool label_is_named, enum use *uses, struct error *err)
{
    bool matched = false;
    for (size_t i = 0; i < table->dialect.width; i++) {
        char index[24];
        snprintf(index, sizeof index, "%zu", i);
        const char *name = table->names ? table->names[i] : index;
        if (fnmatch(pattern, name, 0) != 0 || is_unnamed_first(table, i))
            continue;
        if (uses[i] == USE_LABEL && !label_is_named && strcmp(pattern, "*") != 0)
            return error_set(err, STATUS_INVALID,
                             KEYS_KEY ": \"%s\" matches \"%.60s\", which is the label of %s as it "
                                      "comes last; set data.label to the column to predict",
                             pattern, name, table->name);
        if (uses[i] == USE_NUMBER)
            uses[i] = USE_KEY;
        matched |= uses[i] == USE_KEY;
    }
    if (matched)
        return STATUS_OK;
    error_record(err, STATUS_INVALID,
                 KEYS_KEY ": \"%s\" matches no column of %s that has no other role", pattern,
                 table->name);
    table_list_columns(table, err);
    return STATUS_INVALID;
}

static enum status assign_keys(const struct table *table, const struct config *job, enum use *uses,
                               struct error *err)
{
    const struct names *keys = &job->model.embeddings.columns;
    for (size_t i = 0; i < keys->count; i++) {
        char *name = keys->items[i];
        if (columns_is_pattern(name) && !json_object_get(table->by_name, name)
                ? assign_matches(table, name, job->data.label != NULL, uses, err)
                : assign(table, &name, 1, USE_KEY, uses, err))
            return err->status;
    }
    return STATUS_OK;
}

static enum status assign_all(const struct table *table, const struct config *job, enum use *uses,
                              struct error *err)
{
    const struct data_config *config = &job->data;
    if (!config->label)
        uses[table->dialect.width - 1] = USE_LABEL;
    if (assign(table, &config->label, config->label != NULL, USE_LABEL, uses, err) ||
        assign(table, &config->weight, config->weight != NULL, USE_WEIGHT, uses, err) ||
        assign(table, config->ignore.items, config->ignore.count, USE_IGNORE, uses, err) ||
        assign(table, config->categorical.items, config->categorical.count, USE_CATEGORY, uses,
               err) ||
        assign_keys(table, job, uses, err))
        return err->status;
    if (is_unnamed_first(table, 0) && uses[0] == USE_NUMBER)
        uses[0] = USE_IGNORE;
    return STATUS_OK;
}

static enum status adopt(struct schema_columns *columns, const struct table *table,
                         const enum use *uses, struct error *err)
{
    for (size_t position = 0; position < columns->file_width; position++) {
        if (uses[position] == USE_IGNORE || uses[position] == USE_WEIGHT)
            continue;
        struct column *column = uses[position] == USE_LABEL ? &columns->label
                                : uses[position] == USE_KEY ? &columns->keys[columns->key_count++]
                                                            : &columns->features[columns->count++];
        column->position = position;
        column->kind = uses[position] == USE_CATEGORY ? KIND_CATEGORY : KIND_NUMBER;
        if (!table->names)
            continue;
        size_t found; /* Other files will be matched by name, so it must be the only one. */
        if (table_find_name(table, table->names[position], &found, err))
            return err->status;
        if (!(column->name = strdup(table->names[position])))
            return error_no_memory(err);
    }
    if (columns->key_count > TABLES_MAX)
        return error_set(err, STATUS_INVALID, KEYS_KEY " names %zu columns of %s; the limit is %d",
                         columns->key_count, table->name, TABLES_MAX);
    if (columns_read_count(columns) == 0)
        return error_set(err, STATUS_INVALID, "%s has no column to learn from beside its label",
                         table->name);
    return STATUS_OK;
}

enum status columns_from_table(struct schema_columns *columns, const struct table *table,
                               const struct config *config, struct error *err)
{
    size_t width = table->dialect.width;
    if (width < 2)
        return error_set(err, STATUS_INVALID,
                         "%s has one column; expected features and a label, separated by commas, "
                         "semicolons, tabs, bars or spaces, or by what data.delimiter names",
                         table->name);
    columns->file_width = width;
    columns_take_table_settings(columns, &config->data);
    columns->features = calloc(width, sizeof *columns->features);
    columns->keys = calloc(width, sizeof *columns->keys);
    enum use *uses = calloc(width, sizeof *uses);
    enum status status = columns->features && columns->keys && uses
                             ? assign_all(table, config, uses, err)
                             : error_no_memory(err);
    if (status == STATUS_OK)
        status = adopt(columns, table, uses, err);
    free(uses);
    return status;
}

static enum status refuse_other_keys(const struct schema_columns *base, struct error *err)
{
    char title[COLUMN_TITLE_SIZE];
    if (base->key_count == 0)
        return error_set(err, STATUS_INVALID,
                         "model.init has no embeddings; remove it, or model.embeddings");
    error_record(err, STATUS_INVALID,
                 KEYS_KEY " must name just the columns that model.init has there:");
    for (size_t i = 0; i < base->key_count; i++)
        text_append(err->text, sizeof err->text, "%s %s", i ? "," : "",
                    column_title(&base->keys[i], title));
    return STATUS_INVALID;
}

enum status columns_follow_keys(struct schema_columns *columns, const struct schema_columns *base,
                                const struct table *table, struct error *err)
{
    if (columns->key_count != base->key_count)
        return refuse_other_keys(base, err);
    for (size_t i = 0; i < base->key_count; i++) {
        size_t position = base->keys[i].position, own = i;
        if (table->names && base->keys[i].name &&
            table_find_name(table, base->keys[i].name, &position, err))
            return refuse_other_keys(base, err);
        while (own < columns->key_count && columns->keys[own].position != position)
            own++;
        if (own == columns->key_count)
            return refuse_other_keys(base, err);
        struct column found = columns->keys[own];
        columns->keys[own] = columns->keys[i];
        columns->keys[i] = found;
    }
    return STATUS_OK;
}

enum status columns_locate(const struct table *table, const struct config *config, size_t count,
                           size_t *positions, size_t *label_position, struct error *err)
{
    enum use *uses = calloc(table->dialect.width, sizeof *uses);
    enum status status = uses ? assign_all(table, config, uses, err) : error_no_memory(err);
    size_t found = 0;
    for (size_t i = 0; status == STATUS_OK && i < table->dialect.width; i++) {
        if (uses[i] == USE_CATEGORY)
            status = error_set(err, STATUS_INVALID,
                               "%s has a column under data.categorical, but data.train is an "
                               "array, which names no categories; encode the column as in training",
                               table->name);
        else if (uses[i] == USE_LABEL)
            *label_position = i;
        else if (uses[i] == USE_NUMBER && found++ < count)
            positions[found - 1] = i;
    }
    free(uses);
    if (status == STATUS_OK && found != count)
        return error_set(err, STATUS_INVALID,
                         "%s has %zu columns beside its label and data.ignore, but data.train has "
                         "%zu values a row",
                         table->name, found, count);
    return status;
}
