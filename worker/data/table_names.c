/* The part of table.h that finds a column by its name. */
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "common/base/text.h"
#include "common/base/util.h"
#include "worker/data/table.h"

#define LISTED_NAMES_MAX 12

void table_list_columns(const struct table *table, struct error *err)
{
    size_t width = table->dialect.width;
    if (!table->names) {
        text_append(err->text, sizeof err->text,
                    ": no header was found, so its columns are 0 to %zu", width - 1);
        return;
    }
    for (size_t i = 0; i < MIN_OF(width, LISTED_NAMES_MAX); i++)
        text_append(err->text, sizeof err->text, "%s \"%.40s\"", i ? "," : "; there are",
                    table->names[i]);
    if (width > LISTED_NAMES_MAX)
        text_append(err->text, sizeof err->text, " and %zu more", width - LISTED_NAMES_MAX);
}

static enum status no_such_column(const struct table *table, const char *name, struct error *err)
{
    if (table->names)
        error_record(err, STATUS_INVALID, "%s:%" PRId64 ": no column is named \"%s\"", table->name,
                     table->dialect.line, name);
    else
        error_record(err, STATUS_INVALID, "%s has no column \"%s\"", table->name, name);
    table_list_columns(table, err);
    return STATUS_INVALID;
}

enum status table_find_name(const struct table *table, const char *name, size_t *column,
                            struct error *err)
{
    const json_t *number = json_object_get(table->by_name, name);
    if (!number) {
        char *key = word_key(word_cell(name));
        if (!key)
            return error_no_memory(err);
        number = json_object_get(table->by_key, key);
        free(key);
    }
    if (!number)
        return no_such_column(table, name, err);
    if (json_integer_value(number) == TABLE_SHARED_NAME)
        return error_set(err, STATUS_INVALID,
                         "%s:%" PRId64 ": several columns are named \"%s\"; give each its own name",
                         table->name, table->dialect.line, name);
    *column = (size_t)json_integer_value(number);
    return STATUS_OK;
}

enum status table_find(const struct table *table, const char *name, size_t *column,
                       struct error *err)
{
    bool is_index = *name && !name[strspn(name, "0123456789")];
    if (!is_index || json_object_get(table->by_name, name) ||
        strtoul(name, NULL, 10) >= table->dialect.width)
        return table_find_name(table, name, column, err);
    *column = strtoul(name, NULL, 10);
    return STATUS_OK;
}
