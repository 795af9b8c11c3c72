/* Brings a part's values in line with the columns as they were settled. Other workers may share its
 * rows, so they are recoded as they are read. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "worker/data/part.h"

/* Anything that is not a number of the part's, such as a gap, gives a gap. */
static float recode(const struct recoding *recoding, float value)
{
    if (!recoding->numbers)
        return value;
    return value >= 0 && value < (float)recoding->count ? recoding->numbers[(size_t)value] : NAN;
}

void part_read_features(const struct part *part, size_t row, float *values)
{
    if (!part->recodings) {
        array_read_features(&part->features, row, values);
        return;
    }
    const float *surveyed = array_floats(&part->features, row);
    for (size_t i = 0; i < part->recoding_count; i++)
        values[i] = recode(&part->recodings[i], surveyed[part->recodings[i].source]);
}

void part_read_targets(const struct part *part, size_t row, float *targets)
{
    array_read(&part->targets, row, targets);
    *targets = recode(&part->label, *targets);
}

/* A name that `to` lacks becomes a gap, and clears *has_all. False when out of memory. */
static bool renumber(struct recoding *recoding, const struct vocabulary *from,
                     const struct vocabulary *to, bool *has_all)
{
    if (!(recoding->numbers = calloc(from->count + 1, sizeof *recoding->numbers)))
        return false;
    for (; recoding->count < from->count; recoding->count++) {
        size_t number = vocabulary_find(to, from->names[recoding->count]);
        *has_all &= number != VOCABULARY_ABSENT;
        recoding->numbers[recoding->count] = number == VOCABULARY_ABSENT ? NAN : (float)number;
    }
    return true;
}

enum status part_conform_classes(struct part *part, const struct vocabulary *classes,
                                 struct error *err)
{
    bool has_all = true;
    if (!renumber(&part->label, &part->classes, classes, &has_all))
        return error_no_memory(err);
    if (!has_all) /* What came back as this worker's summary is not what it offered. */
        return error_set(err, STATUS_REFUSED, "%s has changed since the job began",
                         part_name(part));
    return STATUS_OK;
}

static void count_unknown_categories(struct part *part)
{
    for (size_t row = 0; row < part->features.header.rows; row++) {
        for (size_t i = 0; i < part->recoding_count; i++) {
            const struct recoding *recoding = &part->recodings[i];
            float value = array_floats(&part->features, row)[recoding->source];
            part->unknown_categories += !isnan(value) && isnan(recode(recoding, value));
        }
    }
}

static enum status recode_features(struct part *part, const struct schema_columns *columns,
                                   const size_t *sources, struct error *err)
{
    bool has_all = true;
    if (columns->count == part->survey.count && !columns_count_kind(columns, KIND_CATEGORY))
        return STATUS_OK;
    if (!(part->recodings = calloc(columns->count + 1, sizeof *part->recodings)))
        return error_no_memory(err);
    part->recoding_count = columns->count;
    for (size_t i = 0; i < columns->count; i++) {
        part->recodings[i].source = sources[i];
        if (columns->features[i].kind == KIND_CATEGORY &&
            !renumber(&part->recodings[i], &part->survey.features[sources[i]].tally.names,
                      &columns->features[i].categories, &has_all))
            return error_no_memory(err);
    }
    if (!has_all)
        count_unknown_categories(part);
    return STATUS_OK;
}

static enum status changed(const char *name, struct error *err)
{
    return error_set(err, STATUS_INVALID, "%s changed while it was being read", name);
}

static enum status read_again(struct part *part, struct reader *reader, struct error *err)
{
    const struct schema_columns *columns = reader->columns;
    for (bool found;;) {
        if (reader_next_row(reader, &found, err))
            return err->status;
        if (!found)
            break;
        size_t row = part->reread.count;
        void *values;
        if (row == part->rows.count)
            return changed(reader->input.name, err);
        if (rows_add(&part->reread, &values, err))
            return err->status;
        memset(values, 0, part->reread.stride);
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

struct rereading {
    struct part *part;
    const struct schema_columns *columns;
};

static enum status parse(void *context, const struct rows_file *to, struct error *err)
{
    const struct rereading *rereading = context;
    struct part *part = rereading->part;
    const struct schema_columns *columns = rereading->columns;
    part->reread = (struct rows){.stride = columns->count * sizeof(float), .file = to};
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
    return part->reread.count == part->rows.count ? rows_finish(&part->reread, err)
                                                  : changed(part_name(part), err);
}

static json_t *note(void *context)
{
    const struct rereading *rereading = context;
    return json_integer(rereading->part->unknown_categories);
}

static bool recall(void *context, json_t *notes)
{
    const struct rereading *rereading = context;
    struct part *part = rereading->part;
    if (part->reread.count != part->rows.count ||
        part->reread.stride != rereading->columns->count * sizeof(float))
        return false;
    part->unknown_categories = json_integer_value(notes);
    return true;
}

static enum status reload(struct part *part, const struct schema_columns *columns,
                          struct error *err)
{
    struct rereading rereading = {part, columns};
    struct cache_task task = {.context = &rereading,
                              .rows = &part->reread,
                              .parse = parse,
                              .note = note,
                              .recall = recall};
    bool is_training = part->options.source == &part->options.config->data.train;
    fingerprint_add_text(&task.subject, is_training ? "training, settled" : "evaluation, settled");
    fingerprint_add(&task.settings, part->left_out, part->left_out_size);
    if (part_fetch(part, columns, &task, err))
        return err->status;
    part->features = array_within(&part->reread, 0, columns->count);
    return STATUS_OK;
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
    bool suits = surveys && (sources || columns->count == 0);
    for (size_t i = 0; suits && i < columns->count; i++)
        suits = survey_suits(&surveys[sources[i]], &columns->features[i]);
    return suits ? recode_features(part, columns, sources, err) : reload(part, columns, err);
}
