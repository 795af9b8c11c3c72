/* Finds a model's columns in a file. */
#include <stdlib.h>

#include "worker/data/reader.h"

static enum status bind_by_name(struct reader *reader, struct error *err)
{
    const struct schema_columns *columns = reader->columns;
    const struct table *table = &reader->table;
    bool *taken = calloc(table->dialect.width, sizeof *taken);
    enum status status = taken ? STATUS_OK : error_no_memory(err);
    size_t read = columns_read_count(columns), count = read + (reader->label_kind != LABEL_UNUSED);
    for (size_t i = 0; status == STATUS_OK && i < count; i++) {
        const char *name = i < read ? columns_read_at(columns, i)->name : columns->label.name;
        size_t *position = i < read ? &reader->positions[i] : &reader->label_position;
        status = table_find_name(table, name, position, err);
        if (status == STATUS_INVALID && i < columns->count && reader->options.tolerates_absence) {
            *position = READER_ABSENT;
            status = STATUS_OK;
            continue;
        }
        if (status == STATUS_OK && taken[*position])
            status = error_set(err, STATUS_INVALID,
                               "%s: column \"%s\" matches both \"%s\" and another of the model's "
                               "columns; spell the names as in training",
                               table->name, table->names[*position], name);
        else if (status == STATUS_OK)
            taken[*position] = true;
    }
    free(taken);
    return status;
}

/* A column's place among those that the model reads. The features are in the file's order. */
static size_t rank_of(const struct schema_columns *columns, size_t index, size_t position)
{
    size_t rank = index < columns->count ? index : 0;
    for (size_t i = index < columns->count ? columns->count : 0; i < columns_read_count(columns);
         i++)
        rank += columns_read_at(columns, i)->position < position;
    return rank;
}

/* The number of columns tells whether the label, or the ignored columns too, are left out. */
static enum status bind_by_position(struct reader *reader, struct error *err)
{
    const struct schema_columns *columns = reader->columns;
    struct dialect *dialect = &reader->table.dialect;
    size_t full = columns->file_width, label = columns->label.position;
    if (!reader->table.names && dialect->width < full - 1 && dialect->cells <= full &&
        dialect->cells >= full - 1)
        dialect->width = dialect->cells; /* The empty columns at the right are gaps. */

    size_t width = dialect->width;
    bool unlabelled = reader->label_kind == LABEL_UNUSED;
    if (width != full &&
        !(unlabelled && (width == full - 1 || width == columns_read_count(columns))))
        return error_set(err, STATUS_INVALID,
                         "%s has %zu columns, but the training data had %zu with the label; "
                         "without a header in both, columns are matched by position",
                         reader->table.name, width, full);
    if (width < full && dialect->cells == full && !reader->table.names) {
        if (label != full - 1)
            return error_set(err, STATUS_INVALID,
                             "%s has an empty last column, so it is unclear whether it holds the "
                             "label; add a header, or remove the label's column or the empty one",
                             reader->table.name);
        dialect->width = full;
    }
    reader->label_position = label;
    for (size_t i = 0; i < columns_read_count(columns); i++) {
        size_t position = columns->features ? columns_read_at(columns, i)->position : i;
        reader->positions[i] = width == full       ? position
                               : width == full - 1 ? position - (position > label)
                                                   : rank_of(columns, i, position);
    }
    return STATUS_OK;
}

static enum status bind_arrays(const struct reader *reader, struct error *err)
{
    const struct schema_columns *columns = reader->columns;
    const char *name = reader->input.name;
    if (columns_admit_array(columns, &reader->features, name, err))
        return err->status;
    if (reader->label_kind != LABEL_UNUSED && !reader->labels.mapping)
        return error_set(err, STATUS_INVALID, "%s is an array, so it needs a second file of labels",
                         name);
    if (reader->label_kind == LABEL_CLASS && reader->label_width != 1)
        return error_set(err, STATUS_INVALID,
                         "%s has %zu values a row; expected one class, such as labels.argmax(1)",
                         reader->label_input.name, reader->label_width);
    return STATUS_OK;
}

enum status reader_bind(struct reader *reader, const struct schema_columns *columns,
                        enum label_kind label_kind, struct error *err)
{
    reader->columns = columns;
    reader->label_kind = label_kind;
    if (!reader->is_table)
        return bind_arrays(reader, err);
    reader->positions = calloc(columns_read_count(columns), sizeof *reader->positions);
    reader->keys = calloc(columns->key_count + 1, sizeof *reader->keys);
    reader->plain_runs = calloc(columns->count + 1, sizeof *reader->plain_runs);
    if (!reader->positions || !reader->keys || !reader->plain_runs)
        return error_no_memory(err);
    if (reader->options.naming && !columns->features)
        return columns_locate(&reader->table, reader->options.naming, columns->count,
                              reader->positions, &reader->label_position, err);
    return reader->table.names && columns->label.name ? bind_by_name(reader, err)
                                                      : bind_by_position(reader, err);
}
