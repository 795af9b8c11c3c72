/* Brings a part's values in line with the columns as they were settled. */
#include <math.h>
#include <stdlib.h>

#include "worker/data/part.h"

bool part_renumber(struct array *array, size_t column, const struct vocabulary *from,
                   const struct vocabulary *to, int64_t *lost)
{
    size_t *numbers = calloc(from->count + 1, sizeof *numbers);
    if (!numbers)
        return false;
    for (size_t i = 0; i < from->count; i++)
        numbers[i] = vocabulary_find(to, from->names[i]);
    for (size_t row = 0; row < array->header.rows; row++) {
        float *value = (float *)array->data + row * array->header.width + column;
        if (isnan(*value))
            continue;
        size_t number = numbers[(size_t)*value];
        *lost += number == VOCABULARY_ABSENT;
        *value = number == VOCABULARY_ABSENT ? NAN : (float)number;
    }
    free(numbers);
    return true;
}

static enum status changed(const char *name, struct error *err)
{
    return error_set(err, STATUS_INVALID, "%s changed while it was being read", name);
}

static enum status read_again(struct part *part, struct reader *reader, struct error *err)
{
    struct array *features = &part->features;
    const struct schema_columns *columns = reader->columns;
    for (bool found;;) {
        if (reader_next_row(reader, &found, err))
            return err->status;
        if (!found)
            break;
        size_t row = features->header.rows;
        if (row == part->targets.header.rows)
            return changed(reader->input.name, err);
        float *values = array_append(features);
        if (!values)
            return error_no_memory(err);
        if (part_leaves_out(part, row))
            continue;
        if (reader_read_features(reader, values, err))
            return err->status;
        if (!reader->usable &&
            !columns->means) { /* The rows are counted, so it is too late to drop it. */
            error_record(err, STATUS_INVALID,
                         "the row has a gap in a column that was at first left out; fill it in, or "
                         "set data.missing to mean");
            return reader_blame_label(reader, err);
        }
    }
    part->unknown_categories += reader->unknown_categories;
    return value_check_mark(&reader->table, err);
}

static enum status reload(struct part *part, const struct schema_columns *columns,
                          struct error *err)
{
    array_fini(&part->features);
    array_init(&part->features, columns->count);
    enum status status = STATUS_OK;
    for (size_t file = 0; file < part->paths.count && status == STATUS_OK; file++) {
        struct reader reader;
        status = part_open(part, file, columns, false, &reader, err);
        if (status == STATUS_OK)
            status = reader.is_table ? reader_bind(&reader, columns, LABEL_NUMBERS, err)
                                     : changed(reader.input.name, err);
        if (status == STATUS_OK)
            status = read_again(part, &reader, err);
        reader_fini(&reader);
    }
    if (status != STATUS_OK)
        return part_explain_failure(part, err);
    return part->features.header.rows == part->targets.header.rows ? STATUS_OK
                                                                   : changed(part_name(part), err);
}

enum status part_conform(struct part *part, const struct schema_columns *columns,
                         const size_t *sources, struct error *err)
{
    for (size_t i = 0; !part->is_table && columns->features && i < columns->count; i++)
        if (columns->features[i].origin != 0)
            return error_set(err, STATUS_INVALID,
                             "%s is an array, but the model has dates or large numbers, which only "
                             "a table keeps whole",
                             part_name(part));
    if (!part->is_table)
        return columns_admit_array(columns, &part->features, part_name(part), err);
    const struct column_survey *surveys = part->survey.features;
    if (!surveys && !columns->features)
        return STATUS_OK;
    bool suits = surveys && sources;
    for (size_t i = 0; suits && i < columns->count; i++)
        suits = survey_suits(&surveys[sources[i]], &columns->features[i]);
    if (!suits)
        return reload(part, columns, err);

    array_keep_columns(&part->features, sources, columns->count);
    for (size_t i = 0; i < columns->count; i++)
        if (columns->features[i].kind == KIND_CATEGORY &&
            !part_renumber(&part->features, i, &surveys[sources[i]].tally.names,
                           &columns->features[i].categories, &part->unknown_categories))
            return error_no_memory(err);
    return STATUS_OK;
}
